"""Say in words what to make of a run's scores."""

from collections.abc import Mapping
from typing import Any

from shared.data.labels.answers import NO_CLASS

GOOD_ENOUGH = 90
"""The accuracy, in percent, from which the advice is no longer to label."""
LABELS_PER_CLASS = 3
_LISTED_CLASSES = 12


def advice(accuracy: float, counts: Mapping[str, int], classes: int, can_learn: bool) -> str:
    """One sentence on what to do next."""
    wanted = min(max(10, LABELS_PER_CLASS * classes), counts["target"] - counts["labelled"])
    if counts["unknown"] >= 0.05 * counts["target"]:
        return (
            f"{counts['unknown']:,} items look unlike every class that you trained on: set aside those whose "
            "unknown is above 0.5, or add their classes to the source."
        )
    if accuracy >= GOOD_ENOUGH or not wanted:
        return "Check predictions of low confidence, and those of rare classes, before you rely on them."
    how = "as `labels`" if can_learn else "as `labels`, with the method flow"
    return (
        f"To do better, label the first {wanted:,} items of review.csv with a class or '{NO_CLASS}', and "
        f"give them back {how}."
    )


def headline(results: Mapping[str, Any]) -> str:
    value, low, high = (results["estimated_accuracy"][key] for key in ("value", "low", "high"))
    return f"Estimated accuracy: {value:.0f}% (likely {low:.0f} to {high:.0f}%). {results['advice']}"


def summary(scores: Mapping[str, Any]) -> str:
    """For the terminal: each class if they are uneven, the notes, and a small table of accuracies."""
    lines = [*_by_class(scores), *scores["notes"]]
    if "accuracy" in scores:
        lines += ["", f"{'':<12}{'accuracy':>9}   95% interval, on {scores['scored']:,} items"]
        for name, value in scores["accuracy"].items():
            low, high = scores["accuracy_interval"][name]
            lines.append(f"{name.replace('_', ' '):<12}{value:>8.1f}%   {low:.1f} to {high:.1f}")
        if gain := scores.get("gain"):
            lines += [f"{'gain':<12}{gain['value']:>+8.1f}    {gain['low']:+.1f} to {gain['high']:+.1f}", ""]
    return "\n".join(lines)


def _by_class(scores: Mapping[str, Any]) -> list[str]:
    if not scores.get("uneven"):
        return []
    rarest = sorted(scores["per_class"].items(), key=lambda entry: entry[1]["count"])[:_LISTED_CLASSES]
    width, commonest = max(5, *(len(name) for name, _ in rarest)), scores["commonest"]
    lines = [
        f"Uneven classes: always naming {commonest['class']} would score {commonest['accuracy']:.1f}%.",
        "Recall is the share of a class that is found; precision, of its predictions that are right.",
        f"{'class':<{width}}   items   recall before   after   precision before   after",
    ]
    for name, row in rarest:
        values = [each[method] for each in (row, scores["precision"][name]) for method in scores["accuracy"]]
        cells = ("-" if value is None else f"{value:.1f}%" for value in values)
        lines.append(f"{name:<{width}}{row['count']:>8,}" + "{:>16}{:>8}{:>19}{:>8}".format(*cells))
    more = len(scores["per_class"]) - len(rarest)
    return [*lines, f"and {more:,} commoner classes\n" if more else ""]
