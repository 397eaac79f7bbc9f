"""What a batch of later images looks like as a whole, as JSON and in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor

from adapt.estimators.base import Adapter
from adapt.watch.watch import Verdicts, Watch
from shared.data.domain import Domain

DEVIATIONS = 3.4
"""How many standard errors a trait of the batch may be off. Of eight traits, one is by chance in 0.5%."""
FULL_BATCH = 50
"""A larger batch counts as this many images, so that a shift too small to matter is no drift in any."""
_ESTIMATED_ROWS = 2000
_FLAGS = ("blank", "noise", "foreign")
_WORDS = [  # For a low and a high value of each trait.
    (None, "unlike the fitted images"),
    ("darker", "brighter"),
    ("less red", "redder"),
    ("less blue", "bluer"),
    ("less colourful", "more colourful"),
    ("lower in contrast", "higher in contrast"),
    ("more blurred", "grainier"),
    ("plainer", "more mottled"),
]
_LOOKS = {
    "target": "look like the fitted target",
    "source": "look like the source, and are not moved",
    "neither": "have drifted",
    None: "cannot be checked for drift",
}


def batch_report(domain: Domain, verdicts: Verdicts, adapter: Adapter, watch: Watch | None) -> dict[str, Any]:
    """`looks_like` is target, source or neither; None for a run that remembers no target."""
    predicted, count = verdicts.predicted, len(domain)
    flagged = {name: int(getattr(verdicts, name).sum()) for name in _FLAGS}
    looks_like, signs = None, []
    if watch is not None and watch.target is not None:
        from_source = verdicts.unmoved & (watch.source is not None)
        signs = _shifts(watch, verdicts.residuals, predicted, from_source)[:3]
        share = sum(flagged.values()) / count
        if (
            share >= 0.5
            or binom.sf(int(share * min(count, FULL_BATCH)) - 1, min(count, FULL_BATCH), 0.02) < 1e-3
        ):
            signs.append(f"{share:.0%} blank, noise or foreign")
        looks_like = "neither" if signs else "source" if from_source.float().mean() > 0.5 else "target"
    shares = torch.bincount(predicted, minlength=len(adapter.classes_)) / count
    return {
        "name": domain.name,
        "count": count,
        "looks_like": looks_like,
        "signs": signs,
        "estimated_accuracy": _estimate(domain, verdicts, adapter, looks_like == "neither"),
        "unknown_share": round((verdicts.unknown >= 0.5).float().mean().item(), 4),
        "flagged": flagged,
        "class_shares": {
            str(name): round(s, 4) for name, s in zip(adapter.classes_, shares.tolist(), strict=True)
        },
    }


def in_words(report: Mapping[str, Any]) -> str:
    """A few lines for the terminal."""
    signs = f": {', '.join(report['signs'])}" if report["signs"] else ""
    value, low, high = (report["estimated_accuracy"][key] for key in ("value", "low", "high"))
    estimate = f"{value:.0f}% (likely {low:.0f} to {high:.0f}%)"
    if report["looks_like"] == "neither":
        estimate = "not to be trusted after a drift; label some images, or fit a run on these"
    flagged = ", ".join(f"{count:,} {name}" for name, count in report["flagged"].items() if count)
    shares = sorted(report["class_shares"].items(), key=lambda pair: -pair[1])
    classes = ", ".join(f"{name} {share:.0%}" for name, share in shares[:8] if share)
    return (
        f"{report['name']}: {report['count']:,} items {_LOOKS[report['looks_like']]}{signs}.\n"
        f"  Estimated accuracy: {estimate}\n"
        f"  Unknown: {report['unknown_share']:.0%}{f' ({flagged})' if flagged else ''}\n"
        f"  Classes: {classes}{', ...' if any(share for _, share in shares[8:]) else ''}"
    )


def _shifts(watch: Watch, residuals: Tensor, predicted: Tensor, from_source: Tensor) -> list[str]:
    """A two-sample test of each trait against the held-out rows, stratified by domain and predicted class.

    So a batch with other class shares, or with only one class, is no drift.
    """
    total, variance, count = torch.zeros(residuals.shape[1]), torch.zeros(residuals.shape[1]), len(residuals)
    for region, mine in ((watch.target, ~from_source), (watch.source, from_source)):
        for number in predicted[mine].unique():
            assert region is not None
            found, memory = residuals[mine & (predicted == number)], region.memories[residuals.shape[1] > 1]
            known = memory.standardised(memory.residuals[memory.classes == number])
            mean = known.sum(0) / (len(known) + 1)  # One typical row is added, since a class may have none.
            spread = ((known - mean).square().sum(0) + 10) / (len(known) + 10)
            share = len(found) / count
            total += share * (found.mean(0) - mean)
            variance += spread * (share / min(count, FULL_BATCH) + share**2 / (len(known) + 1))
    scores = (total / variance.sqrt()).tolist()
    strongest = sorted(zip(scores, _WORDS, strict=False), key=lambda pair: -abs(pair[0]))
    return [word for score, words in strongest if abs(score) > DEVIATIONS and (word := words[score > 0])]


def _estimate(domain: Domain, verdicts: Verdicts, adapter: Adapter, has_drifted: bool) -> dict[str, float]:
    """The adapter's for the rows that it moved, and the classifier's confidence for the others.

    Flagged rows count as wrong. Neither is calibrated after a drift, so the range then reaches down to zero.
    """
    is_flagged = verdicts.blank | verdicts.noise | verdicts.foreign
    moved, unmoved = ~is_flagged & ~verdicts.unmoved, ~is_flagged & verdicts.unmoved
    sure = verdicts.confidence[unmoved].sum().item()
    margin = 0.1 * unmoved.sum().item() + unmoved.sum().item() ** 0.5 / 2
    right = np.clip([sure, sure - margin, sure + margin], 0, unmoved.sum().item())
    if moved.any():
        estimate = adapter.estimate(
            domain.take(moved.nonzero()[:: 1 + len(domain) // _ESTIMATED_ROWS, 0].tolist()).matrix
        )
        right += moved.sum().item() * np.array([estimate[key] for key in ("value", "low", "high")]) / 100
    value, low, high = (100 * right / len(domain)).round(1).tolist()
    return {"value": value, "low": 0.0 if has_drifted else low, "high": high}
