"""Nearest neighbours through faiss: exact in small sets, approximate in large ones."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

Metric = Literal["l2", "cosine"]

EXACT_UP_TO = 20_000
CELLS_PROBED = 8
CHUNK_ROWS = 16_384
GPU_MAX_K = 2048


class NeighbourIndex:
    """An index over `points` (n, d), which may be memory-mapped.

    Up to `exact_up_to` points are searched exactly. More are split into about 2 sqrt(n) cells, of
    which a query visits a fixed number, so a search of n queries is not quadratic in n. Those large
    indexes go to the current GPU if there is one.
    """

    def __init__(self, points: NDArray[Any], metric: Metric = "l2", exact_up_to: int = EXACT_UP_TO) -> None:
        import faiss

        self.metric = metric
        self.size, width = points.shape
        index: Any = faiss.IndexFlatL2(width)
        if self.size > exact_up_to:
            cells = max(1, min(int(2 * math.sqrt(self.size)), self.size // 40))
            index = faiss.IndexIVFFlat(index, width, cells)
            index.cp.niter = 5
            index.nprobe = CELLS_PROBED
            sample = np.random.default_rng(0).choice(self.size, 40 * cells, replace=False)
            index.train(self._prepared(points[np.sort(sample)]))
        for start in range(0, self.size, CHUNK_ROWS):
            index.add(self._prepared(points[start : start + CHUNK_ROWS]))
        self._index = index
        self._gpu_index = None
        if self.size > exact_up_to and faiss.get_num_gpus() and torch.cuda.is_available():
            self._gpu_index = faiss.index_cpu_to_gpus_list(index, gpus=[torch.cuda.current_device()])

    def search(self, queries: NDArray[Any], k: int) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Distances and row numbers, each (m, min(k, n)), of the nearest points, nearest first.

        The distance is Euclidean for "l2" and 1 - cosine for "cosine".
        """
        k = min(k, self.size)
        squared = np.empty((len(queries), k), np.float32)
        rows = np.empty((len(queries), k), np.int64)
        for start in range(0, len(queries), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            squared[chunk], rows[chunk] = self._search(self._prepared(queries[chunk]), k)
        squared = np.maximum(squared, 0)
        distances = squared / 2 if self.metric == "cosine" else np.sqrt(squared)
        return distances.astype(np.float32, copy=False), rows

    def _search(self, queries: NDArray[np.float32], k: int) -> tuple[NDArray[Any], NDArray[Any]]:
        import faiss

        on_gpu = self._gpu_index is not None and k <= GPU_MAX_K
        index: Any = self._gpu_index if on_gpu else self._index
        squared, rows = index.search(queries, k)
        short = (rows < 0).any(axis=1)
        if short.any() and isinstance(self._index, faiss.IndexIVF):
            # The cells that these queries visited hold fewer than k points.
            everywhere = faiss.SearchParametersIVF()
            everywhere.nprobe = self._index.nlist
            squared[short], rows[short] = self._index.search(queries[short], k, params=everywhere)
        return squared, rows

    def _prepared(self, points: NDArray[Any]) -> NDArray[np.float32]:
        points = np.ascontiguousarray(points, dtype=np.float32)
        if self.metric == "cosine":
            return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)
        return points


def nearest(
    points: NDArray[Any], queries: NDArray[Any], k: int, metric: Metric = "l2"
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Distances and rows, each (m, min(k, n)), of the `points` (n, d) nearest `queries` (m, d)."""
    return NeighbourIndex(points, metric).search(queries, k)


def nearest_others(
    points: NDArray[Any], k: int, metric: Metric = "l2"
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """As `nearest`, for each point among the other points: both results are (n, min(k, n - 1))."""
    distances, rows = nearest(points, points, k + 1, metric)
    own = rows == np.arange(len(points))[:, None]
    own[~own.any(axis=1), -1] = True  # Duplicates can crowd a point out of its own list.
    shape = (len(points), rows.shape[1] - 1)
    return distances[~own].reshape(shape), rows[~own].reshape(shape)
