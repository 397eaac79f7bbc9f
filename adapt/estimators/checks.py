"""Checks of what `fit` is given, beyond the shape of its matrices."""

from typing import Any

import numpy as np
import pandas as pd

from adapt.features.matrices import read
from adapt.labelling.graph import IGNORE_INDEX, OTHER
from shared.data.labels.answers import NO_CLASS, StrayLabel
from shared.errors import UserError


def source_labels(values: Any, rows: int) -> np.ndarray:
    labels = np.asarray(values)
    if labels.shape != (rows,):
        raise UserError(f"The source has {rows:,} rows, but labels of shape {labels.shape}.")
    if any(label is None or label != label for label in set(labels.tolist())):
        raise UserError("Some source rows have no label.")
    if len(np.unique(labels)) < 2:
        raise UserError("The source needs at least two classes.")
    return labels


def given_labels(values: Any, rows: int, classes: np.ndarray) -> np.ndarray:
    """The number of each row's label in `classes`, `OTHER` for `NO_CLASS`, else `IGNORE_INDEX`."""
    if values is None:
        return np.full(rows, IGNORE_INDEX)
    labels = np.asarray(values, dtype=object)
    if labels.shape != (rows,):
        raise UserError(f"The target has {rows:,} rows, but labels of shape {labels.shape}.")
    numbers = dict.fromkeys((None, "", -1, "-1"), IGNORE_INDEX) | {NO_CLASS: OTHER}
    numbers |= {form: number for number, name in enumerate(classes.tolist()) for form in (str(name), name)}
    if stray := [label for label in labels if not pd.isna(label) and label not in numbers]:
        raise StrayLabel.among(stray[0], classes.tolist())
    return np.array([numbers.get(label, IGNORE_INDEX) for label in labels])


def column_names(X: Any) -> np.ndarray | None:
    """Those of a data frame, if all are text."""
    names = list(getattr(X, "columns", ()))
    return np.array(names, dtype=object) if names and all(isinstance(name, str) for name in names) else None


def require_columns(X: Any, expected: np.ndarray | None, name: str) -> None:
    """Refuse a data frame whose columns are not the `expected` ones, in their order."""
    names = column_names(X)
    if names is None or expected is None or np.array_equal(names, expected):
        return
    if odd := sorted(set(names) ^ set(expected)):
        raise UserError(f"The {name} features and the source's differ in their columns, such as {odd[0]!r}.")
    raise UserError(f"The columns of the {name} features are in another order than the source's.")


def require_one_scale(source: np.ndarray, target: np.ndarray) -> None:
    """Refuse a target that plainly skipped the scaler that the source went through, as in a Pipeline."""
    old, new = np.asarray(source[:100_000, :64], float), np.asarray(target[:100_000, :64], float)
    is_centred = np.abs(old.mean(0)).max() < 1e-4 * old.std()
    is_raw = np.median(new.std(0)) > 2 * np.median(old.std(0)) or (new.min() >= 0 and new.size > 200)
    lengths = [read(side, slice(50)).norm(dim=1) for side in (source, target)]
    if (is_centred and is_raw) or (np.allclose(lengths[0], 1, atol=1e-3) and lengths[1].median() > 2):
        raise UserError(
            "The source's features were scaled, and the target's were not. In a Pipeline, call "
            'sklearn.set_config(enable_metadata_routing=True) and give it transform_input=["X_target"].'
        )
