"""Fit on one awkward target, and score it. Accuracies are in percent."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from adapt.estimators.base import Adapter
from adapt.labelling.config import LabellingConfig
from adapt.runs.scores import h_score
from adapt.runs.wording import LABELS_PER_CLASS
from evals.adaptation.scoring import MethodScorer, accuracy, auroc, calibration_error
from shared.data.labels.answers import NO_CLASS

PREFIXES = (2, 5, 10)


def trial(
    scorer: MethodScorer, method: str, setting: str, seed: int, config: LabellingConfig
) -> dict[str, Any]:
    adapter, inputs = scorer.unfitted(method, setting, seed, config=config)
    labels = np.array(scorer.features.target.labels)
    adapter.fit(*inputs)
    more = _with_labels(adapter, inputs, labels) if setting == "labels" else {}
    scores = _scores(adapter, inputs[-1], labels)
    if setting == "nine-tenths":
        more = _spreads(adapter, inputs, labels, seed)
    return scores | more


def _spreads(adapter: Adapter, inputs: tuple[Any, ...], labels: np.ndarray, seed: int) -> dict[str, float]:
    """The standard deviation of the gain over four random nine tenths of the target, each with its own fit.

    `sampling_spread` is that of the one fit on the whole target, which varies only by the rows scored.
    """

    def gain(rows: np.ndarray) -> float:
        scores = _scores(adapter, inputs[-1][rows], labels[rows])
        return scores["adapted"] - scores["source_only"]

    generators = np.random.default_rng(seed).spawn(4)
    parts = [np.sort(rng.permutation(len(labels))[: round(0.9 * len(labels))]) for rng in generators]
    fixed, refitted = list(map(gain, parts)), []
    for rows in parts:
        adapter.fit(inputs[0], inputs[1], inputs[2][rows])
        refitted.append(gain(rows))
    return {"gain_spread": float(np.std(refitted, ddof=1)), "sampling_spread": float(np.std(fixed, ddof=1))}


def _with_labels(adapter: Adapter, inputs: tuple[Any, ...], labels: np.ndarray) -> dict[str, float]:
    """Answer ever more of the queue, but at most half of the target, and end with three labels a class.

    `worst_label_gain` compares each fit with that without labels, on the rows that it was not given.
    `labels_only` is logistic regression on the last fit's labels.
    """
    features, queue, shared = inputs[-1], adapter.review_order_, np.isin(labels, adapter.classes_)
    without, gains, scores = adapter.predict(features) == labels, [], {}
    last = LABELS_PER_CLASS * len(adapter.classes_)
    for count in [*(count for count in PREFIXES if count != last), last]:
        given = np.isin(np.arange(len(labels)), queue[: min(count, len(labels) // 2)])
        adapter.fit(inputs[0], inputs[1], features, np.where(given, np.where(shared, labels, NO_CLASS), ""))
        rest = shared & ~adapter.was_labelled(features)
        gains.append(accuracy(adapter.predict(features[rest]), labels[rest]) - 100 * without[rest].mean())
        if count == 10:
            scores["h_score_at_ten"] = _scores(adapter, features, labels)["h_score"]
    scores["labels_only"] = np.nan
    if len(set(labels[learnt := given & shared])) > 1:
        model = LogisticRegression(alpha=0.1, max_iter=300).fit(normalize(features[learnt]), labels[learnt])
        scores["labels_only"] = accuracy(model.predict(normalize(features[rest])), labels[rest])
    return scores | {"worst_label_gain": float(min(gains))}


def _scores(adapter: Adapter, features: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """`source_only` and `adapted` are on the classes that the source has; `accuracy` is on all."""
    assert adapter.estimated_accuracy_ is not None
    items, free = len(labels), ~adapter.was_labelled(features)
    features, labels = features[free], labels[free]
    shared, right = np.isin(labels, adapter.classes_), adapter.predict(features) == labels
    flagged, confidence = adapter.predict_unknown(features) >= 0.5, adapter.confidence(features[shared])
    before = adapter.classifier_.predict_proba(features[shared])
    was_right = adapter.classes_[before.argmax(1)] == labels[shared]
    return {
        "items": items,
        "source_only": 100 * float(was_right.mean()),
        "adapted": 100 * float(right[shared].mean()),
        "accuracy": 100 * float(right.mean()),
        **{f"estimated_{name}": bound for name, bound in adapter.estimated_accuracy_.items()},
        "ece": calibration_error(confidence, right[shared]),
        "auroc": auroc(right[shared], confidence),
        "source_auroc": auroc(was_right, before.max(1)),
        "flagged": 100 * float(flagged.mean()),
        "h_score": np.nan if shared.all() else h_score(right, flagged, labels, ~shared),
        "decision": adapter.decision_.summary,
    }
