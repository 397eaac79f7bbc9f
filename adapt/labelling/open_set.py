"""Whether the target holds classes that the source lacks, and in which rows.

A row's strength is its cosine to the nearest source class mean, averaged over its neighbours. Otsu's
threshold splits off the weak rows. It always splits, so they count as unknown only if they are also a
group of their own, unlike the target's best rows of the classes that they are nearest to.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling.config import LabellingConfig
from adapt.labelling.decision import Decision
from adapt.labelling.evidence import evenness
from adapt.labelling.graph import IGNORE_INDEX, OTHER, neighbour_rows, smooth
from adapt.labelling.whitening import TINY, ClassStatistics, whitener

VERDICT_ERROR = 0.03
"""The chance that the verdict on the whole target is wrong, either way."""


@dataclass(frozen=True)
class Split:
    """What sets the weak rows apart. `LabellingConfig` describes each measure."""

    strength: float
    kinship: float
    ambiguity: float
    mixing: float
    agreement: float
    evenness: float

    def is_open(self, config: LabellingConfig, classes: int, second: bool) -> bool:
        """The `second` cut, within the weak rows, finds a few other classes, and needs more evidence.

        Weak rows could be a source class that has moved far. They are not if the rest already fill the
        source's classes, or if they point to no class in particular.
        """
        apart = self.strength < config.max_weak_strength and self.mixing < config.max_weak_mixing[second]
        if not (apart and self.agreement > config.min_rest_agreement):
            return False
        if self.kinship < config.max_kinship[second] and self.evenness >= config.min_rest_evenness[second]:
            return True
        aimless = self.ambiguity > config.min_ambiguity and self.kinship < config.max_ambiguous_kinship
        return not second and aimless and self.evenness * classes >= config.min_rest_classes


def unknown_probabilities(
    source: ClassStatistics, target: Tensor, given: Tensor, config: LabellingConfig, decision: Decision
) -> Tensor:
    """For each row of `target` (m, k), the probability that it is of no source class."""
    count, classes = len(target), len(source.means)
    if len(target.sum(1).unique()) < max(8, config.min_rows):
        return torch.where(given == IGNORE_INDEX, VERDICT_ERROR / 2, (given == OTHER).float())
    metric = whitener(source.within, 1.0)
    points = F.normalize((target - target.mean(0)) @ metric)
    cosines = points @ F.normalize(source.means @ metric).T
    neighbours = neighbour_rows(points, min(7, max(2, count // (3 * classes))))
    strength = smooth(cosines.amax(1, keepdim=True), neighbours, 5)[:, 0]
    scale = strength.clamp_min(0) ** 0.75  # strong rows spread more than weak ones
    first = otsu(scale)
    for second, cut in ((False, first), (True, otsu(scale[scale <= first]))):
        weak = scale <= cut
        split = _measure(points, cosines, strength, neighbours, weak)
        answers = given[weak & (given != IGNORE_INDEX)]
        is_open = split.is_open(config, classes, second)
        is_open &= second * config.min_rows / 4 <= int(weak.sum()) <= config.max_unknown_share * count
        is_open &= count >= config.few_rows or split.evenness >= config.min_rest_evenness_of_few
        if len(answers) >= 3:
            is_open = (answers == OTHER).float().mean().item() > 0.5
        if is_open:
            share = weak.float().mean().item()
            decision.note(
                f"{share:.0%} of the target seems to be of other classes. Beside the rest, these items are "
                f"{split.strength:.2f} times as near to a source class, and {split.kinship:.2f} times as "
                "near to its best target items.",
                unknown_share=share,
            )
            return _with_answers((1 - VERDICT_ERROR) * _posterior(scale, cut), given, neighbours)
    decision.note("No group of items stands apart as a class that the source lacks.", unknown_share=0.0)
    return _with_answers(VERDICT_ERROR * _posterior(scale, cut), given, neighbours)


def otsu(values: Tensor) -> float:
    """The threshold that leaves the most variance between the `values` on its two sides."""
    ordered = values.double().sort().values
    if len(ordered) < 2:
        return ordered[0].item()
    below, sums = torch.arange(1, len(ordered)), ordered.cumsum(0)[:-1]
    gaps = sums / below - (ordered.sum() - sums) / below.flip(0)
    best = int((below * below.flip(0) * gaps.square()).argmax())
    return ordered[best : best + 2].mean().item()


def _measure(points: Tensor, cosines: Tensor, strength: Tensor, neighbours: Tensor, weak: Tensor) -> Split:
    count, classes = cosines.shape
    top, labels = cosines.topk(2).values, cosines.argmax(1)
    best = cosines.topk(max(3, count // (4 * classes)), dim=0).indices
    kinship = (points * F.normalize(points[best].mean(0))[labels]).sum(1)
    share = weak.float().mean()
    measures: tuple[Tensor | float, ...] = (
        strength[weak].mean() / strength[~weak].mean(),
        kinship[weak].mean() / kinship[~weak].mean(),
        top[weak, 1].mean() / top[weak, 0].mean(),
        (weak[neighbours] != weak[:, None]).float().mean() / (2 * share * (1 - share)),
        (labels[neighbours] == labels[:, None])[~weak].float().mean(),
        evenness(labels[~weak], classes),
    )
    return Split(*map(float, measures))


def _posterior(values: Tensor, cut: float) -> Tensor:
    """Of the lower of two Gaussians with one variance, fitted to the two sides of `cut`."""
    low, high = values[values <= cut], values[values > cut]
    if not len(low) or not len(high):
        return torch.zeros_like(values)
    variance = torch.cat([low - low.mean(), high - high.mean()]).square().mean()
    return ((cut - values) * (high.mean() - low.mean()) / (variance + TINY)).sigmoid()


def _with_answers(unknown: Tensor, given: Tensor, neighbours: Tensor) -> Tensor:
    """Hold the labelled rows to their answers, and spread those corrections to the rows around them."""
    answered = given != IGNORE_INDEX
    if not answered.any():
        return unknown
    answers = F.one_hot((given[answered] == OTHER).long(), 2).float()
    met = torch.zeros(len(given), 2)
    for _ in range(6):
        met[answered] = answers
        met = smooth(met, neighbours, 1)
    met[answered] = answers
    return (met[:, 1] + (1 - met.sum(1)) * unknown).clamp(0, 1)
