"""The labels that a person has given. They follow an image's content, and only that person removes one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from shared import processes
from shared.data.cache import cache_key
from shared.data.domain import UNLABELLED, Domain
from shared.data.features.large_arrays import array_digest
from shared.data.images import UnreadableImage, content_digest
from shared.data.labels.answers import NO_CLASS, StrayLabel, class_named
from shared.data.labels.list_formats import Row, read_rows
from shared.errors import UserError
from shared.reports.spreadsheets import as_text, write_csv

REVIEW = "review.csv"
ANSWERS = "answers.csv"
CONTENT = "content"
"""The column that ties a row to its image, whatever the image is called later."""
_NAME_DIGITS = 4


@dataclass(frozen=True)
class GivenLabels:
    rows: list[Row]
    """All that answers.csv holds, also for images that the target lacks today."""
    by_item: dict[str, str]
    """A class or `NO_CLASS` for each of today's items that has a label."""
    absent: list[str]
    """The items, as they were called, whose images the target lacks."""


def fingerprint(target: Domain, row: int) -> str:
    """A digest of an item's file or features, and one of its name, which shows if a person renames the row.

    The letter keeps a spreadsheet from reading it as a number.
    """
    return f"x{_digest(target, row)}{_name_digest(target.items[row])}"


def read_answers(folder: Path, file: Path | None, target: Domain, classes: Sequence[str]) -> GivenLabels:
    """The labels of the run's earlier rounds, overruled by those in `file`. Nothing is written."""
    if file is not None and not file.is_file():
        raise UserError(f"`labels` must be a file with the columns item and label, and {file} is none.")
    names = {str(path): row for row, path in enumerate(target.files or ())}
    names |= {str(form): row for row, item in enumerate(target.items) for form in (as_text(item), item)}
    digest = cache(lambda row: _digest(target, row))
    everywhere = cache(lambda: {digest(row): row for row in range(len(target))})

    def named(entry: Row) -> int | None:
        return names.get(entry["item"], names.get(entry["item"].replace("\\", "/")))

    def bound(entry: Row) -> Row:
        """`entry` with the content that its item has today, unless it names a content itself."""
        if (row := named(entry)) is None or content_of(entry):
            return entry
        return entry | {"item": target.items[row], CONTENT: fingerprint(target, row)}

    stored = _labelled(folder / ANSWERS, names.__contains__, classes) if (folder / ANSWERS).exists() else []
    kept = _by_content(folder / ANSWERS, list(map(bound, stored)))
    if file is not None:
        # A line that an earlier round gave is about the image of that time.
        earlier = {(str(as_text(entry["item"])), entry["label"]): entry for entry in kept.values()}
        new = []
        for entry in _labelled(file, names.__contains__, classes):
            item = entry["item"] if (row := named(entry)) is None else target.items[row]
            if not content_of(entry):
                entry = earlier.get((str(as_text(item)), entry["label"])) or bound(entry)
            if not content_of(entry) and entry not in stored:
                raise UserError(
                    f"{file} labels '{item}', which the target lacks; name items as {REVIEW} does."
                )
            new.append({name: entry.get(name, "") for name in ("item", "label", CONTENT)})
        if not new and not (kept and file.resolve() == (folder / REVIEW).resolve()):
            raise UserError(f"{file} has no labels; write them in a column named label, beside item.")
        kept |= {key: kept.get(key, {}) | entry for key, entry in _by_content(file, new).items()}

    by_item, absent = {}, []
    for content, entry in kept.items():
        row = named(entry)
        if (row := row if row is not None and digest(row) == content else everywhere().get(content)) is None:
            absent.append(entry["item"])
        else:
            by_item[target.items[row]] = entry["label"]
    return GivenLabels(list(kept.values()), by_item, absent)


def take_answers(folder: Path, file: Path | None, target: Domain, classes: Sequence[str]) -> GivenLabels:
    """`read_answers`, and keep them at once: no later failure can lose them."""
    given = processes.on_main(lambda: read_answers(folder, file, target, classes))
    if given.rows:
        table = pd.DataFrame(given.rows).fillna("")
        table = table.reindex(columns=list(dict.fromkeys(["item", "label", CONTENT, *table])), fill_value="")
        processes.on_main(lambda: write_csv(folder / ANSWERS, table))
    return given


def content_of(entry: Row) -> str:
    """The digest of the image that a row is about, or nothing if it has none that belongs to its item."""
    mark = entry.get(CONTENT, "")
    return mark[1:-_NAME_DIGITS] if mark.endswith(_name_digest(entry["item"])) else ""


def _labelled(path: Path, exists: Callable[[str], bool], classes: Sequence[str]) -> list[Row]:
    """The rows that have a label, spelled as `classes` are."""
    rows = []
    for entry in read_rows(path, exists):
        try:
            label = class_named(entry["label"], classes)
        except StrayLabel as error:
            if path.name != ANSWERS or CONTENT in entry or not path.with_name("run.json").exists():
                raise UserError(f"{path}, at {entry['item']}: {error}") from None
            label = NO_CLASS  # what any other label meant in a run of format 2 or 3
        if label != UNLABELLED:
            rows.append(entry | {"label": label})
    return rows


def _by_content(path: Path, entries: list[Row]) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for entry in entries:
        first = found.setdefault(content_of(entry) or entry["item"], entry)
        if first["label"] != entry["label"]:
            copy = "" if first["item"] == entry["item"] else f", as its copy '{entry['item']}',"
            raise UserError(
                f"{path} labels '{first['item']}' as both '{first['label']}' and{copy} '{entry['label']}'."
            )
    return found


def _digest(target: Domain, row: int) -> str:
    if target.files is None:
        return array_digest(target.matrix[row].astype(np.float32))[:16]
    try:
        return content_digest(target.files[row])[:16]
    except UnreadableImage:  # It is left out of the run.
        return ""


def _name_digest(item: str) -> str:
    return cache_key(str(as_text(item)).strip())[:_NAME_DIGITS]
