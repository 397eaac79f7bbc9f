"""Translate image files into a folder without overwriting anything of the user's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from shared.choices import Solver
from shared.data.cache import cache_key
from shared.data.decoding.stored import Stored
from shared.data.images import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    Skipped,
    UnreadableImage,
    content_digest,
    find_images,
    printable,
    read_photo,
    report_skipped,
)
from shared.errors import UserError
from shared.messages import progress
from shared.reports.encoding import made_from
from shared.reports.outputs import Outputs
from shared.reports.pictures import image_grid
from translate.model import EmptyBox, NoSubject, Translator

TRAJECTORIES = "trajectories"
ON_SHEET = 48
_SHEET_COLUMNS, _SHEET_CELL = 6, (256, 256)


@dataclass
class Outcome:
    written: dict[Path, Path] = field(default_factory=dict)
    """Each input's output."""
    skipped: list[Skipped] = field(default_factory=list)
    sheet: Path | None = None


def translate_files(
    translator: Translator,
    inputs: Sequence[Path],
    out: Path,
    steps: int | None = None,
    solver: Solver = "euler",
    *,
    reverse: bool = False,
    trajectory: bool = False,
    sheet: bool = False,
    jpeg: bool = False,
    **options: Any,
) -> Outcome:
    """Write a picture under `out` for each image among `inputs` or below them. `options` go to `translator`.

    `cat.jpg` gives `cat.png`. A file is replaced only if it is an earlier output of the same input, model
    and settings; otherwise the name becomes `cat.jpg.png`, then `cat.jpg-2.png`.
    """
    translator.check(steps, solver, reverse, trajectory)
    names = {path: name for given in inputs for path, name in _named_images(given).items()}
    outcome, outputs, keys = Outcome(), Outputs(names), []
    shown: list[list[np.ndarray]] = []
    way = translator.digest, steps, solver, reverse, sorted(options.items())
    for path, name in progress(names.items(), "Translating", unit="image"):
        try:
            (photo, stored), key = read_photo(path), cache_key(content_digest(path), *way)
            result = translator(photo, steps, solver, reverse=reverse, trajectory=trajectory, **options)
        except UnreadableImage as error:
            outcome.skipped.append(error.skipped)
            continue
        except (NoSubject, EmptyBox) as error:
            outcome.skipped.append(Skipped(printable(path), str(error).rstrip(".")))
            continue
        stored = (
            Stored(result.image) if options.get("crop") else stored.changed(np.asarray(photo), result.image)
        )
        written = outputs.write_stored(stored, out / name.with_suffix(""), key, path.suffix, jpeg)
        outcome.written[path] = written
        if trajectory:
            _write_trajectory(result.frames, out / TRAJECTORIES / written.relative_to(out), key, outputs)
        if sheet and len(shown) < ON_SHEET:
            after = Image.fromarray(result.image)
            before = Image.fromarray(result.frames[0]) if options.get("crop") else photo
            shown.append([np.asarray(ImageOps.pad(i, _SHEET_CELL, color="white")) for i in (before, after)])
            keys.append(key)
    if not outcome.written:
        cause = "".join(f" ({entry.item}: {entry.reason})" for entry in outcome.skipped[:1])
        raise UserError(f"There is no image to translate in {', '.join(map(printable, inputs[:3]))}{cause}.")
    if sheet:
        outcome.sheet = outputs.write(_sheet(shown), out / "before-and-after", cache_key(*keys))
    report_skipped(outcome.skipped)
    return outcome


def _named_images(given: Path) -> dict[Path, Path]:
    """Each image with its name in the output folder. Earlier outputs among a folder's are left out."""
    files = find_images(given, IMAGE_SUFFIXES | VIDEO_SUFFIXES)  # so that videos are named
    if not given.is_dir():
        return {path: Path(path.name) for path in files}
    return {path: path.relative_to(given) for path in [f for f in files if not made_from(f)] or files}


def _sheet(pairs: list[list[np.ndarray]]) -> Image.Image:
    """Rows of inputs, each above the row of its results."""
    columns = min(_SHEET_COLUMNS, len(pairs))
    pairs = pairs + [[np.full_like(pairs[0][0], 255)] * 2] * (-len(pairs) % columns)
    blocks = (zip(*pairs[first : first + columns], strict=True) for first in range(0, len(pairs), columns))
    return image_grid([row for block in blocks for row in block])


def _write_trajectory(frames: np.ndarray, like: Path, key: str, outputs: Outputs) -> None:
    """A strip of up to 11 states, and an animated PNG of all."""
    rows = np.linspace(0, len(frames) - 1, min(11, len(frames))).round().astype(int)
    outputs.write(image_grid([frames[rows]]), like.with_suffix(".strip"), key)
    first, options = animation(frames)
    outputs.write(first, like.with_suffix(".animation"), key, **options)


def animation(frames: np.ndarray) -> tuple[Image.Image, dict[str, Any]]:
    """An image, and the options that save it as an animation of `frames` that rests at both ends."""
    first, *rest = map(Image.fromarray, frames)
    durations = [600, *[2000 // len(rest)] * (len(rest) - 1), 1200]
    return first, {"save_all": True, "append_images": rest, "duration": durations}
