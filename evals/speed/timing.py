"""The stopwatch of the benchmarks."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from typing import Any

import torch


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The seconds that `work` takes, with whatever it leaves a GPU to do, and its result."""
    start, result = time.perf_counter(), work(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def interleaved(works: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """The median time of each, taking turns in alternating order after one turn to warm up."""
    orders = (-1 if turn % 2 else 1 for turn in range(repeats + 1))
    turns = [[timed(work)[0] for work in works[::order]][::order] for order in orders]
    return [median(times) for times in zip(*turns[1:], strict=True)]


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """The result of `work` in a process that has neither our memory nor our allocator's settings."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments).result()
