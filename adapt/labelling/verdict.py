"""Choosing, from label-free evidence, between bold pseudo-labels, cautious ones and none."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from adapt.labelling import evidence
from adapt.labelling.frame import Classes
from adapt.labelling.rounds import Guess, Recipe, self_train

# docs/adaptation-method.md explains each threshold.
FEWEST_ROWS = 80
MOST_SHORTFALL = 0.03
LEAST_DRIFT = 0.05
ALIGNED = 0.85
CLUSTERED = 0.72
EVEN = 0.92
LEAST_ALIGNMENT_KEPT = 0.7
MOST_DISAGREEMENT_KEPT = 0.8
LEAST_CLASS_SIGNAL = 1 / 6
MANY_OVERRULED = 0.25
LEAST_CLASSES_KEPT = 0.7
MOST_LUCK = 0.025

BOLD = Recipe(rounds=12, sharpness=10, source_weight=0.25, even_shares=True)


@dataclass
class Verdict:
    """The pseudo-labels to move by, or None to leave the target alone, and why."""

    guess: Guess | None = None
    summary: str = ""
    evidence: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)

    def note(self, sentence: str, **figures: float) -> None:
        self.evidence.append(sentence)
        self.figures |= figures

    def stay(self, reason: str) -> "Verdict":
        self.guess, self.summary = None, f"Nothing was moved, because {reason}."
        return self


def decide(
    source: Tensor, labels: Tensor, target: Tensor, opinion: Tensor, generator: torch.Generator
) -> Verdict:
    """`source` (n, k) has `labels` from 0; `opinion` (m, classes) holds log probabilities for `target`."""
    verdict, classes, predicted = Verdict(), Classes.of(source, labels), opinion.argmax(1)
    distinct = len(target.sum(1).unique())
    if distinct < FEWEST_ROWS:
        verdict.note(
            f"Distinct target items: {distinct}. It takes {FEWEST_ROWS} to tell a shift from chance."
        )
        return verdict.stay("the target is too small")

    drift = evidence.drift(classes, target, predicted)
    verdict.note(
        f"The classes have moved by {drift**0.5:.0%} of their distance from the centre.", drift=drift
    )
    if drift < LEAST_DRIFT:
        return verdict.stay("the target already looks like the source")

    shortfall = evidence.shortfall_on_source(source, labels, generator)
    if shortfall > MOST_SHORTFALL:
        sentence = (
            f"On the source, class means are at least {shortfall:.0%} less accurate than the nearest item."
        )
        verdict.note(sentence, shortfall=shortfall)
        return verdict.stay("the source's classes are not compact enough to be recognised in another domain")

    bold = self_train(classes, target, BOLD)
    verdict.note("Bold labels were tried first: they follow the target's clusters, not the classifier.")
    holds, clustered = _weigh(bold.labels, predicted, classes, target, verdict)
    if holds:
        verdict.guess = bold
        verdict.summary = "The target was moved boldly: it forms one clear cluster for each source class."
        return verdict

    return _decide_cautiously(classes, target, opinion, clustered, verdict)


def _decide_cautiously(
    classes: Classes, target: Tensor, opinion: Tensor, clustered: bool, verdict: Verdict
) -> Verdict:
    predicted, count = opinion.argmax(1), len(classes.means)
    signal = evidence.class_signal(classes, target)
    sentence = (
        f"Of its variation, the target has {signal:.2f} times the source's share along class directions."
    )
    verdict.note(sentence, class_signal=signal)
    if signal < LEAST_CLASS_SIGNAL:
        return verdict.stay(
            "the target varies mostly in ways that say nothing of the class, such as background"
        )

    verdict.guess = self_train(classes, target, _cautious(opinion, clustered), opinion)
    overruled = (verdict.guess.labels != predicted).float().mean().item()
    before, after = (count * evidence.evenness(labels, count) for labels in (predicted, verdict.guess.labels))
    verdict.note(
        f"Cautious labels overrule {overruled:.0%} of the predictions, and in effect use {after:.1f} classes "
        f"where the classifier uses {before:.1f}.",
        overruled=overruled,
        classes_in_use=after,
    )
    if overruled > MANY_OVERRULED and after < LEAST_CLASSES_KEPT * before:
        return verdict.stay("the labels collapse into a few classes, which may not be the right ones")

    luck = (overruled / len(target)) ** 0.5
    if luck > MOST_LUCK and not clustered:
        verdict.note(f"Luck alone could swing the accuracy by {100 * luck:.1f} points.", luck=luck)
        return verdict.stay("the target is too small to support labels that do not form clusters")

    verdict.summary = (
        "The target was moved cautiously, with estimated class shares and the classifier's vote."
    )
    return verdict


def _weigh(
    bold: Tensor, predicted: Tensor, classes: Classes, target: Tensor, verdict: Verdict
) -> tuple[bool, bool]:
    """Whether the `bold` labels are needed and bear out their assumptions, and whether they form clusters."""
    count = len(classes.means)
    before, after = evidence.neighbour_agreement(target, predicted, bold)
    clustered = (after - 1 / count) / (1 - 1 / count) >= CLUSTERED
    tidier = 1 - after <= MOST_DISAGREEMENT_KEPT * (1 - before)
    verdict.note(
        f"Similar items share a label {before:.0%} of the time, and {after:.0%} under bold labels"
        + _unless(clustered, "the classes do not form clusters")
        + _unless(tidier or not clustered, "too small a gain to overrule the classifier")
        + ".",
        agreement=before,
        bold_agreement=after,
    )
    evenness = evidence.evenness(bold, count)
    verdict.note(
        f"Bold labels assume even shares, and in effect use {evenness * count:.1f} of the {count} classes"
        + _unless(evenness >= EVEN, "the shares are uneven")
        + ".",
        bold_evenness=evenness,
    )
    aligned, kept = (evidence.alignment(classes, target, labels) for labels in (predicted, bold))
    faithful = kept >= LEAST_ALIGNMENT_KEPT * aligned
    verdict.note(
        f"The classes' layout correlates {aligned:.2f} with the source's, and {kept:.2f} under bold labels"
        + _unless(aligned < ALIGNED, "the shift is small")
        + _unless(faithful or aligned >= ALIGNED, "their clusters follow something other than the class")
        + ".",
        alignment=aligned,
        bold_alignment=kept,
    )
    return clustered and tidier and evenness >= EVEN and aligned < ALIGNED and faithful, clustered


def _unless(passed: bool, objection: str) -> str:
    return "" if passed else f": {objection}"


def _cautious(opinion: Tensor, clustered: bool) -> Recipe:
    """The more lopsided the classifier's predictions are, the more the estimated shares count."""
    lopsided = max(0.0, 0.75 - evidence.evenness(opinion.argmax(1), opinion.shape[1]))
    return Recipe(
        rounds=8,
        sharpness=15,
        source_weight=0.55,
        even_shares=False,
        classifier_weight=0.5 if clustered else 1.0,
        share_weight=min(0.7, 2 * lopsided),
        neighbours=clustered,
    )
