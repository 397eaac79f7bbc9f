"""Feature matrices (n, d), which may be memory-mapped and are therefore read in chunks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adapt.labelling.whitening import rank_in_class
from shared.data.features.large_arrays import in_parts, rows_of
from shared.errors import UserError


def as_matrix(values: Any, name: str, width: int | None = None) -> np.ndarray:
    """`values` as an array of numbers with `width` columns. An array or a memory map is not copied."""
    if isinstance(values, Tensor):
        values = values.detach().cpu().float()
    try:
        matrix = np.asarray(values)
    except ValueError:
        raise UserError(f"The rows of the {name} features differ in length.") from None
    if matrix.dtype.kind not in "fiub" or matrix.ndim != 2 or not matrix.shape[1]:
        raise UserError(
            f"The {name} features must be rows of numbers, not {matrix.dtype} of shape {matrix.shape}."
        )
    if width is not None and matrix.shape[1] != width:
        raise UserError(f"The {name} features are {matrix.shape[1]} wide, and the source's are {width}.")
    return matrix


def read(matrix: np.ndarray, rows: Any = slice(None)) -> Tensor:
    """A float32 copy of some rows, which must be finite."""
    half = matrix.dtype == np.float16  # torch widens these much faster than numpy
    values = torch.from_numpy(
        np.array(rows_of(matrix, rows), None if half else np.float32, order="C")
    ).float()
    if not values.sum().isfinite():
        raise UserError("The features hold NaN or infinite values.")
    return values


def chunks(matrix: np.ndarray, rows: np.ndarray | None = None) -> Iterator[Tensor]:
    """All of `matrix`, or `rows` of it, as at least one float32 chunk."""
    return map(read, in_parts(matrix, rows))


def sample(count: int, most: int, generator: torch.Generator) -> np.ndarray:
    """At most `most` of `count` row numbers, in order."""
    return torch.randperm(count, generator=generator)[:most].sort().values.numpy()


def some_of_both(source: np.ndarray, target: np.ndarray, each: int, generator: torch.Generator) -> Tensor:
    return torch.cat([read(side, sample(len(side), each, generator)) for side in (source, target)])


def sample_by_class(labels: np.ndarray, most: int, generator: torch.Generator) -> np.ndarray:
    """At most `most` row numbers, in order. The largest classes give way first; every class keeps a row."""
    place = rank_in_class(torch.from_numpy(labels), torch.rand(len(labels), generator=generator))
    return place.argsort(stable=True)[: max(most, labels.max() + 1)].sort().values.numpy()
