"""A sweep's results as JSON lines, from which it restarts."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from shared import processes

FORMAT = 1
FILE = "records.jsonl"


class Records:
    """Each line holds the `settings` of one fit and its `results`."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        processes.on_main(lambda: folder.mkdir(parents=True, exist_ok=True))
        stored = processes.on_main(lambda: self.path.read_bytes() if self.path.exists() else b"")
        self._cut_short = not stored.endswith(b"\n") and bool(stored)
        self._results: dict[str, dict[str, Any]] = {}
        for line in stored.splitlines():
            with suppress(ValueError, KeyError, TypeError):  # a line cut short is computed again
                record = json.loads(line)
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


def _key(settings: dict[str, Any]) -> str:
    return json.dumps(settings, sort_keys=True)
