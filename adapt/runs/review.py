"""Write review.csv, the queue of images to label, and keep whatever a person has written in it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd

from adapt.runs.answers import CONTENT, REVIEW, GivenLabels, content_of, fingerprint
from shared.data.domain import Domain
from shared.data.labels.answers import NO_CLASS, StrayLabel, class_named
from shared.data.labels.list_formats import Row, read_rows
from shared.errors import UserError
from shared.reports.spreadsheets import write_csv

_COLUMNS = ["item", "label", "prediction", "confidence", "unknown", "hint", CONTENT]


def write_review(
    folder: Path, queue: pd.DataFrame, target: Domain, given: GivenLabels, classes: Sequence[str]
) -> list[str]:
    """`queue` holds predictions, under their rows in `target`. The result is notes for the user.

    The file is read again at the last moment, since it may have been saved during the fit. Labels that
    the run has not learnt from stay at its top, and the person's own columns stay with their images.
    """
    path, notes = folder / REVIEW, []
    fixed = {"label": "", "hint": f"Write a class or: {NO_CLASS}"}
    new = [{**entry, **fixed, CONTENT: fingerprint(target, row)} for row, entry in queue.iterrows()]
    try:
        old = read_rows(path, lambda _: True) if path.exists() else []
    except UserError:
        aside = next(p for number in count(1) if not (p := folder / f"review-{number}.csv").exists())
        old, notes = [], [f"{REVIEW} could not be read, and was kept as {path.rename(aside).name}."]
    own = [name for name in dict.fromkeys(name for entry in old for name in entry) if name not in _COLUMNS]
    learnt = {(key, entry["label"]) for entry in given.rows for key in (content_of(entry), entry["item"])}
    queued = {key: entry for entry in new for key in (content_of(entry), entry["item"])}
    waiting, noted = [], []
    for entry in old:
        key, written = content_of(entry) or entry["item"], {name: entry.get(name, "") for name in own}
        if entry["label"] and (key, _meaning(entry, classes)) not in learnt:
            waiting.append(entry)
            new = [other for other in new if other is not queued.get(key)]
        elif key in queued:
            queued[key].update(written)
        elif any(written.values()):
            noted.append(entry | {"label": "", "hint": "Kept for your notes"})
    write_csv(path, pd.DataFrame([*waiting, *new, *noted], columns=_COLUMNS + own).fillna(""))
    if waiting:
        notes.append(f"Labels in {REVIEW} that are not yet learnt: {len(waiting):,}. Give it as `labels`.")
    return notes


def _meaning(entry: Row, classes: Sequence[str]) -> str:
    with suppress(StrayLabel):
        return class_named(entry["label"], classes)
    return entry["label"]
