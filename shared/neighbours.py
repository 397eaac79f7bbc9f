"""Nearest neighbours through faiss: exact in small sets, approximate in large ones."""

import math
import sys
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from shared.devices import chosen_device

Metric = Literal["l2", "cosine"]

EXACT_UP_TO = 20_000
CELLS_PROBED = 8
CHUNK_ROWS = 16_384
GPU_MAX_K = 2048
WITH_FAISS = sys.platform != "darwin"
"""On macOS, faiss and torch each bring an OpenMP runtime, and a process that loads both can crash."""


class NeighbourIndex:
    """An index over `points` (n, d), which may be memory-mapped.

    Up to `exact_up_to` points are searched exactly. More are split into about 2 sqrt(n) cells, of
    which a query visits a fixed number, so a search of n queries is not quadratic in n. Those large
    indexes go to the GPU if that is the chosen device. Without faiss, every search is exact.
    """

    def __init__(self, points: NDArray[Any], metric: Metric = "l2", exact_up_to: int = EXACT_UP_TO) -> None:
        self.metric = metric
        self.size, width = points.shape
        self._is_exact = self.size <= exact_up_to or not WITH_FAISS
        self._index: Any = _FlatIndex()
        self._gpu_index = None
        if WITH_FAISS:
            import faiss

            self._index = faiss.IndexFlatL2(width)
        if not self._is_exact:
            cells = max(1, min(int(2 * math.sqrt(self.size)), self.size // 40))
            self._index = faiss.IndexIVFFlat(self._index, width, cells)
            self._index.cp.niter = 5
            self._index.nprobe = CELLS_PROBED
            sample = np.random.default_rng(0).choice(self.size, 40 * cells, replace=False)
            self._index.train(self._prepared(points[np.sort(sample)]))
        for start in range(0, self.size, CHUNK_ROWS):
            self._index.add(self._prepared(points[start : start + CHUNK_ROWS]))
        # faiss is asked last, because it aborts the process where the driver or the card is unfit.
        if not self._is_exact and _has_faiss_kernels(chosen_device()) and faiss.get_num_gpus():
            self._gpu_index = faiss.index_cpu_to_gpus_list(self._index, gpus=[chosen_device().index])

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
        on_gpu = self._gpu_index is not None and k <= GPU_MAX_K
        index: Any = self._gpu_index if on_gpu else self._index
        squared, rows = index.search(queries, k)
        short = (rows < 0).any(axis=1)
        if short.any() and not self._is_exact:
            import faiss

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


def _has_faiss_kernels(device: torch.device) -> bool:
    """faiss's wheels are built for Volta (sm_70) and later."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)


class _FlatIndex:
    """faiss's `IndexFlatL2` in torch."""

    def __init__(self) -> None:
        self._chunks: list[torch.Tensor] = []

    def add(self, points: NDArray[np.float32]) -> None:
        self._chunks.append(torch.tensor(points))

    def search(self, queries: NDArray[np.float32], k: int) -> tuple[NDArray[Any], NDArray[Any]]:
        self._chunks = [torch.cat(self._chunks)] if len(self._chunks) > 1 else self._chunks
        points = self._chunks[0]
        lengths = points.square().sum(1)
        squared, rows = [], []
        for part in torch.tensor(queries).split(max(1, 2**25 // len(points))):
            best = torch.addmm(lengths, part, points.T, alpha=-2).topk(k, largest=False)
            squared.append(best.values + part.square().sum(1, keepdim=True))
            rows.append(best.indices)
        return torch.cat(squared).numpy(), torch.cat(rows).numpy()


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
