"""The names of a model's outputs, from a file of them or from what the model records."""

import ast
import csv
import json
import re
from collections.abc import Mapping, Sequence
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
        except (ValueError, SyntaxError, TypeError):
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
    lines = [line for line in (line.strip(" \t\u00a0,;\x1a") for line in text.splitlines()) if line]
    if len(lines) == outputs + 1 and _HEADERS.intersection(re.findall(r"\w+", lines[0].lower())):
        lines = lines[1:]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        numbered = {int(match["number"]): match["name"] for match in map(pattern.fullmatch, lines) if match}
        is_complete = sorted(numbered) in ([*range(len(lines))], [*range(1, len(lines) + 1)])
        if is_complete and len(set(numbered.values())) == len(lines):  # `grade 1` and `grade 2` stay whole.
            lines = [numbered[number] for number in sorted(numbered)]
            break
    return [next(csv.reader([line]))[0].strip() if line[0] == line[-1] == '"' else line for line in lines]


def _in_order(value: Any) -> list[str]:
    """From a list of names, a mapping from numbers to names, or one from names to numbers."""
    if isinstance(value, Mapping) and all(isinstance(number, int) for number in value.values()):
        value = sorted(value, key=value.__getitem__)
    elif isinstance(value, Mapping):
        value = [value[number] for number in sorted(value, key=int)]
    if not isinstance(value, list | tuple | np.ndarray) or not all(np.isscalar(name) for name in value):
        raise TypeError("not a list of names")
    return [str(name).strip() for name in value]
