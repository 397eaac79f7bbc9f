"""Fit all of the adapter's weights, and judge each collection by weights that were fitted without it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from adapt.features.matrices import read
from adapt.labelling.config import LabellingConfig, Weights
from adapt.labelling.given_labels import solve
from adapt.labelling.graph import IGNORE_INDEX
from adapt.uncertainty.calibration import Calibrator, Outcome, estimate_accuracy
from adapt.uncertainty.review import review_order
from evals.adaptation.scoring import auroc, calibration_error
from evals.calibration.draws import Draw
from evals.calibration.weighing import fit_weighing
from shared.errors import UserError

COVERAGE = 0.94
ROWS_TO_FIT = 150
LABELLED_EVERY = 3
_ONE = torch.ones(())


@dataclass(frozen=True)
class Trial:
    """The rows of one draw that were not labelled."""

    names: dict[str, str]
    evidence: Tensor
    right: Tensor
    known: Tensor
    unknown: Tensor
    overlooked: float
    narrowing: float
    """The share of the fitted spread that its labels leave."""
    gain: float


def left_out_file(folder: Path, dataset: str) -> Path:
    return folder / f"without-{dataset}.json"


def evaluate(draws: Sequence[Draw], out: Path) -> pd.DataFrame:
    """Write the weights of all draws, and those without each collection, to `out`. A row for each trial."""
    collections = sorted({draw.names["collection"] for draw in draws})
    if len(collections) < 2:
        raise UserError("Leaving one out takes two or more `dataset` with different classes.")
    weighings = {c: fit_weighing([d for d in draws if d.names["collection"] != c]) for c in collections}
    trials = []
    for number, draw in enumerate(draws):
        labels = 3 + number % (3 * len(draw.data.names)) if number % LABELLED_EVERY == 0 else 0
        trials += [_trial(draw, weighings[draw.names["collection"]], n) for n in sorted({0, labels})]
    rows = []
    for collection, weighing in weighings.items():
        weights = _calibrated(weighing, [t for t in trials if t.names["collection"] != collection])
        ours = [trial for trial in trials if trial.names["collection"] == collection]
        rows += [_judge(trial, weights.confidence, weights.spread.item()) for trial in ours]
        for dataset in {trial.names["dataset"] for trial in ours}:
            weights.save(left_out_file(out, dataset))
    _calibrated(fit_weighing(draws), trials).save(out / "weights.json")
    return pd.DataFrame(rows)


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """The rows for each case and each kind of camera leave out the trials with labels."""
    table = table.assign(error=(table.value - table.accuracy).abs(), width=table.high - table.low)
    unlabelled = table[table.setting != "labels"]
    parts = [unlabelled.assign(draws=unlabelled[by]) for by in ("case", "cameras")]
    parts += [table.assign(draws=by) for by in (table.setting, table.collection, "all")]
    groups = pd.concat(parts).assign(harmed=lambda t: t.gain < -2).groupby("draws", sort=False)
    columns = ["accuracy", "gain", "harmed", "error", "covered", "width", "ece", "auroc"]
    return groups[columns].mean().assign(count=groups.size())


def _trial(draw: Draw, weights: Weights, labels: int) -> Trial:
    """As a fit does, but with the pseudo-labels in place of the flow that would follow them."""
    data, sample, truth = draw.data, draw.data.target_sample, draw.truth
    prior, _ = draw.candidates.weigh(weights, LabellingConfig.caution)
    given = torch.full_like(truth, IGNORE_INDEX)
    if labels:
        mixture = solve(draw.candidates, prior, sample.points, given).probabilities
        queue = review_order(sample, mixture, draw.cuts.weigh(weights, sample.points, given)[0])
        asked = queue[: min(labels, len(truth) // 2)]
        given[asked] = truth[asked]
    solution = solve(draw.candidates, prior, sample.points, given)
    unknown, most = draw.cuts.weigh(weights, sample.points, given)
    predicted, classes = solution.probabilities.argmax(1), len(data.names)
    outcome = Outcome(predicted, unknown, most, solution.right)
    calibrator = Calibrator.of(data, torch.arange(classes), classes, outcome, replace(weights, spread=_ONE))
    evidence = calibrator.weigh(read(data.target, sample.rows), predicted)[0]
    free, right = given == IGNORE_INDEX, predicted == truth
    gained = right.float() - (draw.candidates.probabilities[0].argmax(1) == truth).float()
    names = draw.names | {"cameras": "damaged" if draw.is_damaged else "real"}
    names |= {"setting": "labels"} if labels else {}
    gain = 100 * gained[free & (truth >= 0)].mean().item()
    rows = evidence[free], right[free], truth[free] >= 0, unknown[free]
    return Trial(names, *rows, calibrator.overlooked, calibrator.spread, gain)


def _judge(trial: Trial, weights: Tensor, spread: float) -> dict[str, object]:
    """Its accuracy counts rows of unknown classes as wrong, as the estimate does."""
    confidence, right = (trial.evidence @ weights).sigmoid(), trial.right[trial.known].numpy()
    estimate, accuracy = _estimate(trial, weights, spread), 100 * trial.right.float().mean().item()
    return {
        **trial.names,
        **estimate,
        "accuracy": accuracy,
        "gain": trial.gain,
        "covered": estimate["low"] <= accuracy <= estimate["high"],
        "ece": calibration_error(confidence[trial.known].numpy(), right),
        "auroc": auroc(right, confidence[trial.known].numpy()),
    }


def _estimate(trial: Trial, weights: Tensor, spread: float) -> dict[str, float]:
    right = (trial.evidence @ weights).sigmoid() * (1 - trial.unknown)
    return estimate_accuracy(right, spread * trial.narrowing, trial.overlooked)


def _calibrated(weighing: Weights, trials: Sequence[Trial]) -> Weights:
    """The spread is the least that covers `COVERAGE` of the trials, each judged without its collection."""
    names = [trial.names["collection"] for trial in trials]
    without = {
        c: _confidence([t for t in trials if t.names["collection"] != c] or trials) for c in set(names)
    }
    truths = [100 * trial.right.float().mean().item() for trial in trials]
    for spread in np.arange(0.05, 1.6, 0.01).tolist():
        ranges = (_estimate(trial, without[name], spread) for trial, name in zip(trials, names, strict=True))
        if (
            np.mean([r["low"] <= truth <= r["high"] for r, truth in zip(ranges, truths, strict=True)])
            >= COVERAGE
        ):
            break
    return replace(weighing, confidence=_confidence(trials), spread=torch.tensor(spread))


def _confidence(trials: Sequence[Trial]) -> Tensor:
    """Every trial counts about the same."""
    evidence = torch.cat([trial.evidence[trial.known][:ROWS_TO_FIT] for trial in trials]).double()
    right = torch.cat([trial.right[trial.known][:ROWS_TO_FIT] for trial in trials])
    model = LogisticRegression(alpha=0.1, fit_intercept=False, solver="newton-cholesky")
    return torch.tensor(model.fit(evidence.numpy(), right.numpy()).coef_[0]).float()
