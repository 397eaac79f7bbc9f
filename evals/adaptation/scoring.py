"""Fitting one method on one task. Target labels are read here, and only to score."""

import copy
import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from adapt.estimators.base import Adapter
from adapt.features.classifier import SourceClassifier
from adapt.features.matrices import read
from adapt.methods import METHODS, make_adapter
from adapt.runs.features import Features
from evals.adaptation.other_methods import Skada, make_method
from shared import processes, seeds

SOURCE_ONLY = "source only"
PSEUDO_LABELS = "pseudo-labels alone"
MARGIN = "flow minus pseudo-labels"
UNSEEN_SOURCE_ONLY = "source only, unseen images"
UNSEEN_FLOW = "flow, unseen images"
ROW_OF = {"none": SOURCE_ONLY, "mean": "mean shift", "coral": "CORAL", "shot": "SHOT", "mcc": "MCC"}
ROW_OF |= {name: name for name in ("paper", "ot", "flow")}
ROWS = [*list(ROW_OF.values())[:-1], PSEUDO_LABELS, "flow", MARGIN, UNSEEN_SOURCE_ONLY, UNSEEN_FLOW]


def accuracy(predictions: np.ndarray, labels: Any) -> float:
    return 100 * float(np.mean(predictions == np.asarray(labels)))


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """The expected calibration error, in bins of equal width."""
    gaps = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), weights=confidence - right)
    return float(np.abs(gaps).sum() / len(right))


def auroc(right: np.ndarray, confidence: np.ndarray) -> float:
    """How well `confidence` ranks the right predictions above the wrong ones; NaN without both."""
    return float(roc_auc_score(right, confidence)) if 0 < right.mean() < 1 else np.nan


def linear_head(features: np.ndarray, numbers: np.ndarray) -> nn.Linear:
    """A layer as people train one: 600 steps of AdamW on the raw features."""
    with seeds.seeded("head"):
        head = nn.Linear(features.shape[1], int(numbers.max()) + 1)
        optimiser = torch.optim.AdamW(head.parameters(), 1e-3)
        for rows in torch.randint(len(features), (600, 64)).numpy():
            optimiser.zero_grad()
            nn.functional.cross_entropy(
                head(read(features, rows)), torch.from_numpy(numbers[rows])
            ).backward()
            optimiser.step()
    return head


class MethodScorer:
    """Accuracies in percent, by table row. All methods share one source classifier."""

    def __init__(self, features: Features, device: str) -> None:
        self.features, self.device = features, device
        self.labels = np.array(features.source.labels)

    @cached_property
    def classifier(self) -> SourceClassifier:
        return SourceClassifier().fit(self.features.source.matrix, self.labels)

    def fit(self, method: str, target: np.ndarray, seed: int, **options: Any) -> Any:
        adapter = make_adapter(method, self.classifier, seed, self.device, **options)
        return adapter.fit(self.features.source.matrix, self.labels, target)

    def on(self, features: Features) -> MethodScorer:
        """A scorer of other features, which keeps the classifiers if the source is the same."""
        if features.source is not self.features.source:
            return MethodScorer(features, self.device)
        twin = copy.copy(self)
        twin.features, twin.classifier = features, self.classifier
        return twin

    def unfitted(
        self, method: str, setting: str, seed: int, **options: Any
    ) -> tuple[Adapter, tuple[Any, ...]]:
        """An adapter and the arguments of its `fit`, with what the user has in `setting`: see `Harm`."""
        source, classifier = self.features.source.matrix, None
        if setting in ("head", "head-only"):
            options["classes"], numbers = np.unique(self.labels, return_inverse=True)
            classifier = linear_head(source, numbers)
        inputs = (None if setting == "head-only" else source, self.labels, self.features.target.matrix)
        return make_adapter(method, classifier or self.classifier, seed, self.device, **options), inputs

    def score(self, method: str, seed: int, steps: int | None, checkpoints: Path) -> dict[str, float]:
        target = self.features.target
        test = self.features.test or target
        if method not in METHODS:
            estimator = make_method(method, seed)
            estimator.fit(self.features.source.matrix, self.labels, target.matrix)
            row = f"skada {method.removeprefix('skada:')}" if isinstance(estimator, Skada) else method
            return {ROW_OF.get(method, row): accuracy(estimator.predict(test.matrix), test.labels)}
        adapter = self.fit(method, target.matrix, seed, steps=steps, checkpoints=checkpoints)
        rows = {ROW_OF[method]: accuracy(adapter.predict(test.matrix), test.labels)}
        processes.on_main(lambda: shutil.rmtree(checkpoints, ignore_errors=True))
        if method != "flow":
            return rows
        labelled = target.take(adapter.labelled_rows_)
        rows[PSEUDO_LABELS] = accuracy(adapter.pseudo_labels_, labelled.labels)
        rows[MARGIN] = accuracy(adapter.predict(labelled.matrix), labelled.labels) - rows[PSEUDO_LABELS]
        if test is target and len(target) > 1:
            order = np.random.default_rng(seed).permutation(len(target)).tolist()
            cut = max(1, len(target) // 5)
            test = target.take(order[:cut])
            adapter = self.fit(method, target.take(sorted(order[cut:])).matrix, seed)
        rows[UNSEEN_SOURCE_ONLY] = accuracy(self.classifier.predict(test.matrix), test.labels)
        rows[UNSEEN_FLOW] = accuracy(adapter.predict(test.matrix), test.labels)
        return rows
