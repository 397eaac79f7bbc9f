"""Which class a person meant by a label that they typed, perhaps in a spreadsheet that then rewrote it."""

import difflib
import re
from collections.abc import Sequence

from shared.data.domain import UNLABELLED
from shared.data.labels.spellings import NO_LABEL
from shared.data.names import name_key
from shared.errors import UserError

NO_CLASS = "no class"
"""The label of an image that is of none of the classes."""
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTH = re.compile(rf"\b({_MONTHS.replace(' ', '|')})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?")


class StrayLabel(UserError):
    """A label that names no class, or several."""

    @classmethod
    def among(cls, label: object, classes: Sequence[object]) -> StrayLabel:
        names = {name_key(str(name)): name for name in classes}
        (nearest,) = difflib.get_close_matches(name_key(str(label)), names, 1, 0)
        return cls(
            f"The label {label!r} is not a class; the nearest is {names[nearest]!r}. "
            f"For an image of none of the classes, write '{NO_CLASS}'."
        )


def class_named(label: str, classes: Sequence[str]) -> str:
    """One of `classes`, `NO_CLASS`, or `UNLABELLED` for a blank. Anything else raises `StrayLabel`."""
    for exact in (label, label.removeprefix("'")):
        if exact in classes:
            return exact
    for form in (name_key, _number, _date):
        wanted = form(label.removeprefix("'"))
        fits = [name for name in classes if wanted is not None and form(name) == wanted]
        if form is _date and re.fullmatch(r"\d+\W\d+", label):  # as typed: no spreadsheet wrote that
            break
        if len(fits) > 1:
            raise StrayLabel(
                f"The label '{label}' could be {' or '.join(map(repr, fits))}. A spreadsheet rewrites what "
                "looks like a number or a date: format the label column as text, and type it again."
            )
        if fits:
            return fits[0]
    if name_key(label) == name_key(NO_CLASS):
        return NO_CLASS
    if not label or label in NO_LABEL:
        return UNLABELLED
    raise StrayLabel.among(label, classes)


def _number(text: str) -> float | None:
    is_number = re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", text, re.IGNORECASE)
    return float(text.replace(",", ".")) if is_number else None


def _date(text: str) -> list[int] | None:
    """The day and the month in either order, which is all that 1-2, 2-Jan and 2027-01-02 have in common."""
    text = _MONTH.sub(lambda month: f" {_MONTHS.split().index(month[1]) + 1} ", text.lower())
    if not re.fullmatch(r"[\d\s./-]+", text):
        return None
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if len(numbers) == 3:  # with the year in which it was typed
        numbers = numbers[1:] if numbers[0] > 31 else numbers[:2]
    return sorted(numbers) if len(numbers) == 2 else None
