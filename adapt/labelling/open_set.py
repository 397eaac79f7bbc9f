"""Which target rows are of classes that the source lacks.

Rows are ranked by how little they resemble any class. Where to cut that ranking is far harder to tell,
so many cuts are weighed, against no cut at all, by the evidence and by the labels that the user gave.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling.config import Weights
from adapt.labelling.graph import IGNORE_INDEX, OTHER, kernel_ridge, neighbour_rows, smooth
from adapt.labelling.whitening import TINY, ClassStatistics, whitener

SHARES = torch.arange(0.05, 0.76, 0.025)
"""Of the target, below each cut."""
BELOW, ABOVE, STRAY = 0.85, 0.02, 0.01
"""The chance that a row is unknown on each side of a true cut, and in a target without one."""
HARD = 0.04, 0.6
"""The same for an answered row. The queue asks about those that are hard to place."""
CAUTION = 0.75 + 5 * SHARES
"""Log odds against each cut. The more rows it would flag, the more a false alarm costs. A few answers
of "no class" rule a false alarm out."""


@dataclass(frozen=True)
class Cuts:
    unknown: Tensor
    """(cuts + 2, n): each row's chance of being unknown with no cut, at `SHARES`, and at the widest gap."""
    measures: Tensor
    """(cuts, measures + 1), of the cuts at `SHARES`."""
    gap: float
    """The log odds of the widest gap, which are positive only if other classes plainly stand apart."""

    @classmethod
    def of(cls, source: ClassStatistics, target: Tensor) -> Self:
        """A row's strength is its cosine to the nearest class mean, and its kinship that to the class's
        best rows in the target. Both are averaged over its neighbours."""
        count, classes = len(target), len(source.means)
        metric = whitener(source.within, 1.0)
        points = F.normalize((target - target.mean(0)) @ metric)
        cosines = points @ F.normalize(source.means @ metric).T
        top, labels = cosines.topk(2).values, cosines.argmax(1)
        best = cosines.topk(min(count, max(3, count // (4 * classes))), dim=0).indices
        kinship = (points * F.normalize(points[best].mean(0))[labels]).sum(1)
        neighbours = neighbour_rows(points, min(7, max(2, count // (3 * classes))))
        smoothed = smooth(torch.stack([top[:, 0], kinship], 1), neighbours, 5)
        likeness, scale = smoothed @ torch.tensor([1, 0.5]), smoothed[:, 0].clamp_min(0) ** 0.75
        rank, cut = (likeness.argsort().argsort() + 0.5) / count, otsu(scale)
        below = rank < SHARES[:, None].clamp(1 / count, 1 - 1 / count)
        weak = torch.cat([below, (scale <= cut)[None]]).float()

        def mean(side: Tensor, values: Tensor) -> Tensor:
            return side @ values / side.sum(1).clamp_min(1)

        rest, share = 1 - weak, weak.mean(1)
        strength, kin = (mean(weak, v) / mean(rest, v).clamp_min(1e-3) for v in (smoothed[:, 0], kinship))
        ambiguity = (mean(weak, top[:, 1]) / mean(weak, top[:, 0]).clamp_min(0.02)).clamp(-1, 1)
        crossing = (weak[:, neighbours] != weak[..., None]).float().mean((1, 2)).nan_to_num()
        mixing = crossing / (2 * share * (1 - share) + TINY)
        agreement = mean(rest, (labels[neighbours] == labels[:, None]).float().mean(1).nan_to_num())
        in_use = torch.special.entr(F.normalize(rest @ F.one_hot(labels, classes).float(), 1)).sum(1).exp()
        parted = share * (1 - share) * (mean(weak, scale) - mean(rest, scale)).square()
        parted /= scale.var(correction=0) + TINY
        measures = [
            *(strength.clamp(-0.2, 1.2), kin.clamp(-0.2, 1.2), ambiguity, (mixing + 0.05).log()),
            *(-(1.03 - agreement).log(), in_use / classes, parted - parted.max(), mean(rest, kinship)),
            *(share, share.square(), 0 * share + math.log(min(count / classes, 50)), 0 * share + 1),
        ]
        # Weak rows could be a source class that has moved far. They are not if the rest already fill the
        # source's classes, or if they point to no class in particular.
        apart = [20 * (0.5 - strength), 50 * (0.13 - mixing), 30 * (agreement - 0.8), 100 * (0.75 - share)]
        filled = [25 * (0.4 - kin), 25 * (in_use / classes - 0.75)]
        aimless = [20 * (ambiguity - 0.5), 25 * (0.47 - kin), 3 * (in_use - 3)]
        enough = 4 * math.log(count / 80) + 25 * min(0, in_use[-1].item() / classes - 0.87 + count / 600)
        gap = max(min(enough, *(margin[-1].item() for margin in apart + why)) for why in (filled, aimless))

        graded = ABOVE + (BELOW - ABOVE) * ((SHARES[:, None] - rank) / 0.02).sigmoid()
        unknown = torch.cat([torch.full((1, count), STRAY), graded, 0.003 + 0.97 * _lower(scale, cut)[None]])
        return cls(unknown, torch.stack(measures, 1)[:-1], 8 * gap)

    @property
    def known(self) -> Tensor:
        """The rows that may steer the labelling. Given labels have no say, so none can upset it."""
        known = self.unknown[-1] * (self.gap > 0) < 0.5
        return known | ~known.any()

    def weigh(self, weights: Weights, points: Tensor, given: Tensor) -> tuple[Tensor, float]:
        """Each row's chance of being unknown, and a share of unknown rows that is unlikely to be exceeded."""
        graded = F.pad(self.measures @ weights.cuts, (1, 0)).log_softmax(0)
        odds = torch.cat([graded, torch.tensor([self.gap])])
        answered, is_other = given != IGNORE_INDEX, (given == OTHER).float()
        chances = torch.cat([self.unknown[:1], self.unknown[1:-1].clamp(*HARD), self.unknown[-1:]])
        odds += (1 - (is_other - chances).abs())[:, answered].log().sum(1)
        shares, order = self.unknown.mean(1).sort()
        most = shares[odds.softmax(0)[order].cumsum(0) >= 0.97][0].item()
        odds[1:-1] -= CAUTION / (1 + 2 * is_other.sum())
        unknown = odds.softmax(0) @ self.unknown
        if answered.any():  # What the cuts get wrong on an answered row, they get wrong on similar ones.
            kernel, inverse = kernel_ridge(points, answered.nonzero()[:, 0])
            unknown += kernel @ (inverse @ (is_other - unknown)[answered])
        return unknown.clamp(0, 1).where(~answered, is_other), most


def otsu(values: Tensor) -> float:
    """The threshold that leaves the most variance between the `values` on its two sides."""
    ordered = values.double().sort().values
    if len(ordered) < 2:
        return ordered[0].item()
    below, sums = torch.arange(1, len(ordered)), ordered.cumsum(0)[:-1]
    gaps = sums / below - (ordered.sum() - sums) / below.flip(0)
    best = int((below * below.flip(0) * gaps.square()).argmax())
    return ordered[best : best + 2].mean().item()


def _lower(values: Tensor, cut: float) -> Tensor:
    """The posterior of the lower of two Gaussians with one variance, fitted to the two sides of `cut`."""
    low, high = values[values <= cut], values[values > cut]
    if not len(low) or not len(high):
        return torch.zeros_like(values)
    variance = torch.cat([low - low.mean(), high - high.mean()]).square().mean()
    return ((cut - values) * (high.mean() - low.mean()) / (variance + TINY)).sigmoid()
