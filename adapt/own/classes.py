"""The names of a model's outputs, from a file of them or from what the model records."""

import ast
import csv
import json
import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from shared.errors import UserError

_KEYS = ("label_names", "class_names", "classes", "names", "id2label", "idx_to_class", "class_to_idx")
_NUMBER_FIRST = re.compile(r"(?P<number>\d+)(\s*[:,;\t|]\s*|[.)]? +)(?P<name>.+)")
_NUMBER_LAST = re.compile(r"(?P<name>.+?)(\s*[:,;\t|]\s*| +)(?P<number>\d+)")
_HEADERS = {"class", "classes", "class_name", "classname", "label", "labels", "name", "names", "category"}


def read_classes(classes: Path | Sequence[str], outputs: int, model: str) -> list[str]:
    """A list, or a file: a name on each line, with or without its number, or a JSON list or mapping."""
    names = _read(Path(classes), outputs) if isinstance(classes, Path | str) else list(map(str, classes))
    if not len(names) == len(set(names)) == outputs:
        twice = next((f", '{name}' twice" for name in names if names.count(name) > 1), "")
        raise UserError(
            f"{model} has {outputs} outputs, and {len(names)} classes are named{twice}; `classes` needs one "
            "name on each line, in the order of the outputs."
        )
    return names


def recorded_classes(notes: Mapping[str, Any], outputs: int) -> list[str] | None:
    """The names that a checkpoint, a configuration or an ONNX file's metadata has for `outputs` classes."""
    for value in (notes.get(key) for key in _KEYS):
        try:
            names = _in_order(ast.literal_eval(value) if isinstance(value, str) else value)
        except ValueError, SyntaxError, TypeError:
            continue
        if len(names) == len(set(names)) == outputs and names[0] != "LABEL_0":  # Hugging Face's default
            return names
    return None


def _read(path: Path, outputs: int) -> list[str]:
    if not path.is_file():
        raise UserError(f"`classes` must be a file with a class on each line, and {path} is none.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".json":
            saved = json.loads(text)
            return (isinstance(saved, dict) and recorded_classes(saved, outputs)) or _in_order(saved)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"{path} must be UTF-8 text with a class on each line, or a JSON list of them."
        ) from error
    lines = [line for line in (line.strip(" \u00a0\x1a") for line in text.splitlines()) if line.strip("\t,;")]
    if len(lines) == 1 or path.suffix.lower() in (".csv", ".tsv"):
        return _from_table(lines, outputs)
    lines = [line.strip('\t,;"') for line in lines]
    if len(lines) == outputs + 1 and _HEADERS.intersection(re.findall(r"\w+", lines[0].lower())):
        lines = lines[1:]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [match for match in map(pattern.fullmatch, lines) if match]
        names = _by_number([match["name"] for match in matches], [match["number"] for match in matches])
        if len(set(names)) == len(lines):  # `grade 1` and `grade 2` stay whole.
            return names
    return lines


def _from_table(lines: list[str], outputs: int) -> list[str]:
    """One row of names, or a column of them. Another column may number them."""
    delimiter = max(",;\t|", key="".join(lines[:1]).count)
    rows = [
        [cell.strip() for cell in row]
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    ]
    if len(rows) <= 1:
        return [cell for row in rows for cell in row if cell]
    header = [cell.lower() for cell in rows.pop(0)] if len(rows) == outputs + 1 else []
    columns = [list(column) for column in zip_longest(*rows, fillvalue="")]
    numbers = next((column for column in columns if _by_number(column, column)), None)
    others = [n for n, column in enumerate(columns) if column is not numbers] or [0]
    names = columns[min(others, key=lambda n: _HEADERS.isdisjoint(header[n : n + 1]))]
    return [
        name for name in (_by_number(names, numbers) if numbers and numbers is not names else names) if name
    ]


def _by_number(names: list[str], numbers: list[str]) -> list[str]:
    """`names` in the order of `numbers`, or none unless those count from 0 or from 1."""
    named = {
        number.removesuffix(".0").lstrip("0") or "0": name
        for number, name in zip(numbers, names, strict=True)
    }
    order = [str(number + ("0" not in named)) for number in range(len(names))]
    return [named[number] for number in order] if set(order) == named.keys() else []


def _in_order(value: Any) -> list[str]:
    """From a list of names, a mapping from numbers to names, or one from names to numbers."""
    if isinstance(value, Mapping) and all(isinstance(number, int) for number in value.values()):
        value = sorted(value, key=value.__getitem__)
    elif isinstance(value, Mapping):
        value = [value[number] for number in sorted(value, key=int)]
    if not isinstance(value, list | tuple | np.ndarray) or not all(np.isscalar(name) for name in value):
        raise TypeError("not a list of names")
    return [str(name).strip() for name in value]
