"""The user's cache: downloaded datasets, decoded pixels and extracted features."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from shared.errors import UserError
from shared.runs.atomic import writing_in


def cache_folder(*parts: str) -> Path:
    """A folder inside the cache, created on demand. ``STRAIGHTFLOW_CACHE`` moves the cache."""
    root = os.environ.get("STRAIGHTFLOW_CACHE") or user_cache_path("straightflow")
    folder = Path(root, *parts).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot create the cache folder {folder} ({error.strerror}); "
            "set STRAIGHTFLOW_CACHE to a folder that you can write to."
        ) from error
    return folder


def cache_key(*parts: object) -> str:
    """A file name that stands for ``parts``."""
    return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:32]


def dataset_built(name: str, fill: Callable[[Path], object]) -> Path:
    """The cache's dataset ``name``. Unless it is whole, ``fill`` first gets a staging folder to make it in.

    One process builds while the others wait. An interrupted build finds its staging folder as it
    left it. The finished folder records its size in bytes, so that one with lost or cut files is
    staged again.
    """
    folder = cache_folder("datasets") / name
    staging = folder.with_name(f".{folder.name}.partial")
    with FileLock(folder.with_name(f".{folder.name}.lock")), writing_in(folder.parent):
        size_file = folder / ".size"
        if size_file.is_file() and size_file.read_bytes() == _total_size(folder):
            return folder
        if folder.exists():
            folder.rename(staging)
        staging.mkdir(exist_ok=True)
        fill(staging)
        (staging / ".size").write_bytes(_total_size(staging))
        return staging.rename(folder)


def _total_size(folder: Path) -> bytes:
    total = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        ours = (n for n in names if not n.startswith(".") and n not in ("Thumbs.db", "desktop.ini"))
        total += sum(os.path.getsize(os.path.join(parent, name)) for name in ours)
    return str(total).encode()
