"""The labelling's settings, which a run records under `decision.config`, and its fitted weights."""

import json
from dataclasses import dataclass, fields
from pathlib import Path

import torch
from torch import Tensor

from shared.runs.atomic import write_json

WEIGHTS = Path(__file__).with_name("weights.json")


@dataclass(frozen=True)
class Weights:
    """All that is learnt from data, by `python -m evals.calibration`."""

    candidates: Tensor
    """(candidates - 1, measures + 1): each candidate's log odds against the classifier."""
    low: Tensor
    high: Tensor
    """(candidates - 1, measures + 1): the range that those measures had."""
    cuts: Tensor
    """(measures + 1,): a cut's log odds against a target without unknown classes."""
    confidence: Tensor
    """The calibrator's."""
    spread: Tensor
    """How far the estimated accuracy may be off, in arcsin(sqrt(accuracy)), which evens out errors."""

    def save(self, path: Path) -> None:
        write_json(
            path, {f.name: getattr(self, f.name).double().round(decimals=3).tolist() for f in fields(self)}
        )

    @classmethod
    def load(cls, path: Path) -> Weights:
        return cls(**{name: torch.tensor(value) for name, value in json.loads(path.read_bytes()).items()})


@dataclass(frozen=True)
class LabellingConfig:
    """One set of defaults serves all datasets."""

    weights: Path | None = None
    """Another file of `Weights` than the one that comes with the package."""
    caution: float = 0.9  # log odds for changing nothing, since a loss weighs more than a gain
    copy_distance: float = 0.35  # of near copies, over that of two rows of one class

    # The vetoes. Each takes half of the weight from moving at its value, and nearly all a little beyond.
    min_rows: int = 15  # distinct target rows
    min_mean_shift: float = 0.05  # squared shift of the class means, over their squared spread
    max_shortfall: float = 0.03  # accuracy that class means lose to the nearest row, on the source
    min_class_signal: float = 1 / 6  # variance along the class directions, relative to the source's

    # Self-training. Pairs are for the uniform and the estimated prior.
    rounds: tuple[int, int] = (20, 8)
    sharpness: tuple[float, float] = (10, 15)  # turns cosines into log odds
    source_weight: tuple[float, float] = (0.25, 0.55)  # of the source's class mean against the target's
    classifier_weight: tuple[float, float] = (0.5, 1.0)  # of its log-probabilities, with clusters and without
    uneven_below: float = 0.75  # the evenness of the predictions under which the log prior starts to count
    max_prior_weight: float = 0.7
    sinkhorn_strength: float = 0.3  # how far class totals are pulled towards equal
    shrinkage: float = 0.2  # of the within-class covariance
    prior_rows: float = 3  # a target class mean starts as this many rows at the source's
    target_weight: float = 5  # of the target's covariance against the source's, given enough rows

    # Label propagation.
    neighbours: int = 10
    propagation: float = 0.8  # the part of a row's label that comes from its neighbours
    hops: int = 6
    self_loop: float = 0.3  # a row's tie to itself, as a share of the typical distance within a class

    def fitted(self) -> Weights:
        return Weights.load(Path(self.weights or WEIGHTS))
