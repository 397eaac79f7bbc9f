"""Keeping a GPU busy with small networks: batches drawn ahead, and steps replayed as CUDA graphs.

A step of a GAN launches thousands of small kernels, and Python takes longer over each than the card does.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import torch
from torch import Tensor

Batch = Sequence[Tensor]
_AHEAD = 4


class Prefetcher:
    """`draw(step)` in pinned memory. Threads meanwhile draw the steps that follow."""

    def __init__(self, draw: Callable[[int], Batch]) -> None:
        self._draw, self._threads = draw, ThreadPoolExecutor(_AHEAD)
        self._coming: dict[int, Future[Batch]] = {}

    def __call__(self, step: int) -> Batch:
        drawn = self._coming.pop(step, None)
        batch = self._pinned(step) if drawn is None else drawn.result()  # the first fills any caches alone
        self._coming = {
            later: self._coming.get(later) or self._threads.submit(self._pinned, later)
            for later in range(step + 1, step + 1 + _AHEAD)
        }
        return batch

    def _pinned(self, step: int) -> Batch:
        return [tensor.pin_memory() for tensor in self._draw(step)]


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: Batch
    losses: dict[str, Tensor]
    gradients: list[Tensor | None]


class GraphedBackward:
    """`backward(batch)`, which returns losses and leaves gradients on `weights`.

    It runs once for each shape of batch, and is replayed from then on. Results last until the next call.
    """

    def __init__(
        self, backward: Callable[[Batch], dict[str, Tensor]], weights: Sequence[Tensor], device: torch.device
    ) -> None:
        self._backward, self._weights, self._device = backward, weights, device
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        shapes = tuple(tensor.shape for tensor in batch)
        if (recording := self._recordings.get(shapes)) is None:
            return self._run_and_record(shapes, [tensor.to(self._device) for tensor in batch])
        for place, tensor in zip(recording.batch, batch, strict=True):
            place.copy_(tensor, non_blocking=True)
        recording.graph.replay()
        self._swap_gradients(recording.gradients)
        return recording.losses

    def _run_and_record(self, shapes: tuple[torch.Size, ...], batch: Batch) -> dict[str, Tensor]:
        """Recording computes nothing, so the real pass before it is both the step and its warm-up."""
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            losses = self._backward(batch)
        gradients, graph = self._swap_gradients([None] * len(self._weights)), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            recorded = self._backward(batch)
        self._recordings[shapes] = _Recording(graph, batch, recorded, self._swap_gradients(gradients))
        return losses

    def _swap_gradients(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        before = [weight.grad for weight in self._weights]
        for weight, gradient in zip(self._weights, gradients, strict=True):
            weight.grad = gradient
        return before
