"""Write what a generator makes as picture files and tables. Those of another model are never replaced."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from shared.data.cache import cache_key
from shared.data.features.large_arrays import array_digest
from shared.data.images import Skipped, UnreadableImage, read_image, report_skipped
from shared.errors import UserError
from shared.generate.command.options import Edit
from shared.generate.editing import edit, fitted, reconstruct
from shared.messages import progress
from shared.reports.outputs import Outputs
from shared.reports.pictures import image_grid
from shared.reports.spreadsheets import write_csv
from shared.runs.atomic import atomic_path
from shared.stages.model import FlowModel

_COLUMNS, _IN_GRID = 8, 64


def read_fitted(generator: FlowModel, path: Path) -> np.ndarray:
    return fitted(generator, read_image(path, at_least=2 * max(generator.shape[1:])))


def write_image(generator: FlowModel, image: Image.Image, stem: Path, *settings: object) -> Path:
    return Outputs().write(image, stem, cache_key(generator.digest, *settings))


def write_samples(generator: FlowModel, seeds: Sequence[int], out: Path) -> Path:
    """Write `seed-N.png` for each seed, and a grid of the first 64, whose path is returned."""
    shown: list[np.ndarray] = []
    for first in progress(range(0, len(seeds), generator.batch), "Sampling", unit="batch"):
        part = seeds[first : first + generator.batch]
        images = generator.sample(part)
        for seed, image in zip(part, images, strict=True):
            write_image(generator, Image.fromarray(image), out / "samples" / f"seed-{seed:06}")
        shown.extend(images[: _IN_GRID - len(shown)])
    columns = min(_COLUMNS, len(shown))
    shown += [np.full_like(shown[0], 255)] * (-len(shown) % columns)
    rows = [shown[i : i + columns] for i in range(0, len(shown), columns)]
    return write_image(generator, image_grid(rows), out / "samples")


def write_inversions(generator: FlowModel, files: Sequence[Path], out: Path) -> tuple[pd.DataFrame, Path]:
    """Write each file's noise and reconstruction, and return the table of errors and the grid beside it.

    Outputs are named by content too, so that files of the same name stay apart. A file that cannot be read
    has its reason in the table.
    """
    records: list[dict[str, object]] = []
    shown: list[tuple[np.ndarray, np.ndarray]] = []
    for first in progress(range(0, len(files), generator.batch), "Inverting", unit="batch"):
        images = {}
        for number, path in enumerate(files[first : first + generator.batch], first):
            records.append({"file": str(path), "output": "", "rmse": np.nan, "skipped": ""})
            try:
                images[number] = read_fitted(generator, path)
            except UnreadableImage as error:
                records[number]["skipped"] = error.skipped.reason
        if not images:
            continue
        found = reconstruct(generator, np.stack(list(images.values())))
        for row, (number, image) in enumerate(images.items()):
            stem = out / "inverted" / f"{files[number].stem[:50]}-{array_digest(image)[:8]}"
            written = write_image(generator, Image.fromarray(found.images[row]), stem)
            with atomic_path(written.with_suffix(".npy")) as partial:
                np.save(partial, found.noise[row].numpy())
            records[number] |= {"output": written.relative_to(out).as_posix(), "rmse": found.errors[row]}
            if len(shown) < _COLUMNS:
                shown.append((image, found.images[row]))

    table = pd.DataFrame(records)
    skipped = [Skipped(row["file"], row["skipped"]) for row in table.to_dict("records") if row["skipped"]]
    if not shown:
        raise UserError(f"None of the images can be read ({skipped[0].item}: {skipped[0].reason}).")
    report_skipped(skipped)
    table.insert(3, "psnr", -20 * np.log10(table["rmse"]))
    grid = write_image(generator, image_grid(list(zip(*shown, strict=True))), out / "inverted")
    write_csv(grid.with_suffix(".csv"), table)
    return table, grid


def write_edits(generator: FlowModel, image: np.ndarray, options: Edit) -> Path:
    """Write each edit, and a grid with a row for each variant that starts with `image`."""
    keep, variants, out = options.keep, options.variants, options.out
    edits = edit(generator, image, keep, variants, options.seed)
    for (variant, share), edited in zip(product(variants, keep), np.concatenate(edits), strict=True):
        name = f"{array_digest(image)[:8]}-{variant}-{share}"
        write_image(generator, Image.fromarray(edited), out / "edits" / name, options.seed)
    return write_image(generator, image_grid([[image, *row] for row in edits]), out / "edits")
