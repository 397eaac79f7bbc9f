"""What one domain's images look like, kept as a sample of them, and how far a new image lies from it."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from shared import seeds

FEWEST_ROWS = 10
NEIGHBOURS = 3
_COMPONENTS = 128
_FOLDS = 5
_HELD_OUT = 800
"""Once this many rows have been held out, no more folds are needed."""
_NEAR_COPY = 0.05
"""The squared distance, as a share of the usual one, under which two rows show the same thing."""


@dataclass(frozen=True)
class Memory:
    """Distances are to the nearest remembered points, with the domain's strongest directions damped."""

    centre: Tensor
    basis: Tensor
    damping: Tensor
    points: Tensor
    traits: Tensor
    """Of each point: the log distance to its own neighbours, then the statistics of its pixels, if any."""
    scale: Tensor
    """The middle and the spread of the held-out rows' log distances."""
    residuals: Tensor
    """What `compare` gave for rows while they were held out."""
    classes: Tensor
    """The predicted classes of those rows."""

    @classmethod
    def of(cls, points: Tensor, statistics: Tensor, classes: Tensor, folds: Tensor) -> tuple[Self, Tensor]:
        """`points` (n, d), `statistics` (n, s) and predicted `classes` (n,) of at least `FEWEST_ROWS` images.

        Also returned is each row's distance while its fold was held out, or NaN.
        """
        distances = torch.full((len(points),), torch.nan)
        residuals = torch.zeros(len(points), 1 + statistics.shape[1])
        for held in (folds == fold for fold in folds.unique()):
            if distances.isfinite().sum() < _HELD_OUT:
                rest = cls._uncalibrated(points[~held], statistics[~held])
                distances[held], residuals[held], _ = rest.compare(points[held], statistics[held], _NEAR_COPY)
        measured = distances.isfinite()
        middle, spread = scale = middle_and_spread(distances[measured])
        calibration = {"scale": scale, "residuals": residuals[measured], "classes": classes[measured]}
        return replace(cls._uncalibrated(points, statistics), **calibration), (distances - middle) / spread

    @classmethod
    def _uncalibrated(cls, points: Tensor, statistics: Tensor) -> Self:
        centred, none = (points - points.mean(0))[:1024], torch.zeros(0)
        with seeds.seeded(0, "memory"):
            _, values, basis = torch.svd_lowrank(centred, q=min(_COMPONENTS, *centred.shape))
        floor = centred.square().sum() / 1000 + 1e-12
        damping = 1 - (floor / (values.square() + floor)).sqrt()
        memory = cls(
            points.mean(0), basis.contiguous(), damping, points, none, torch.tensor([0.0, 1.0]), none, none
        )
        memory = replace(memory, points=memory._damped(points).half())
        own = torch.cat([_log_mean(memory._nearest(part, _NEAR_COPY)[0]) for part in points.split(1024)])
        return replace(memory, traits=torch.cat([own[:, None], statistics], 1))

    def compare(
        self, points: Tensor, statistics: Tensor, beyond: float = 0.0
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's scaled distance, its traits less its neighbours', and whether it is remembered."""
        squared, rows = self._nearest(points, beyond)
        distances = _log_mean(squared)
        residuals = torch.cat([distances[:, None], statistics], 1) - self.traits[rows].mean(1)
        is_remembered = squared[:, 0] < _NEAR_COPY * self.traits[rows[:, 0], 0].exp()
        return (distances - self.scale[0]) / self.scale[1], residuals, is_remembered

    def standardised(self, residuals: Tensor) -> Tensor:
        """In the held-out rows' deviations from their mean, clipped so that no one image makes a drift."""
        return ((residuals - self.residuals.mean(0)) / (self.residuals.std(0) + 1e-3)).clamp(-3, 3)

    def _nearest(self, points: Tensor, beyond: float) -> tuple[Tensor, Tensor]:
        x, known = self._damped(points), self.points.float()
        lengths = known.square().sum(1)
        squared = (x.square().sum(1, keepdim=True) + lengths - 2 * x @ known.T).clamp_min(0)
        if beyond:
            usual = 2 * lengths.mean()
            squared = squared.where(squared >= beyond * usual, usual)
        return squared.topk(NEIGHBOURS, largest=False)

    def _damped(self, points: Tensor) -> Tensor:
        centred = points - self.centre
        return centred - ((centred @ self.basis) * self.damping) @ self.basis.T


def folds_of(points: Tensor) -> Tensor:
    """Each row's fold. Near copies, such as frames of a video, share one."""
    folds = torch.randperm(len(points), generator=seeds.generator("folds")) % _FOLDS
    usual = 2 * points.var(0).sum()
    is_copy = (torch.cdist(part, points).square() <= _NEAR_COPY * usual for part in points.split(1024))
    grouped = folds[torch.cat([part.byte().argmax(1) for part in is_copy])]
    return grouped if grouped.bincount().max() <= len(points) / 2 else folds


def middle_and_spread(values: Tensor) -> Tensor:
    """The median of each column, and the deviation that its upper half implies."""
    middle, upper = values.quantile(torch.tensor([0.5, 0.84]), 0)
    return torch.stack([middle, upper - middle + 1e-3])


def _log_mean(squared: Tensor) -> Tensor:
    return squared.mean(1).clamp_min(1e-6).log()
