"""The real images of a generation run."""

from dataclasses import dataclass
from pathlib import Path

from shared.data.data_root import require_root_used
from shared.data.datasets.image_sets import ImageSet, open_image_set
from shared.errors import UserError
from shared.runs.folder import Run
from shared.stages.origin import Origin


@dataclass(frozen=True)
class Data:
    name: str
    """A dataset's name, or a folder of images."""
    root: Path | None = None
    """Where a named dataset lies. Without it, the dataset is downloaded."""


def named_data(data: str | None, data_root: Path | None) -> Data | None:
    found = open_image_set(data, data_root).dataset if data and data_root else None
    require_root_used(data_root, [found] if found else [])
    return None if data is None else Data(data, data_root)


def images_of(run: Run, data: Data | None = None) -> ImageSet:
    """`data`, or else the images that `run` was made with."""
    if data is not None:
        return open_image_set(data.name, data.root)
    try:
        origin = Origin.of(run)
        return open_image_set(str(origin.target), origin.root)
    except UserError as error:
        raise UserError(f"{error} Give the images of {run.folder} as `data`.") from error


def square_side(shape: tuple[int, ...]) -> int:
    """The size at which to read real images for a model of `shape`."""
    channels, height, width = shape
    if channels != 3 or height != width:
        raise UserError(f"Image sets are read as square RGB, and this model's images are {tuple(shape)}.")
    return height
