"""From a backbone's features to a few hundred well-scaled coordinates."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.features.matrices import chunks
from adapt.labelling.copies import FEW_DIMENSIONS
from adapt.labelling.whitening import class_means, rank_in_class
from shared import seeds


@dataclass(frozen=True)
class Projection:
    """`prepare(x) @ matrix + offset`, where `prepare` may take signed square roots and normalise rows."""

    matrix: Tensor
    offset: Tensor
    root: bool = False
    unit: bool = False

    def __post_init__(self) -> None:
        # The layout affects rounding, and this is the one that a saved projection comes back in.
        object.__setattr__(self, "matrix", self.matrix.contiguous())

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addmm(self.offset, _prepare(x, self.root, self.unit), self.matrix)

    def of(self, features: np.ndarray, rows: np.ndarray | None = None) -> Tensor:
        """The projection of a whole matrix, or of `rows` of it."""
        return torch.cat([self(chunk) for chunk in chunks(features, rows)])

    def then(self, matrix: Tensor, offset: Tensor) -> Projection:
        """This projection followed by `z @ matrix + offset`."""
        return replace(self, matrix=self.matrix @ matrix, offset=self.offset @ matrix + offset)


def _prepare(x: Tensor, root: bool, unit: bool) -> Tensor:
    if root:
        x = x.abs().sqrt() * x.sign()
    return F.normalize(x) if unit else x


def is_rectified(x: Tensor) -> bool:
    """Whether `x` is mostly positive, as after a ReLU. Square roots then tame its long upper tail."""
    return bool(x.sum() > 0.3 * x.abs().sum())


def lengths_matter(x: Tensor, labels: Tensor) -> bool:
    """Whether class means classify held-out rows of `x` clearly better with their lengths than without."""
    hidden = rank_in_class(labels, x.sum(1).sin()) % 2 == 1  # a split that ignores the rows' order
    if hidden.sum() < 2:
        return False

    def right(rows: Tensor) -> Tensor:
        means = class_means(rows[~hidden], labels[~hidden], int(labels.max()) + 1)
        return (torch.cdist(rows[hidden], means).argmin(1) == labels[hidden]).float()

    gained = right(x) - right(F.normalize(x))
    return bool(gained.mean() - 2 * gained.std() / len(gained) ** 0.5 > 0.02)


def principal_components(
    x: Tensor, count: int, seed: int, root: bool = False, unit: bool = False
) -> Projection:
    """Centre `x` (n, d), keep at most `count` components, and scale their total variance to one."""
    if x.shape[1] < FEW_DIMENSIONS:
        root = unit = False
    x = _prepare(x, root, unit)
    mean = x.mean(0)
    x = x - mean
    if x.shape[1] <= 2 * count:
        basis = torch.linalg.eigh((x.T @ x).double()).eigenvectors.flip(1)[:, :count].float()
    else:
        with seeds.seeded(seed, "components"):
            basis = torch.svd_lowrank(x, q=min(count + 16, len(x)), niter=2)[2][:, :count]
    matrix = basis / (x @ basis).square().sum(1).mean().sqrt().clamp_min(1e-12)
    return Projection(matrix, -mean @ matrix, root, unit)
