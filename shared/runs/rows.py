"""Large arrays that are computed a batch at a time, survive interruption and never sit in memory."""

import math
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from shared import processes, seeds
from shared.errors import UserError
from shared.messages import progress
from shared.runs.atomic import atomic_path

_DTYPE = np.dtype("<f2")


def stored_rows(
    path: Path, key: str, count: int, compute: Callable[[Tensor], Tensor], batch: int, title: str = "Pairs"
) -> np.ndarray:
    """A memory map of `compute(indices)` for all indices below `count`, kept as a float16 .npy file.

    Batches are appended in order, so the file's length says how far the work got, and a later call
    goes on from there. Several processes take one batch each in turn; the main one writes. The file is
    named like `path`, with a digest of `key`, which stands for `compute`.
    """
    path = path.with_stem(f"{path.stem}-{seeds.derive(key, count):016x}")
    done = processes.on_main(lambda: _resume(path, count, batch))
    todo = range(done, count, batch)
    for turn in progress(range(0, len(todo), processes.count()), title, unit="batch"):
        mine = todo[turn : turn + processes.count()][processes.rank() :][:1]
        made = [
            compute(torch.arange(first, min(first + batch, count))).half().cpu().numpy() for first in mine
        ]
        parts = [part for parts in processes.gather(made) for part in parts]
        if processes.is_main():
            _append(path, count, np.concatenate(parts))
    processes.gather(None)  # wait for the last write
    return np.load(path, mmap_mode="r")


def _resume(path: Path, count: int, batch: int) -> int:
    """Cut the file back to whole batches, and return the rows that it has."""
    if not path.exists():
        return 0
    with path.open("rb") as file:
        try:
            np.lib.format.read_magic(file)
            row = math.prod(np.lib.format.read_array_header_1_0(file)[0][1:]) * _DTYPE.itemsize
        except ValueError:
            raise UserError(f"{path} is damaged; delete it.") from None
        start = file.tell()
    done = (path.stat().st_size - start) // row
    done = count if done >= count else done // batch * batch
    os.truncate(path, start + done * row)
    return done


def _append(path: Path, count: int, rows: np.ndarray) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        if (size := count * rows[0].size * _DTYPE.itemsize) > shutil.disk_usage(path.parent).free:
            raise UserError(f"{path} would take {size / 1e9:,.1f} GB, more than is free; use fewer pairs.")
        header = {"descr": _DTYPE.str, "fortran_order": False, "shape": (count, *rows.shape[1:])}
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
    with path.open("ab") as file:
        file.write(rows.astype(_DTYPE).tobytes())
        file.flush()
        os.fsync(file.fileno())
