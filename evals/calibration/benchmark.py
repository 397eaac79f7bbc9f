"""Collect the calibrator's evidence on many tasks, fit its weights, and test them leaving one dataset out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, product

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from adapt.features.matrices import read
from adapt.runs.features import extract
from adapt.uncertainty.calibration import WEIGHTS, estimate_accuracy
from evals.adaptation.options import Calibration, Case
from evals.adaptation.scoring import MethodScorer, auroc, calibration_error
from evals.adaptation.tasks import open_suites
from evals.harm.cases import CASES
from shared import seeds
from shared.errors import UserError
from shared.messages import log

COVERAGE = 0.9
MOST_ROWS = 4096
ROWS_TO_FIT = 200
_PLAIN: tuple[Case, str] = ("whole", "source")
_VARIANTS: tuple[tuple[Case, str], ...] = (
    ("few-classes", "source"),
    ("whole", "labels"),
    ("small", "source"),
    ("whole", "head-only"),
    ("long-tail", "source"),
    ("whole", "unadapted"),
    ("held-out-source", "source"),
)
"""Each task is drawn whole, and as the next of these."""


@dataclass(frozen=True)
class Draw:
    names: dict[str, str]
    """Its `group` joins the datasets that have the same classes, such as one under two backbones."""
    evidence: np.ndarray
    right: np.ndarray
    source_auroc: float


def collect(options: Calibration) -> list[Draw]:
    draws, variants = [], cycle(_VARIANTS)
    groups: dict[tuple[str, ...], str] = {}
    for task in (task for suite in open_suites(options) for task in suite.tasks()):
        ordinary = MethodScorer(extract(task.problem), options.device)
        group = groups.setdefault(tuple(ordinary.features.source.classes), task.names["dataset"])
        for seed, (case, setting) in product(options.seeds, [_PLAIN, next(variants)]):
            log.info(f"{', '.join(task.names.values())}, seed {seed}: {case}, {setting}")
            rng = np.random.default_rng(seeds.derive(seed, task.names["task"], case))
            scorer = ordinary.on(CASES[case](ordinary.features, rng))
            names = task.names | {"group": group, "case": case, "setting": setting}
            draws.append(_draw(scorer, setting, seed, names))
    return draws


def evaluate(draws: Sequence[Draw]) -> tuple[pd.DataFrame, dict[str, float], float]:
    """A row for each draw, and the weights and the spread that all draws give."""
    groups = {draw.names["group"] for draw in draws}
    if len(groups) < 2:
        raise UserError("Leaving one out takes two or more `dataset` with different classes.")
    rows = []
    for group in sorted(groups):
        others = [draw for draw in draws if draw.names["group"] != group]
        weights, spread = _weights(others), _spread(others)
        rows += [_judge(draw, weights, spread) for draw in draws if draw.names["group"] == group]
    return (
        pd.DataFrame(rows),
        dict(zip(WEIGHTS, _weights(draws).round(2).tolist(), strict=True)),
        _spread(draws),
    )


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    table = table.assign(error=(table.value - table.accuracy).abs(), width=table.high - table.low)
    is_plain = (table.case == "whole") & (table.setting == "source")
    parts = [table[is_plain].assign(draws=table.group), table[~is_plain].assign(draws="variants")]
    groups = pd.concat([*parts, table.assign(draws="all")]).groupby("draws", sort=False)
    columns = ["accuracy", "error", "covered", "width", "ece", "auroc", "source_auroc"]
    return groups[columns].mean().assign(count=groups.size())


def _draw(scorer: MethodScorer, setting: str, seed: int, names: dict[str, str]) -> Draw:
    target = scorer.features.target
    adapter = scorer.fit_in(*(("none", "source") if setting == "unadapted" else ("flow", setting)), seed)
    target = target.take(np.flatnonzero(~adapter.was_labelled(target.matrix))[:MOST_ROWS].tolist())
    predicted, truth = adapter.predict(target.matrix), np.array(target.labels)
    numbers = torch.from_numpy(pd.Index(adapter.classes_).get_indexer(predicted))
    evidence = adapter.calibrator_.weigh(read(target.matrix), numbers)[0].numpy()
    before = adapter.classifier_.predict_proba(target.matrix)
    return Draw(
        names,
        evidence,
        predicted == truth,
        auroc(adapter.classes_[before.argmax(1)] == truth, before.max(1)),
    )


def _judge(draw: Draw, weights: np.ndarray, spread: float) -> dict[str, object]:
    confidence, accuracy = expit(draw.evidence @ weights), 100 * draw.right.mean()
    estimate = estimate_accuracy(torch.from_numpy(confidence), spread)
    return {
        **draw.names,
        "accuracy": accuracy,
        **estimate,
        "covered": estimate["low"] <= accuracy <= estimate["high"],
        "ece": calibration_error(confidence, draw.right),
        "auroc": np.nan if np.isnan(draw.source_auroc) else auroc(draw.right, confidence),
        "source_auroc": np.nan if draw.right.all() else draw.source_auroc,
    }


def _weights(draws: Sequence[Draw]) -> np.ndarray:
    """Every draw counts about the same."""
    evidence = np.concatenate([draw.evidence[:ROWS_TO_FIT] for draw in draws]).astype(float)
    right = np.concatenate([draw.right[:ROWS_TO_FIT] for draw in draws])
    return (
        LogisticRegression(C=10, fit_intercept=False, solver="newton-cholesky").fit(evidence, right).coef_[0]
    )


def _spread(draws: Sequence[Draw]) -> float:
    """The least that covers `COVERAGE` of the draws, each judged without its own dataset if others remain."""
    groups = {draw.names["group"] for draw in draws}
    weights = {g: _weights([d for d in draws if d.names["group"] != g] or draws) for g in groups}
    chances = [torch.from_numpy(expit(draw.evidence @ weights[draw.names["group"]])) for draw in draws]
    for spread in np.arange(0.01, 1.6, 0.01).tolist():
        ranges = (estimate_accuracy(chance, spread) for chance in chances)
        covered = [r["low"] <= 100 * d.right.mean() <= r["high"] for r, d in zip(ranges, draws, strict=True)]
        if np.mean(covered) >= COVERAGE:
            break
    return spread
