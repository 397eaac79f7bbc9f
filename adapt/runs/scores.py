"""Score predictions against the labels that came with the target."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import chisquare

from adapt.features.matrices import chunks
from adapt.labelling.copies import copy_groups
from shared import seeds
from shared.data.domain import UNLABELLED, Domain

UNEVEN = 3
"""The ratio of the largest class to the smallest from which accuracy alone misleads."""
_ROWS_FOR_COPIES = 20_000


def score(
    target: Domain,
    classes: Collection[str],
    predictions: Mapping[str, pd.Series],
    flagged: pd.Series,
    left_out: Mapping[str, Collection[int]],
) -> dict[str, Any]:
    """Accuracy in percent for each named column of predictions, overall and by class, with notes.

    Rows of a class that the source lacks count as wrong, and should be `flagged`. If no class is shared,
    nothing is scored. `left_out` has, under the reason, rows that must not count.
    """
    unknown = [name for name in target.classes if name not in classes]
    notes = [
        f"Not scored, because {why}: {len(rows):,} items." for why, rows in left_out.items() if len(rows)
    ]
    scores: dict[str, Any] = {"scored": 0, "unknown_classes": unknown, "notes": notes}
    if len(unknown) == len(target.classes):
        notes.append(_why_unscored(target, sorted(classes)))
        return scores
    labels = pd.Series(target.labels)
    if (missing := int((labels == UNLABELLED).sum())) > 0:
        notes.append(f"Not scored, because they have no label: {missing:,} items.")
    labels = labels.drop([row for rows in left_out.values() for row in rows])
    labels = labels[labels != UNLABELLED]
    if labels.empty:
        return scores

    correct = pd.DataFrame({name: column[labels.index] == labels for name, column in predictions.items()})
    by_class = (100 * correct.groupby(labels).mean()).round(2)
    by_class.insert(0, "count", labels.value_counts())
    groups = _copies(target, labels.index.to_numpy())
    scores["scored"] = len(labels)
    scores["accuracy"] = (100 * correct.mean()).round(2).to_dict()
    scores["accuracy_interval"] = {name: _wilson(column, groups) for name, column in correct.items()}
    scores["gain"] = _paired_gain(correct.iloc[:, 0], correct.iloc[:, -1], groups)
    scores["per_class"] = by_class.to_dict("index")
    precision = {name: correct[name].groupby(column).mean() for name, column in predictions.items()}
    table = (100 * pd.DataFrame(precision).reindex(by_class.index)).round(2).astype(object)
    scores["precision"] = table.where(table.notna(), None).to_dict("index")
    sizes = by_class["count"]
    scores["commonest"] = {
        "class": sizes.idxmax(),
        "accuracy": round(100 * int(sizes.max()) / len(labels), 2),
    }
    scores["uneven"] = bool(sizes.max() >= UNEVEN * sizes.min() and chisquare(sizes).pvalue < 0.01)
    is_other = labels.isin(unknown)
    if is_other.any():
        notes.append(
            f"The source lacks these classes of the target, whose items ({is_other.sum():,}) "
            f"count as wrong: {', '.join(unknown)}."
        )
    if is_other.any() and not is_other.all():
        scores["accuracy_on_shared_classes"] = (100 * correct[~is_other].mean()).round(2).to_dict()
        scores["h_score"] = h_score(correct.iloc[:, -1], flagged[labels.index], labels, is_other)
    return scores


def h_score(correct: Any, flagged: Any, labels: Any, is_other: Any) -> float:
    """The harmonic mean of the shared classes' mean accuracy and the recall of the others, in percent."""
    correct, flagged, labels, is_other = map(np.asarray, (correct, flagged, labels, is_other))
    known = pd.Series(correct & ~flagged)[~is_other].groupby(labels[~is_other]).mean().mean()
    found = flagged[is_other].mean()
    return round(float(200 * known * found / max(known + found, 1e-9)), 2)


def _copies(target: Domain, rows: np.ndarray) -> np.ndarray:
    """The group of near copies of each of the first `rows`, found in a random projection of the features."""
    if target.features is None:
        return np.arange(len(rows))
    width = target.features.shape[1]
    axes = torch.randn(width, 128, generator=seeds.generator("copies")) if width > 128 else torch.eye(width)
    return copy_groups(torch.cat([x @ axes for x in chunks(target.features, rows[:_ROWS_FOR_COPIES])]), 0.3)


def _design_effect(values: pd.Series, groups: np.ndarray) -> float:
    """How many rows are worth one independent one, if those in one of `groups` tend to err together."""
    residuals = (first := values.to_numpy(float)[: len(groups)]) - first.mean()
    residuals = residuals if residuals.any() else np.ones(len(groups))
    return max(1.0, float(np.square(np.bincount(groups, residuals)).sum() / np.square(residuals).sum()))


def _wilson(correct: pd.Series, groups: np.ndarray) -> list[float]:
    share, pull = correct.mean(), 1.96**2 * _design_effect(correct, groups) / len(correct)
    margin = (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    return [round(100 * float(share + pull / 2 + side) / (1 + pull), 2) for side in (-margin, margin)]


def _paired_gain(before: pd.Series, after: pd.Series, groups: np.ndarray) -> dict[str, float]:
    """In points, with Agresti and Min's 95% interval for paired proportions."""
    effect = _design_effect(change := after.astype(int) - before, groups)
    won, lost, count = (change > 0).sum() / effect, (change < 0).sum() / effect, len(before) / effect + 2
    centre, error = (won - lost) / count, (won + lost + 1 - (won - lost) ** 2 / count) ** 0.5 / count
    gain = {"value": change.mean(), "low": centre - 1.96 * error, "high": centre + 1.96 * error}
    return {name: round(100 * float(min(1, max(-1, share))), 2) for name, share in gain.items()}


def _why_unscored(target: Domain, classes: list[str]) -> str:
    if target.classes:
        return (
            f"No accuracy is given: classes are matched by name, and the target's ({_some(target.classes)}) "
            f"are not among the source's ({_some(classes)})."
        )
    folders = sorted({item.rpartition("/")[0] for item in target.items} - {""})
    if len(folders) > 1:
        return f"No accuracy is given: no folder of the target ({_some(folders)}) names a source class."
    return "No accuracy is given: the target has no labels."


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
