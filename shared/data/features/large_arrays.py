"""Arrays that lie in the cache's folder when they are too large to keep in memory."""

import hashlib
import math
import mmap
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from shared.data.cache import cache_folder
from shared.runs.atomic import writing_in

_LARGEST_IN_MEMORY = 2**28
_ROWS_AT_ONCE = 4096
_SCATTERED_ROWS = 128  # Linux may map 2 MiB around each.


class _Scratch(mmap.mmap):
    """A shared map of our own, whose pages can be dropped without loss. A user's may be copy-on-write."""


def scratch_array(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Zeros, on disk if they are many. They are written out, so that a full disk raises here."""
    return stacked(in_parts(np.broadcast_to(np.zeros((), dtype), shape)), shape, dtype)


def stacked(parts: Iterable[np.ndarray], shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """The rows of ``parts`` as one array. Above 256 MiB it maps a nameless file, and takes no memory."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= _LARGEST_IN_MEMORY:
        return np.concatenate([np.empty((0, *shape[1:])), *parts], out=np.empty(shape, dtype))
    with writing_in(cache_folder()), tempfile.TemporaryFile(dir=cache_folder()) as file:
        file.writelines(np.ascontiguousarray(part, dtype).data for part in parts)
        file.flush()
        return np.ndarray(shape, dtype, _Scratch(file.fileno(), 0))


def rows_of(array: np.ndarray, rows: Any) -> np.ndarray:
    """``array[rows]``. Of an array on disk it is a copy, so that the pages need not stay resident."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not isinstance(owner, _Scratch) or sys.platform == "win32":
        return array[rows]
    if not isinstance(rows, slice) and len(rows) > _SCATTERED_ROWS:
        pieces = np.array_split(rows, math.ceil(len(rows) / _SCATTERED_ROWS))
        return np.concatenate([rows_of(array, piece) for piece in pieces])
    part = np.array(array[rows])
    owner.madvise(mmap.MADV_DONTNEED)
    return part


def in_parts(array: Any, rows: np.ndarray | None = None) -> Iterator[Any]:
    """All of an array or a tensor, or ``rows`` of it, in at least one part of a few thousand rows."""
    for start in range(0, max(1, len(array if rows is None else rows)), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        yield rows_of(array, part if rows is None else rows[part])


def array_digest(array: np.ndarray) -> str:
    digest = hashlib.sha256()
    for part in in_parts(array):
        digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()
