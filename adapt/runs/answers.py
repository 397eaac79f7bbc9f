"""The files of the review: the labels that the user gives, and those that a run has been given so far."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from shared.data.domain import UNLABELLED, Domain
from shared.data.labels.list_formats import read_entries
from shared.data.labels.spellings import tidy
from shared.data.names import name_key
from shared.errors import UserError
from shared.reports.spreadsheets import as_text, write_csv

REVIEW = "review.csv"
ANSWERS = "answers.csv"


def _read(path: Path, target: Domain, classes: Collection[str], strict: bool = True) -> dict[str, str]:
    """Labels by item, spelled as `classes` are. Unless `strict`, items that the target lacks are dropped."""
    if not path.is_file():
        raise UserError(f"`labels` must be a file with the columns item and label, and {path} is none.")
    items = {str(file): item for file, item in zip(target.files or (), target.items, strict=False)}
    items |= {str(form): item for item in target.items for form in (as_text(item), item)}
    entries = read_entries(path, items.__contains__)
    keys = Counter(map(name_key, classes))
    spelled = {str(as_text(name)): name for name in classes}
    labels = tidy([spelled.get(label, label) for _, label in entries], classes)
    by_key = {name_key(name): name for name in classes if keys[name_key(name)] == 1}
    answers: dict[str, str] = {}
    for (written, _), label in zip(entries, labels, strict=True):
        item = items.get(written, items.get(written.replace("\\", "/")))
        if label == UNLABELLED or (item is None and not strict):
            continue
        if item is None:
            raise UserError(
                f"{path} labels '{written}', which the target lacks; name items as {REVIEW} does."
            )
        label = label if label in classes else by_key.get(name_key(label), label)
        if answers.setdefault(item, label) != label:
            raise UserError(f"{path} labels '{written}' as both '{answers[item]}' and '{label}'.")
    if strict and not answers:
        raise UserError(f"{path} has no labels; write them in a column named label, beside item.")
    others = set(answers.values()) - set(classes)
    if strict and len(others) > 1 and others == set(answers.values()):
        raise UserError(f"No label in {path}, such as '{min(others)}', is a class, such as '{min(classes)}'.")
    return answers


def read_answers(folder: Path, file: Path | None, target: Domain, classes: list[str]) -> dict[str, str]:
    """Those of the run's earlier rounds, overruled by those in `file`."""
    new = _read(file, target, classes) if file else {}
    earlier, pending = (
        _read(folder / name, target, classes, strict=False) if (folder / name).exists() else {}
        for name in (ANSWERS, REVIEW)
    )
    if pending.keys() - earlier.keys() - new.keys():
        raise UserError(
            f"{folder / REVIEW} has labels that a new fit would overwrite; give it as `labels`, or move it."
        )
    return earlier | new


take_answers = read_answers


def write_answers(folder: Path, answers: dict[str, str]) -> None:
    if answers:
        write_csv(folder / ANSWERS, pd.DataFrame(answers.items(), columns=["item", "label"]))
