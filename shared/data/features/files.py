"""Read an ``.npz`` with ``features`` (N, width) and optional ``labels`` and ``backbone``. No pickles."""

import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np
import torch

from shared.data.domain import UNLABELLED, Domain
from shared.data.features.large_arrays import in_parts, stacked
from shared.data.labels.spellings import tidy
from shared.errors import UserError

MAX_VALUE = 1e12  # Sums of squares then stay within float32.


def read_feature_file(path: Path, classes: Collection[str] = ()) -> Domain:
    """The file's rows; an item is a row's number, counted from 0."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is damaged or not an .npz file; write it with numpy.savez.")
    with np.load(path, allow_pickle=False) as archive:
        if "features" not in archive:
            held = ", ".join(archive.files) or "nothing"
            raise UserError(f"{path} has no array named 'features'; it holds {held}.")
        features = _member(path, archive, "features")
        labels = _member(path, archive, "labels") if "labels" in archive else None
        made_by = _member(path, archive, "backbone").astype(str).ravel() if "backbone" in archive else ()
    _check_features(path, features)
    count = len(features)
    names = [UNLABELLED] * count if labels is None else tidy(_label_names(path, labels, count), classes)
    features = stacked(in_parts(features), features.shape, _kept_type(features))
    items, backbone = [str(row) for row in range(count)], " ".join(made_by) or None
    return Domain(str(path), items, names, features=features, numbers={}, backbone=backbone)


def _member(path: Path, archive: np.lib.npyio.NpzFile, name: str) -> np.ndarray:
    try:
        return np.asarray(archive[name])
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            kind = "str" if name == "labels" else "float"
            raise UserError(
                f"'{name}' in {path} is an object array, which could run code when opened; "
                f"save it as numpy.asarray({name}, dtype={kind})."
            ) from error
        raise UserError(f"Cannot read '{name}' in {path} ({error}).") from error


def _kept_type(features: np.ndarray) -> type:
    return np.float16 if features.dtype == np.float16 else np.float32


@np.errstate(over="ignore")  # What float32 cannot hold turns infinite, and is refused.
def _check_features(path: Path, features: np.ndarray) -> None:
    if features.ndim != 2 or features.size == 0 or features.dtype.kind not in "fiub":
        raise UserError(
            f"'features' in {path} must be real numbers with one row for each item, "
            f"but it is {features.dtype} of shape {features.shape}."
        )
    sizes = (
        torch.from_numpy(np.ascontiguousarray(part, _kept_type(part))).abs() for part in in_parts(features)
    )
    usable = np.concatenate([size.amax(1).double().numpy() <= MAX_VALUE for size in sizes])
    if not usable.all():
        raise UserError(
            f"'features' in {path} has NaN, infinite or huge (over {MAX_VALUE:g}) values, "
            f"first in row {int(usable.argmin())}."
        )


def _label_names(path: Path, labels: np.ndarray, count: int) -> list[str]:
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(
            f"'labels' in {path} has shape {labels.shape}, but there are {count} rows of features; "
            "give one name or number for each."
        )
    labels = labels.reshape(count)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "backslashreplace")
    if labels.dtype.kind != "f":
        return [str(label).strip() for label in labels.tolist()]
    if not (np.isnan(labels) | (np.mod(labels, 1) == 0)).all():
        raise UserError(f"'labels' in {path} has fractions; classes are names or whole numbers.")
    return [UNLABELLED if np.isnan(number) else str(int(number)) for number in labels]
