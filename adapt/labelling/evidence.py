"""What can be measured without the target's true labels."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling.graph import neighbour_rows
from adapt.labelling.whitening import (
    TINY,
    ClassStatistics,
    WhitenedSpace,
    class_means,
    class_priors,
    rank_in_class,
    whitener,
)
from shared import seeds
from shared.neighbours import nearest

FIT = slice(2)
"""The `measures` of how well a labelling fits the source's classes."""


def measures(
    source: ClassStatistics,
    target: Tensor,
    log_probs: Tensor,
    labels: Tensor,
    signal: float,
    sureness: tuple[float, float],
    source_free: bool,
) -> Tensor:
    """What speaks for each of the candidates' `labels` (6, n) but the first, which are the classifier's."""
    count, classes = log_probs.shape
    space = WhitenedSpace.of(source, target, separately=False)
    logits = log_probs - log_probs.mean(1, keepdim=True)
    leaning, centred = logits.mean(0), logits - logits.mean(0)
    cosines = F.normalize(space.target) @ F.normalize(space.means).T
    nearness = cosines.gather(1, labels.T).mean(0)
    score = centred.gather(1, labels.T).mean(0) / centred.std(1).mean().clamp_min(TINY)
    neighbours = neighbour_rows(target - target.mean(0), 5)
    agreement = (labels[:, neighbours] == labels[..., None]).float().mean((1, 2)).nan_to_num()
    disorder = (1.02 - (agreement - 1 / classes) / (1 - 1 / classes)).log()
    even = torch.tensor([evenness(each, classes) for each in labels])
    changed = labels != labels[0]
    rivals = labels[
        torch.tensor([[0, 0], [3, 4], [3, 4], [1, 2], [1, 2], [3, 4]])
    ]  # those of the other prior
    backed = ((rivals == labels[:, None]).float().mean(1) * changed).sum(1)
    skews = (centred / centred.std(0, correction=0).clamp_min(1e-6)).pow(3).mean(0)
    aligned = torch.stack([alignment(space, each) for each in labels])
    of_candidate = [
        nearness,  # of the rows to the source's mean of their class
        score,  # of their class by the classifier, less its leaning
        score - score[0],
        aligned - aligned[0],
        (backed + 1) / (changed.sum(1) + 2),  # the share of its changes that the rivals make too
        disorder[0] - disorder,  # among neighbours
        -(1.03 - even).log(),
        (even / even[0]).log(),
        (changed.sum(1).sqrt() / count),  # how far luck alone could swing the accuracy
    ]
    of_target = [
        # If a class is favoured because it is common, the other rows are a tail below it.
        (leaning * skews).mean().item() / (centred.square().mean().sqrt().item() + TINY),
        math.log(signal + 0.02),
        math.log(count / classes),
        math.log(classes),
        float(source_free),
        *sureness,
        1.0,
    ]
    return torch.cat(
        [torch.stack(of_candidate, 1)[1:], torch.tensor(of_target).expand(len(labels) - 1, -1)], 1
    )


def sureness(logits: Tensor) -> tuple[float, float]:
    """The logs of the first class's mean lead over the second, and of the share that centring leaves."""
    lead, centred = (TINY - x.topk(2).values.diff().mean().item() for x in (logits, logits - logits.mean(0)))
    return math.log(lead), math.log(centred / lead)


def evenness(labels: Tensor, classes: int) -> float:
    """exp(entropy of the shares) / classes: 1 for equal priors, 1/3 if a third of the classes share all."""
    return math.exp(torch.special.entr(class_priors(labels, classes)).sum()) / classes


def mean_shift(source: ClassStatistics, target: Tensor, labels: Tensor) -> float:
    """The squared distance that the classes have moved, less sampling noise, over that between classes."""
    priors, means, noise = _noisy_means(target - source.centre, labels, len(source.means))
    noise += (priors / source.counts).sum() * source.within.trace()
    moved = priors @ (means - source.means).square().sum(1) - noise
    return (moved.clamp_min(0) / source.means.square().sum(1).mean().clamp_min(TINY)).item()


def alignment(space: WhitenedSpace, labels: Tensor) -> Tensor:
    """The correlation between the layouts of the class means in the two domains, each centred."""
    priors, target_means, noise = _noisy_means(space.target, labels, len(space.means))
    source_means = space.means - priors @ space.means
    spreads = (priors @ target_means.square().sum(1) - noise) * (priors @ source_means.square().sum(1))
    return (priors @ (target_means * source_means).sum(1) / spreads.clamp_min(TINY).sqrt()).clamp(-1, 1)


def class_signal(source: ClassStatistics, target: Tensor, shrinkage: float) -> float:
    """The share of the target's variance that lies along the class directions, over the source's share."""
    metric = whitener(source.within, shrinkage)
    span = torch.linalg.svd(source.means @ metric, full_matrices=False).Vh[: len(source.means) - 1].T

    def share(covariance: Tensor) -> Tensor:
        covariance = metric @ covariance @ metric
        return (span.T @ covariance @ span).trace() / covariance.trace().clamp_min(TINY)

    centred = target - target.mean(0)
    return (share(centred.T @ centred) / share(source.total).clamp_min(TINY)).item()


def shortfall_on_source(points: Tensor, labels: Tensor, shrinkage: float) -> float:
    """How much accuracy class means lose to the nearest row, on source rows whose labels are hidden.

    Two standard errors are taken off, so it is above zero only if the classes are clearly not compact.
    """
    place = rank_in_class(labels, torch.rand(len(labels), generator=seeds.generator("shortfall")))
    wanted = place < max(40, 3000 // (int(labels.max()) + 1))
    known, hidden = wanted & (place % 2 == 0), wanted & (place % 2 == 1)
    if not hidden.any():
        return 0.0
    classes = ClassStatistics.of(points[known], labels[known])
    metric = whitener(classes.within, shrinkage)
    scores = F.normalize((points[hidden] - classes.centre) @ metric) @ F.normalize(classes.means @ metric).T
    closest = nearest(points[known].numpy(), points[hidden].numpy(), 1)[1][:, 0]
    lost = (labels[known][closest] == labels[hidden]).float() - (scores.argmax(1) == labels[hidden]).float()
    return (lost.mean() - 2 * lost.std(correction=0) / math.sqrt(len(lost))).item()


def _noisy_means(points: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Priors, means, and the prior-weighted squared error that sampling adds to the means."""
    sizes = torch.bincount(labels, minlength=classes)
    means = class_means(points, labels, classes)
    present = int((sizes > 0).sum())
    variance = (points - means[labels]).square().sum() / max(1, len(points) - present)
    return sizes / len(points), means, variance * present / len(points)
