"""Decode images in background threads while the caller computes."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from shared.data.images import Skipped, UnreadableImage

T = TypeVar("T")

_THREADS = min(8, os.cpu_count() or 1)


def read_ahead(read: Callable[[Path], T], files: Iterable[Path], ahead: int = 16) -> Iterator[T | Skipped]:
    """``read(file)`` in order, or ``Skipped`` for an unreadable one. At most ``ahead`` results wait."""

    def attempt(path: Path) -> T | Skipped:
        try:
            return read(path)
        except UnreadableImage as error:
            return error.skipped

    waiting: deque[Future[T | Skipped]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for path in files:
            waiting.append(pool.submit(attempt, path))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
