"""A sweep's results as JSON lines, from which it restarts."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from shared import processes
from shared.errors import UserError

FORMAT = 1
"""Raise this when a method or the scoring changes: records of another format are computed again."""
FILE = "records.jsonl"


class Records:
    """Each line holds the `settings` of one fit and its `results`."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        stored = processes.on_main(lambda: self.path.read_bytes() if self.path.exists() else b"")
        self._cut_short = not stored.endswith(b"\n") and bool(stored)
        self._results: dict[str, dict[str, Any]] = {}
        for line in stored.splitlines():
            with suppress(ValueError, KeyError, TypeError):  # a line cut short is computed again
                record = json.loads(line)
                if record["format"] == FORMAT:
                    self._results[_key(record["settings"])] = record["results"]

    def get(self, settings: dict[str, Any], compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """The results on record for `settings`, or those of `compute`, which are then appended."""
        key = _key(settings)
        if key not in self._results:
            self._results[key] = compute()
            line = json.dumps({"format": FORMAT, "settings": settings, "results": self._results[key]})
            processes.on_main(lambda: self._append(line))
        return self._results[key]

    def _append(self, line: str) -> None:
        with self.path.open("a") as file:
            file.write("\n" * self._cut_short + line + "\n")
        self._cut_short = False


@contextmanager
def open_records(folder: Path) -> Iterator[Records]:
    """The records in `folder`, which is locked against other sweeps meanwhile."""

    def claim() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout:
            raise UserError(f"Another process is using {folder}; wait, or choose another --out.") from None

    with ExitStack() as stack:
        processes.on_main(claim)
        yield Records(folder)


def _key(settings: dict[str, Any]) -> str:
    return json.dumps(settings, sort_keys=True)
