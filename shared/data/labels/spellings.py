"""What the labels in a list or a feature file mean."""

import re
from collections.abc import Collection, Sequence

from shared.data.domain import UNLABELLED
from shared.data.names import name_key

NO_LABEL = {"-1", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?"}
_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_FLOAT = re.compile(r"-?\d+(\.\d+|(\.\d+)?[eE][+-]\d+)")


def tidy(labels: Sequence[str], names: Collection[str] = ()) -> list[str]:
    """One spelling for each class, and ``UNLABELLED`` for the marks that tools write for none.

    ``names`` are known to be classes as they stand, such as those of the images' folders.
    """
    plain = {label: _whole_number(label) for label in dict.fromkeys(labels)}
    first: dict[str, str] = {}
    meaning = {}
    for label, name in plain.items():
        if name in NO_LABEL | _ERRORS and name not in names:
            meaning[label] = UNLABELLED
        else:
            usual = first.setdefault(name_key(name), name)
            is_own_class = len(name) == 1 or (name in names and usual in names)  # As a and A are.
            meaning[label] = name if is_own_class else usual
    return [meaning[label] for label in labels]


def _whole_number(label: str) -> str:
    """``3.0`` and ``3.000e+00`` as ``3``, and anything else as it is."""
    return str(int(float(label))) if _FLOAT.fullmatch(label) and float(label).is_integer() else label


def are_numbers(labels: Collection[str]) -> bool:
    """Whether there are labels, and all are whole numbers."""
    classes = set(labels) - {UNLABELLED}
    return bool(classes) and all(label.isdecimal() for label in classes)
