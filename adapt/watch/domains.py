"""The domains that a run was fitted on: how far a new image lies outside each, and which it is from."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from adapt.watch.cues import Cues
from adapt.watch.memory import Memory, folds_of, middle_and_spread
from shared.data.features.appearance import COARSE_ROUGHNESS, NAMES
from shared.nets.taps import sketch

OUTSIDE = 0.015
"""The share of held-out images that lie outside. Fewer later ones do, since the whole memory is denser."""
_TAIL = 0.15


class View(NamedTuple):
    """`points` for distances, and the `statistics` of the images' pixels, if any."""

    points: Tensor
    statistics: Tensor


def views_of(features: Tensor, appearance: Tensor | None) -> list[View]:
    """By features and, for images, by appearance. Brightness is in no point: a dark image is not foreign."""
    is_narrow = features.shape[1] < 32  # A row's length then carries too much to be normalised away.
    views = [View(features / 100 if is_narrow else sketch(features), features[:, :0])]
    if appearance is not None:
        statistics, inner = appearance[:, : len(NAMES)], appearance[:, len(NAMES) :]
        points = [inner if inner.shape[1] else sketch(features), statistics[:, 1:COARSE_ROUGHNESS]]
        views.append(View(torch.cat(points, 1), statistics))
    return views


@dataclass(frozen=True)
class Region:
    """A domain's memory in each view. Features that are applied without their images have the first alone."""

    memories: list[Memory]
    limits: Tensor
    """For one view and for two: the score beyond which an image is outside, and the scores' spread."""
    cues: Cues | None = None
    """They add to the score of two views."""

    @classmethod
    def of(cls, views: list[View], classes: Tensor, textures: list[View] | None = None) -> Self:
        folds, cues = folds_of(views[-1].points), None
        memories, held_out = zip(*(Memory.of(*view, classes, folds) for view in views), strict=True)
        scores = [_score(held_out[: count + 1]) for count in range(len(views))]
        if textures is not None and views[1:]:
            cues, added = Cues.of(*_for_cues(views), _for_cues(textures).points, folds)
            scores[1] = scores[1] + added
        return cls(list(memories), torch.stack([_limit(score[score.isfinite()]) for score in scores]), cues)

    def compare(self, views: list[View]) -> tuple[Tensor, Tensor, Tensor]:
        """How many spreads each row lies outside, its standardised residuals, and if it is remembered."""
        found = [memory.compare(*view) for memory, view in zip(self.memories, views, strict=False)]
        score, last = _score([part[0] for part in found]), len(found) - 1
        if self.cues is not None and last:
            score = score + self.cues(*_for_cues(views))
        (limit, spread), (_, residuals, is_remembered) = self.limits[last], found[last]
        return (score - limit) / spread, self.memories[last].standardised(residuals), is_remembered


@dataclass(frozen=True)
class Router:
    """A logistic regression between target and source."""

    weights: Tensor
    bias: Tensor

    @classmethod
    def of(cls, target: list[View], source: list[View]) -> Self:
        new, old = _joined(target)[:1024], _joined(source)[:1024]
        rows, is_source = torch.cat([new, old]), torch.arange(len(new) + len(old)) >= len(new)
        mean, scale = rows.mean(0), rows.std(0) + 1e-4
        width = rows.shape[1] - target[-1].statistics.shape[1]
        scale[:width] = scale[:width].square().mean().sqrt()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = LogisticRegression(alpha=100 / 3, class_weight="balanced").fit(
                (rows - mean) / scale, is_source
            )
        weights = torch.tensor(fitted.coef_[0]).float() / scale
        return cls(weights, float(fitted.intercept_[0]) - mean @ weights)

    def __call__(self, views: list[View]) -> Tensor:
        """The log odds that each row is from the source."""
        return (_joined(views) * self.weights).sum(1) + self.bias


def _joined(views: list[View]) -> Tensor:
    return torch.cat(views[-1], 1) if views[1:] else views[0].points


def _for_cues(views: list[View]) -> View:
    """The points of all views, and the statistics but for the brightness."""
    return View(torch.cat([view.points for view in views], 1), views[-1].statistics[:, 1:])


def _score(distances: Sequence[Tensor]) -> Tensor:
    """Features count half beside the appearance, since training folds foreign images into them."""
    return distances[0] / 2 + distances[1] if distances[1:] else distances[0]


def _limit(scores: Tensor) -> Tensor:
    """From an exponential tail over the highest `scores`. A few odd rows move it less than a quantile."""
    spread, start = middle_and_spread(scores)[1], scores.quantile(1 - _TAIL)
    decay = (scores - start).relu().minimum(3 * spread).mean() / _TAIL
    limit = start + decay * math.log(_TAIL / OUTSIDE)
    return torch.stack([limit + spread * 8 / len(scores), spread])  # Few rows say little of their tail.
