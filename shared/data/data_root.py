"""The one check that a `data_root` was of use."""

from collections.abc import Iterable
from pathlib import Path

from shared.errors import UserError


def require_root_used(data_root: Path | None, read: Iterable[Path]) -> None:
    """Refuse a ``data_root`` that holds none of the datasets or listed images that were ``read``."""
    if data_root and not any(place.absolute().is_relative_to(data_root.absolute()) for place in read):
        raise UserError(
            f"`data_root` is where a named dataset lies or a list's paths start, "
            f"and none is read from {data_root}."
        )
