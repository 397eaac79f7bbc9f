"""CSV files that are safe to open in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from shared.runs.atomic import atomic_path

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write `table` without its index, as UTF-8."""
    with atomic_path(path) as partial:
        table.map(as_text).rename(columns=as_text).to_csv(partial, index=False, errors="backslashreplace")
