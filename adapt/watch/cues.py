"""Two signs of a foreign image that its distance from a domain's images misses."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from adapt.watch.memory import middle_and_spread

_WEIGHTS, _MOST = torch.tensor([0.75, 0.5]), torch.tensor([6.0, 3.0])
"""What each cue counts beside the distance, and up to how many spreads: a rare class may be extreme."""
_RIDGE = 3e-3
_ROWS = 1024


@dataclass(frozen=True)
class Cues:
    """How far an image leans towards random `textures`, and how unusual the statistics of its pixels are."""

    direction: Tensor
    """Fisher's discriminant from the domain to the textures."""
    centre: Tensor
    precision: Tensor
    """The mean and the inverse covariance of the statistics."""
    scale: Tensor
    """The middle and the spread of each cue, (2, 2)."""

    @classmethod
    def of(cls, points: Tensor, statistics: Tensor, textures: Tensor, folds: Tensor) -> tuple[Self, Tensor]:
        """`textures` (m, d) are as `points` (n, d). Also returned is each row's score, out of its fold."""
        direction = _discriminant(points, textures)
        leaning = torch.empty(len(points))
        for held in (folds == fold for fold in folds.unique()):
            centred = points[held] - points[~held].mean(0)
            leaning[held] = centred @ _discriminant(points[~held], textures)
        leaning += points.mean(0) @ direction
        covariance = statistics.T.cov()
        precision = torch.linalg.inv(covariance + (0.05 * covariance.diag() + 1e-5).diag()).contiguous()
        cues = torch.stack([leaning, _log_mahalanobis(statistics - statistics.mean(0), precision)], 1)
        fitted = cls(direction, statistics.mean(0), precision, middle_and_spread(cues))
        return fitted, fitted._weighed(cues)

    def __call__(self, points: Tensor, statistics: Tensor) -> Tensor:
        """What the cues add to each row's score."""
        unusual = _log_mahalanobis(statistics - self.centre, self.precision)
        return self._weighed(torch.stack([(points * self.direction).sum(1), unusual], 1))

    def _weighed(self, cues: Tensor) -> Tensor:
        """To be unlike a texture is no sign of belonging."""
        scaled = ((cues - self.scale[0]) / self.scale[1]).minimum(_MOST)
        return _WEIGHTS[0] * scaled[:, 0].relu() + _WEIGHTS[1] * scaled[:, 1]


def _discriminant(points: Tensor, textures: Tensor) -> Tensor:
    """With a ridge, solved over the rows, and scaled so that the textures lie one unit away."""
    centred, gap = (points - points.mean(0))[:_ROWS], textures.mean(0) - points.mean(0)
    gram = centred @ centred.T
    gram.diagonal().add_(_RIDGE * gram.trace() + 1e-9)
    direction = gap - torch.linalg.solve(gram, centred @ gap) @ centred
    return direction / (direction @ gap + 1e-9)


def _log_mahalanobis(centred: Tensor, precision: Tensor) -> Tensor:
    return (((centred @ precision) * centred).sum(1) + 1e-3).log()
