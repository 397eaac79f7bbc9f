"""Self-training on nearest class means, as in SHOT (Liang et al. 2020), with a Mahalanobis metric.

Each round labels the target, then learns its class means and the metric from the surest rows of each
class, a growing share of them (selective pseudo-labelling, Wang and Breckon 2020).
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling.config import LabellingConfig
from adapt.labelling.evidence import evenness
from adapt.labelling.graph import Graph
from adapt.labelling.whitening import (
    TINY,
    ClassStatistics,
    WhitenedSpace,
    class_priors,
    class_sums,
    rank_in_class,
)

RAMP_ROWS = 12


@dataclass(frozen=True)
class PseudoLabels:
    """Pseudo-labels, and the space that they were found in. There, only directions matter."""

    probabilities: Tensor
    """(n, classes)"""
    keys: Tensor
    """(classes, k): a unit vector's products with these are about its log odds."""
    source_map: tuple[Tensor, Tensor]
    target_map: tuple[Tensor, Tensor]
    """The matrix and the offset that take a row into that space."""

    def embed(self, target: Tensor) -> Tensor:
        """Rows of the target as unit vectors in that space."""
        return F.normalize(target @ self.target_map[0] + self.target_map[1])


def self_train(
    source: ClassStatistics,
    target: Tensor,
    config: LabellingConfig,
    log_probs: Tensor | None = None,
    clustered: bool = True,
) -> PseudoLabels:
    """Label `target` (n, k) under a uniform class prior, or under one that each round estimates anew.

    The second starts from the source classifier's `log_probs` (n, classes) and keeps them in the score.
    The more lopsided they are, the more the prior counts. Labels propagate if the target is `clustered`.
    """
    classes, uniform = len(source.means), log_probs is None
    rounds, sharpness = config.rounds[not uniform], config.sharpness[not uniform]
    source_weight = config.source_weight[not uniform]
    space = WhitenedSpace.of(source, target, separately=uniform)
    priors = torch.full((classes,), 1 / classes)
    if log_probs is not None:
        priors = class_priors(log_probs.argmax(1), classes)
        lopsided = max(0.0, config.uneven_below - evenness(log_probs.argmax(1), classes))
    labels, trust = torch.zeros(len(target), dtype=torch.long), torch.zeros(len(target))
    for done in range(rounds + 1):
        points = space.target + (shift := space.origin_shift(priors))
        F.normalize(points, out=points)
        metric = _metric(space, points, labels, trust, config)
        points, source_means = points @ metric, space.means @ metric
        target_means, own = _target_means(points, labels, trust, config.prior_rows * source_means)
        points, source_means = F.normalize(points, out=points), F.normalize(source_means)
        keys = sharpness * F.normalize(target_means).lerp(source_means, source_weight)
        own = sharpness * own.lerp(_dots(points, source_means, labels), source_weight)
        scores = (points @ keys.T).scatter_(1, labels[:, None], own[:, None])
        if log_probs is not None:
            scores.add_(log_probs, alpha=config.classifier_weight[not clustered])
            scores += min(config.max_prior_weight, 2 * lopsided) * (priors + 0.1 / classes).log()
        probabilities = (
            _sinkhorn(scores, config.sinkhorn_strength) if uniform and done < rounds else scores.softmax(1)
        )
        if clustered:
            if done % 4 == 0:
                graph = Graph.of(points, probabilities.argmax(1), config)
            probabilities = graph.propagate(probabilities)
        confidence, labels = probabilities.max(1)
        trust = _trust(confidence, labels, (done + 1) / max(1, rounds))
        if not uniform:
            priors = class_priors(labels, classes)
    for_source, for_target = space.source_matrix @ metric, space.target_matrix @ metric
    source_map = for_source, -source.centre @ for_source
    target_map = for_target, shift @ metric - target.mean(0) @ for_target
    return PseudoLabels(probabilities, keys, source_map, target_map)


def _metric(
    space: WhitenedSpace, points: Tensor, labels: Tensor, trust: Tensor, config: LabellingConfig
) -> Tensor:
    """The matrix that whitens the shrunk within-class covariance of the source and the trusted rows."""
    classes, width = space.means.shape
    points, labels, trust = points[trust > 0], labels[trust > 0], trust[trust > 0, None]
    means = class_sums(trust * points, labels, classes) / class_sums(trust, labels, classes)
    residuals = points.sub_(means[labels]).mul_(trust.sqrt())
    within = space.within + config.target_weight * (residuals.T @ residuals) / (len(space.target) + width)
    eye = torch.eye(width)
    lower = torch.linalg.cholesky(within / (within.trace() / width).clamp_min(TINY) + config.shrinkage * eye)
    return torch.linalg.solve_triangular(lower, eye, upper=False).T


def _target_means(points: Tensor, labels: Tensor, weights: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """The direction of each class in the target, and each row's cosine to that of its own, (n,).

    A row is left out of its own class, or it would confirm whatever label it has.
    """
    weighted = weights[:, None] * points
    sums = class_sums(weighted, labels, len(prior)) + prior
    others = weighted.neg_().add_(sums[labels])
    lengths = (points.norm(dim=1) * others.norm(dim=1)).clamp_min(TINY)
    return sums, others.mul_(points).sum(1) / lengths


def _dots(points: Tensor, means: Tensor, labels: Tensor) -> Tensor:
    """Each row's product with the mean of its class."""
    return means[labels].mul_(points).sum(1)


def _sinkhorn(scores: Tensor, strength: float) -> Tensor:
    """Probabilities whose class totals are pulled part of the way to equal (unbalanced Sinkhorn)."""
    bias = torch.zeros(scores.shape[1])
    for _ in range(4):
        bias = strength * (bias - ((scores + bias).softmax(1).mean(0) + 1e-6).log())
    return (scores + bias).softmax(1)


def _trust(confidence: Tensor, labels: Tensor, share: float) -> Tensor:
    """A weight for each row, which falls from 1 to 0 around the most confident `share` of its class.

    With a hard cut, one row more or less can tip a small target into other clusters.
    """
    wanted = share * torch.bincount(labels)[labels]
    return (0.5 + (wanted - rank_in_class(labels, -confidence)) / wanted.clamp_max(RAMP_ROWS)).clamp(0, 1)
