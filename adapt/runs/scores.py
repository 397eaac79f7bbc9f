"""Score predictions against the labels that came with the target, and say in words what to make of a run."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from shared.data.domain import UNLABELLED, Domain

GOOD_ENOUGH = 90
"""The estimated accuracy, in percent, from which the advice is no longer to label."""
LABELS_PER_CLASS = 3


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
    scores["scored"] = len(labels)
    scores["accuracy"] = (100 * correct.mean()).round(2).to_dict()
    scores["accuracy_interval"] = {name: _wilson(column) for name, column in correct.items()}
    scores["gain"] = _paired_gain(correct.iloc[:, 0], correct.iloc[:, -1])
    scores["per_class"] = by_class.to_dict("index")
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


def advice(estimate: Mapping[str, float], counts: Mapping[str, int], classes: int, can_learn: bool) -> str:
    """One sentence on what to do next."""
    unknown, wanted = (
        counts["unknown"],
        min(LABELS_PER_CLASS * classes, counts["target"] - counts["labelled"]),
    )
    if unknown >= 0.05 * counts["target"]:
        return (
            f"{unknown:,} items seem to be of no source class: set aside those whose unknown is above 0.5, "
            "or add their classes to the source."
        )
    if estimate["value"] >= GOOD_ENOUGH or not wanted:
        return "Few predictions should be wrong; check those of low confidence before you rely on them."
    how = "as `labels`" if can_learn else "as `labels`, with the method flow"
    return f"To do better, label the first {wanted:,} items of review.csv and give them back {how}."


def headline(results: Mapping[str, Any]) -> str:
    value, low, high = (results["estimated_accuracy"][key] for key in ("value", "low", "high"))
    return f"Estimated accuracy: {value:.0f}% (likely {low:.0f} to {high:.0f}%). {results['advice']}"


def summary(scores: Mapping[str, Any]) -> str:
    """The notes and a small table of accuracies, for the terminal."""
    lines = list(scores["notes"])
    if "accuracy" in scores:
        lines += ["", f"{'':<12}{'accuracy':>9}   95% interval, on {scores['scored']:,} items"]
        for name, value in scores["accuracy"].items():
            low, high = scores["accuracy_interval"][name]
            lines.append(f"{name.replace('_', ' '):<12}{value:>8.1f}%   {low:.1f} to {high:.1f}")
        if gain := scores.get("gain"):
            lines += [f"{'gain':<12}{gain['value']:>+8.1f}    {gain['low']:+.1f} to {gain['high']:+.1f}", ""]
    return "\n".join(lines)


def _wilson(correct: pd.Series) -> list[float]:
    interval = binomtest(int(correct.sum()), len(correct)).proportion_ci(method="wilson")
    return [round(100 * float(bound), 2) for bound in interval]


def _paired_gain(before: pd.Series, after: pd.Series) -> dict[str, float]:
    """In points, with Agresti and Min's 95% interval for paired proportions."""
    won, lost, count = int((after & ~before).sum()), int((before & ~after).sum()), len(before) + 2
    centre, error = (won - lost) / count, (won + lost + 1 - (won - lost) ** 2 / count) ** 0.5 / count
    gain = {"value": (won - lost) / len(before), "low": centre - 1.96 * error, "high": centre + 1.96 * error}
    return {name: round(100 * min(1, max(-1, share)), 2) for name, share in gain.items()}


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
