"""The gate: from label-free evidence, choose self-training with a uniform prior, an estimated one, or none.

Messages call the first bold and the second cautious.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from adapt.labelling import evidence
from adapt.labelling.config import LabellingConfig
from adapt.labelling.decision import Decision
from adapt.labelling.self_training import PseudoLabels, self_train
from adapt.labelling.whitening import ClassStatistics


@dataclass
class Gate:
    """`log_probs` (m, classes) are the source classifier's for `target` (m, k). `decision` gets why.

    `given` (m,) holds the class of each row that the user has labelled, and a negative number elsewhere.
    """

    source: ClassStatistics
    target: Tensor
    log_probs: Tensor
    given: Tensor
    config: LabellingConfig
    decision: Decision

    def choose(self, rows: tuple[Tensor, Tensor] | None, generator: torch.Generator) -> PseudoLabels | None:
        """The pseudo-labels to move by, or None to stay. `rows` are the source's points and labels."""
        config, note, stay = self.config, self.decision.note, self.decision.stay
        distinct, answered = len(self.target.sum(1).unique()), self.given >= 0
        has_answers = int(answered.sum()) >= max(3, len(self.source.means) / 2)
        if distinct < config.min_rows and not has_answers:
            note(f"Distinct target items: {distinct}. Telling a shift from chance takes {config.min_rows}.")
            return stay("the target is too small")
        if rows and (reason := self._source_veto(*rows, generator)):
            return stay(reason)
        if has_answers:
            right = (self.log_probs.argmax(1) == self.given)[answered].float().mean().item()
            note(f"The classifier is right on {right:.0%} of the given labels.", right_on_given=right)
            if right < config.classifier_trusted_above:
                return self._led_by_answers(right)
            if distinct < config.min_rows:
                return stay("the target is too small")
        if not rows and (reason := self._classifier_veto()):
            return stay(reason)

        uniform = self_train(self.source, self.target, config, given=self.given)
        note("Bold labels were tried first: they follow the target's clusters, not the classifier.")
        holds, clustered = self._check_uniform_prior(uniform.labels)
        if not holds and not rows and distinct < config.source_free_cautious_rows:
            return stay("without a source, the target is too small to estimate its class shares")
        if not holds:
            return self._with_estimated_prior(clustered)
        self.decision.summary = "The target was moved boldly, following its own clusters."
        return uniform

    def _source_veto(self, points: Tensor, labels: Tensor, generator: torch.Generator) -> str | None:
        """A reason to stay that the source's rows give."""
        note = self.decision.note
        shift = evidence.mean_shift(self.source, self.target, self.log_probs.argmax(1))
        note(f"The classes have moved by {shift**0.5:.0%} of their distance from the centre.", drift=shift)
        if shift < self.config.min_mean_shift:
            return "the target already looks like the source"
        lost = evidence.shortfall_on_source(points, labels, self.config.shrinkage, generator)
        if lost > self.config.max_shortfall:
            sentence = f"On the source, class means lose at least {lost:.0%} accuracy to the nearest item."
            note(sentence, shortfall=lost)
            return "the source's classes are not compact enough to be recognised in another domain"
        return None

    def _classifier_veto(self) -> str | None:
        """Without a source, only the classifier's margins can show that nothing is amiss."""
        share = evidence.borderline_share(self.log_probs)
        self.decision.note(f"{share:.1%} of the items lie near a boundary between classes.", borderline=share)
        return "the classifier is sure of nearly every item" if share < self.config.min_borderline else None

    def _led_by_answers(self, classifier_accuracy: float) -> PseudoLabels:
        """Spread the given labels through the target's clusters, if these follow the classes."""
        config, count = self.config, len(self.source.means)
        pseudo = self_train(self.source, self.target, config, given=self.given)
        (agreement,) = evidence.neighbour_agreement(self.target, pseudo.labels)
        mutual = evidence.answer_agreement(self.target, self.given)
        self.decision.note(
            f"A given label matches the nearest other one {mutual:.0%} of the time. Spread from them, labels "
            f"are shared by {agreement:.0%} of similar items.",
            answer_agreement=mutual,
            bold_agreement=agreement,
        )
        lead = mutual - classifier_accuracy
        informative = mutual - 1 / count > max(
            0.05, config.min_answer_agreement * (classifier_accuracy - 1 / count)
        )
        if not (informative and (self._forms_clusters(agreement) or lead > config.answers_margin)):
            self.decision.summary = "The target was moved cautiously, with the given labels as a guide."
            return self_train(self.source, self.target, config, self.log_probs, False, self.given)
        self.decision.summary = "The target was moved by spreading the given labels through its clusters."
        if evidence.evenness(pseudo.labels, count) >= config.uneven_below:
            return pseudo
        weak = (config.source_weight[0],) * 2
        config = replace(config, source_weight=weak, classifier_weight=weak, max_prior_weight=0)
        return self_train(self.source, self.target, config, self.log_probs, True, self.given)

    def _forms_clusters(self, agreement: float) -> bool:
        chance = 1 / len(self.source.means)
        return (agreement - chance) / (1 - chance) >= self.config.min_agreement

    def _with_estimated_prior(self, clustered: bool) -> PseudoLabels | None:
        config, note, stay = self.config, self.decision.note, self.decision.stay
        predicted, count = self.log_probs.argmax(1), len(self.source.means)
        signal = evidence.class_signal(self.source, self.target, config.shrinkage)
        sentence = f"The target has {signal:.2f} times the source's share of variance along class directions."
        note(sentence, class_signal=signal)
        if signal < config.min_class_signal:
            return stay("the target varies mostly in ways that say nothing of the class, such as background")

        pseudo = self_train(self.source, self.target, config, self.log_probs, clustered, self.given)
        overruled = (pseudo.labels != predicted).float().mean().item()
        before, after = (count * evidence.evenness(labels, count) for labels in (predicted, pseudo.labels))
        note(
            f"Cautious labels overrule {overruled:.0%} of the predictions, and in effect use {after:.1f} "
            f"classes where the classifier uses {before:.1f}.",
            overruled=overruled,
            classes_in_use=after,
        )
        if overruled > config.max_overruled and after < config.min_classes_kept * before:
            return stay("the labels collapse into a few classes, which may not be the right ones")

        standard_error = (overruled / len(predicted)) ** 0.5
        if standard_error > config.max_standard_error and not clustered:
            note(f"Luck alone could swing the accuracy by {standard_error:.1%}.", luck=standard_error)
            return stay("the target is too small to support labels that do not form clusters")

        self.decision.summary = "The target was moved cautiously, keeping the classifier's vote."
        return pseudo

    def _check_uniform_prior(self, labels: Tensor) -> tuple[bool, bool]:
        """Whether `labels` are needed and bear out their assumptions, and whether they form clusters."""
        config, note = self.config, self.decision.note
        predicted, count = self.log_probs.argmax(1), len(self.source.means)
        before, after = evidence.neighbour_agreement(self.target, predicted, labels)
        clustered = self._forms_clusters(after)
        tidier = 1 - after <= config.max_disagreement_kept * (1 - before)
        note(
            f"Similar items share a label {before:.0%} of the time, and {after:.0%} under bold labels"
            f"{_unless(clustered, 'the classes do not form clusters')}"
            f"{_unless(tidier or not clustered, 'too small a gain to overrule the classifier')}.",
            agreement=before,
            bold_agreement=after,
        )
        evenness = evidence.evenness(labels, count)
        even = evenness >= config.min_evenness
        note(
            f"Bold labels assume even shares, and in effect use {evenness * count:.1f} of the {count} classes"
            f"{_unless(even, 'the shares are uneven')}.",
            bold_evenness=evenness,
        )
        aligned, kept = (evidence.alignment(self.source, self.target, each) for each in (predicted, labels))
        needed, faithful = aligned < config.max_alignment, kept >= config.min_alignment_kept * aligned
        note(
            f"The classes' layout correlates {aligned:.2f} with the source's, {kept:.2f} under bold labels"
            f"{_unless(needed, 'the shift is small')}"
            f"{_unless(faithful or not needed, 'their clusters follow something other than the class')}.",
            alignment=aligned,
            bold_alignment=kept,
        )
        return clustered and tidier and even and needed and faithful, clustered


def _unless(passed: bool, objection: str) -> str:
    return "" if passed else f": {objection}"
