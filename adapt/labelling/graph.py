"""Nearest-neighbour graphs of the target, and ways to spread labels over it (Zhou et al. 2004)."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling.config import LabellingConfig
from adapt.labelling.whitening import TINY, class_sums, whitener
from shared.neighbours import nearest_others

IGNORE_INDEX = -1
OTHER = -2
"""Among the class numbers given for target rows: no answer, and "of no source class"."""
RIDGE = 0.1


def neighbour_rows(points: Tensor, count: int) -> Tensor:
    """The `count` other rows nearest to each of `points` (n, k), by cosine."""
    return torch.from_numpy(nearest_others(points.numpy(), count, "cosine")[1])


def smooth(values: Tensor, neighbours: Tensor, hops: int) -> Tensor:
    """Average each row of `values` (n, c) with its `neighbours` (n, j), `hops` times over."""
    together = torch.cat([torch.arange(len(values))[:, None], neighbours], dim=1)
    for _ in range(hops):
        values = F.embedding_bag(together, values, mode="mean")
    return values


def cluster_coordinates(points: Tensor) -> Tensor:
    """Unit vectors (n, k) in which the clusters of `points` stand out, found without any label."""
    points = points - points.mean(0)
    points = F.normalize(points @ whitener(points.T @ points, 1.0))
    return F.normalize(smooth(points, neighbour_rows(points, min(7, max(1, len(points) // 40))), 3))


def kernel_ridge(points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The kernel (n, m) between `points` (n, k) and their labelled `rows`, and its ridge inverse on those.

    It has a part for clusters, a linear part for classes that form none, and a constant.
    """
    clusters, plain = cluster_coordinates(points), F.normalize(points - points.mean(0))
    kernel = 0.35 * (2 * (clusters @ clusters[rows].T - 1)).exp() + 0.65 * plain @ plain[rows].T + 0.07
    return kernel, (kernel[rows] + RIDGE * torch.eye(len(rows))).inverse()


@dataclass(frozen=True)
class Graph:
    """A symmetric graph as lists of edges. The weights of a row's edges sum to one."""

    ends: Tensor
    first_edge: Tensor
    weights: Tensor
    config: LabellingConfig

    @classmethod
    def of(cls, points: Tensor, labels: Tensor, config: LabellingConfig) -> Self:
        """Join unit vectors (n, k) that are closer than two rows with the same label typically are.

        A row of a rare class therefore stays alone instead of joining a large class.
        """
        count = len(points)
        distances, rows = nearest_others(points.numpy(), config.neighbours, "cosine")
        sizes = torch.bincount(labels)
        pair_sum = class_sums(points, labels, len(sizes)).square().sum() - points.square().sum()
        typical = pair_sum / (sizes * (sizes - 1)).sum().clamp_min(1)
        weights = (1 - torch.from_numpy(distances) - typical).clamp_min(0).square().flatten() / 2
        own = ((config.self_loop * (1 - typical)) ** 2 + TINY).expand(count)
        everyone, others = torch.arange(count), torch.from_numpy(rows).flatten()
        these = everyone.repeat_interleave(rows.shape[1])
        starts, ends = torch.cat([these, others, everyone]), torch.cat([others, these, everyone])
        weights = torch.cat([weights, weights, own])
        weights = weights / torch.zeros(count).index_add_(0, starts, weights)[starts]
        order, degrees = starts.argsort(stable=True), torch.bincount(starts)
        return cls(ends[order], degrees.cumsum(0) - degrees, weights[order], config)

    def propagate(self, values: Tensor) -> Tensor:
        """Mix each row's `values` (n, c), hop by hop, with its neighbours'."""
        mixed = values
        for _ in range(self.config.hops):
            mixed = self._around(mixed).lerp_(values, 1 - self.config.propagation)
        return mixed

    def _around(self, values: Tensor) -> Tensor:
        return F.embedding_bag(
            self.ends, values, self.first_edge, mode="sum", per_sample_weights=self.weights
        )
