"""Letting similar target rows vote on each other's class."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling.frame import TINY, class_sums
from shared.neighbours import nearest_others

NEIGHBOURS = 10
FROM_NEIGHBOURS = 0.8
HOPS = 6


@dataclass(frozen=True)
class Graph:
    """A symmetric neighbour graph as lists of edges, whose weights sum to one for each row."""

    ends: Tensor
    first_edge: Tensor
    weights: Tensor

    @classmethod
    def of(cls, points: Tensor, labels: Tensor) -> Self:
        """Join unit vectors (n, k) that are closer than two rows with the same label typically are.

        A row of a rare class therefore stays alone instead of joining a large class.
        """
        count = len(points)
        distances, rows = nearest_others(points.numpy(), NEIGHBOURS, "cosine")
        sizes = torch.bincount(labels)
        pair_sum = class_sums(points, labels, len(sizes)).square().sum() - points.square().sum()
        typical = pair_sum / (sizes * (sizes - 1)).sum().clamp_min(1)
        weights = (1 - torch.from_numpy(distances) - typical).clamp_min(0).square().flatten() / 2
        own = ((0.3 * (1 - typical)) ** 2 + TINY).expand(count)
        everyone, others = torch.arange(count), torch.from_numpy(rows).flatten()
        these = everyone.repeat_interleave(rows.shape[1])
        starts, ends = torch.cat([these, others, everyone]), torch.cat([others, these, everyone])
        weights = torch.cat([weights, weights, own])
        weights = weights / torch.zeros(count).index_add_(0, starts, weights)[starts]
        order, degrees = starts.argsort(stable=True), torch.bincount(starts)
        return cls(ends[order], degrees.cumsum(0) - degrees, weights[order])

    def average(self, values: Tensor) -> Tensor:
        """Each row's weighted mean of `values` (n, c) over its neighbours and itself."""
        return F.embedding_bag(
            self.ends, values, self.first_edge, mode="sum", per_sample_weights=self.weights
        )

    def spread(self, probabilities: Tensor) -> Tensor:
        spread = probabilities
        for _ in range(HOPS):
            spread = probabilities.lerp(self.average(spread), FROM_NEIGHBOURS)
        return spread
