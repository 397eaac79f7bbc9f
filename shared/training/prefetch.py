"""Drawing the next step's batch on the CPU while an accelerator works on this one."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from torch import Tensor

Batch = tuple[Tensor, ...]


class Prefetcher:
    """`draw(step)`, which must depend on the step alone. A thread meanwhile draws the step after it."""

    def __init__(self, draw: Callable[[int], Batch]) -> None:
        self._draw, self._thread = draw, ThreadPoolExecutor(1)
        self._coming: dict[int, Future[Batch]] = {}

    def __call__(self, step: int) -> Batch:
        batch = self._coming[step].result() if step in self._coming else self._draw(step)
        self._coming = {step + 1: self._thread.submit(self._draw, step + 1)}
        return batch
