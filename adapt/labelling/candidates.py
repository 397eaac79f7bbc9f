"""Six ways to label the target without any of its labels, and the weight that the evidence gives each."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling import evidence
from adapt.labelling.config import LabellingConfig, Weights
from adapt.labelling.graph import neighbour_rows, smooth
from adapt.labelling.self_training import PseudoLabels, self_train
from adapt.labelling.whitening import ClassStatistics

CANDIDATES = {
    "classifier": "the classifier as it is",
    "centred": "the classifier, less its leaning towards some classes",
    "uniform": "groups of similar items, assuming equally common classes",
    "propagated": "groups of similar items, guided by the classifier",
    "estimated": "each class's average item, guided by the classifier",
    "recentred": "groups of similar items, guided by the classifier less its leaning",
}
VETOES = {
    "few_rows": "the target has too few distinct items",
    "no_shift": "the target already looks like the source",
    "not_compact": "the source's classes are not compact enough to be recognised in another domain",
    "no_signal": "the target varies mostly in ways that say nothing of the class, such as background",
    "unseen": "the target is unlike any on which the method was tried",
}
_TEMPERATURE = 0.5
_STEADY_ROWS = 2000


@dataclass(frozen=True)
class Candidates:
    probabilities: Tensor
    """(candidates, n, classes)"""
    measures: Tensor
    """(candidates - 1, measures + 1): see `evidence.measures`."""
    vetoes: Tensor
    """(candidates - 1, vetoes - 1): the log odds of each veto that needs no fitted weights."""
    spaces: tuple[PseudoLabels, PseudoLabels]
    """The self-training with a uniform prior, and that with an estimated one."""

    @classmethod
    def of(
        cls,
        source: ClassStatistics,
        rows: tuple[Tensor, Tensor] | None,
        target: Tensor,
        log_probs: Tensor,
        known: Tensor,
        config: LabellingConfig,
        preferred: Tensor | None = None,
    ) -> Self:
        """`rows` are the source's points and labels, if there is a source, and `log_probs` its classifier's.

        Only the `known` rows of `target` (n, k) steer the labels. The others get them too.
        A user's own classifier marks its `preferred` classes (n, classes), which then lead.
        """
        sureness = evidence.sureness(log_probs[known])
        if preferred is not None:
            log_probs = (log_probs.amax(1, keepdim=True) + 1).where(preferred, log_probs)
        points, votes, count = target[known], log_probs[known], int(known.sum())
        if rows is None:  # The class means are only stand-ins, so the classifier counts for more.
            config = replace(config, classifier_weight=(config.classifier_weight[1],) * 2)
        centred = (log_probs - votes.mean(0) * count / (count + 10)).log_softmax(1)
        starts: list[Any] = [(), (votes, True), (votes, False), (centred[known], True)]
        trained = [self_train(source, points, config, *start) for start in starts]
        plain = [(each / _TEMPERATURE).softmax(1) for each in (log_probs, centred)]
        probabilities = torch.stack(plain + [_for_all(each, target, log_probs, known) for each in trained])
        labels = probabilities[:, known].argmax(2)

        shift = evidence.mean_shift(source, points, labels[0]) if rows else math.inf
        lost = evidence.shortfall_on_source(*rows, config.shrinkage) if rows else -math.inf
        signal = evidence.class_signal(source, points, config.shrinkage)
        vetoes = torch.tensor(
            [
                8 * math.log(config.min_rows / count),
                6 * math.log((config.min_mean_shift + 0.01) / (min(shift, 1e3) + 0.01)),
                300 * (max(lost, -1) - config.max_shortfall),
                6 * math.log((config.min_class_signal + 0.02) / (signal + 0.02)),
            ]
        ).repeat(len(CANDIDATES) - 1, 1)
        vetoes[[0, 1, 4], 3] = -30  # Only a prior that is estimated from the raw votes needs that signal.
        measures = evidence.measures(
            source, points, votes, labels, signal, sureness, source_free=rows is None
        )
        return cls(probabilities, measures, vetoes, (trained[0], trained[1]))

    def weigh(self, weights: Weights, caution: float) -> tuple[Tensor, Tensor]:
        """The evidence of a small target is noisy. With more rows, it counts for more against `caution`."""
        certainty = 1 + min(1.5, self.probabilities.shape[1] / _STEADY_ROWS)
        odds = (self.measures.clamp(weights.low, weights.high) * weights.candidates).sum(-1)
        return mixed(certainty * odds - caution, self.measures, self.vetoes, weights)


def mixed(odds: Tensor, measures: Tensor, vetoes: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
    """The candidates' weights, and the strength of each veto, which hands weight to the classifier.

    If the labels fit the source less than any that the weights were fitted on, that is a veto too.
    The tensors may have a batch dimension.
    """
    moves = F.pad(odds, (1, 0)).softmax(-1)[..., 1:]
    below = ((weights.low - measures) / (weights.high - weights.low + 1e-6))[..., evidence.FIT].amax(-1)
    vetoed = torch.cat([vetoes, 50 * below[..., None]], -1).sigmoid()
    allowed = moves * (1 - vetoed).prod(-1)
    return torch.cat([(1 - allowed.sum(-1, keepdim=True)).clamp_min(0), allowed], -1), vetoed.amax(-2)


def _for_all(pseudo: PseudoLabels, target: Tensor, log_probs: Tensor, known: Tensor) -> Tensor:
    """`pseudo`'s probabilities, and those of its class means for the rows that took no part in it."""
    probabilities = torch.empty_like(log_probs)
    probabilities[known] = pseudo.probabilities
    if not known.all():
        others = pseudo.embed(target[~known])
        scores = others @ pseudo.keys.T + log_probs[~known]
        probabilities[~known] = smooth(scores, neighbour_rows(others, 5), 1).softmax(1)
    return probabilities
