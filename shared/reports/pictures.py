"""Pictures of results, in grids and in files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from shared.runs.atomic import atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def image_grid(rows: Sequence[Iterable[np.ndarray]], gap: int = 2) -> Image.Image:
    """Equally long rows of uint8 images (H, W, 3), with white gaps between them."""
    cells = np.stack([np.stack(list(row)) for row in rows])
    cells = np.pad(cells, [(0, 0), (0, 0), (0, gap), (0, gap), (0, 0)], constant_values=255)
    joined = np.concatenate(np.concatenate(cells, axis=1), axis=1)
    return Image.fromarray(joined[: len(joined) - gap, : joined.shape[1] - gap])


def save_png(path: Path, picture: Image.Image | Figure) -> None:
    with atomic_path(path) as partial:
        if isinstance(picture, Image.Image):
            picture.save(partial, "png")
        else:
            picture.savefig(partial, dpi=110, bbox_inches="tight")
