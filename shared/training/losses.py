"""The JSON-lines log of a stage's losses."""

import json
from pathlib import Path

from shared.runs.atomic import write_text

Record = dict[str, float]


def read_losses(path: Path) -> list[Record]:
    """The records so far. A last line that was cut short is left out."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def rewind_losses(path: Path, step: int) -> None:
    """Drop the records after `step`, which a resumed stage is about to write again."""
    write_text(
        path, "".join(json.dumps(record) + "\n" for record in read_losses(path) if record["step"] <= step)
    )


def append_losses(path: Path, record: Record) -> None:
    with path.open("a") as file:
        file.write(json.dumps(record) + "\n")
