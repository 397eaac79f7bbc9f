"""Self-training: label the target, learn its class means and a metric from the surest rows, repeat."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling.frame import TINY, Classes, Frame, class_sums, rank_in_class, shares_of
from adapt.labelling.graph import Graph

SHRINKAGE = 0.2
PRIOR_ROWS = 3
"""A target class mean starts as this many rows at the source's."""
TARGET_WEIGHT = 5
"""How much more the target's covariance counts than the source's, once it has enough rows."""


@dataclass(frozen=True)
class Recipe:
    rounds: int
    sharpness: float
    """Turns cosines into log odds."""
    source_weight: float
    """The part of a score that comes from the source's class mean; the rest is from the target's."""
    even_shares: bool
    """Assume that all classes are about equally common, instead of estimating their shares."""
    classifier_weight: float = 0.0
    """The weight of the source classifier's log probabilities."""
    share_weight: float = 0.0
    """The weight of the estimated log shares."""
    neighbours: bool = True
    """Let similar rows vote."""


@dataclass(frozen=True)
class Guess:
    """Pseudo-labels, and the space that they were found in. There, only directions matter."""

    probabilities: Tensor
    """(n, classes)"""
    scores: Tensor
    """(n, classes): the log odds before neighbours voted."""
    keys: Tensor
    """(classes, k): a unit vector's products with these are about its log odds."""
    source_map: tuple[Tensor, Tensor]
    target_map: tuple[Tensor, Tensor]
    """The matrix and the offset that take a row into that space."""

    @property
    def labels(self) -> Tensor:
        return self.probabilities.argmax(1)


def self_train(source: Classes, target: Tensor, recipe: Recipe, opinion: Tensor | None = None) -> Guess:
    """Label `target` (n, k). `opinion` (n, classes) holds the source classifier's log probabilities."""
    classes = len(source.means)
    frame = Frame.of(source, target, separately=recipe.even_shares)
    shares = torch.full((classes,), 1 / classes)
    if opinion is not None and not recipe.even_shares:
        shares = shares_of(opinion.argmax(1), classes)
    trusted = labels = torch.zeros(0, dtype=torch.long)
    for done in range(recipe.rounds + 1):
        shift, points = frame.origin_shift(shares), frame.points(shares)
        metric = _metric(frame, points[trusted], labels[trusted])
        points, theirs = points @ metric, frame.means @ metric
        ours, to_ours = _target_means(points, trusted, labels[trusted], theirs)
        points, theirs = F.normalize(points), F.normalize(theirs)
        scores = recipe.sharpness * to_ours.lerp(points @ theirs.T, recipe.source_weight)
        if opinion is not None:
            scores += recipe.classifier_weight * opinion
        scores += recipe.share_weight * (shares + 0.1 / classes).log()
        evening = recipe.even_shares and done < recipe.rounds
        probabilities = _towards_even_shares(scores) if evening else scores.softmax(1)
        if recipe.neighbours:
            if done % 4 == 0:
                graph = Graph.of(points, probabilities.argmax(1))
            probabilities = graph.spread(probabilities)
        confidence, labels = probabilities.max(1)
        trusted = _surest(confidence, labels, (done + 1) / max(1, recipe.rounds))
        if not recipe.even_shares:
            shares = shares_of(labels, classes)
    keys = recipe.sharpness * F.normalize(ours).lerp(theirs, recipe.source_weight)
    for_source, for_target = frame.source_matrix @ metric, frame.target_matrix @ metric
    source_map = for_source, -source.centre @ for_source
    return Guess(
        probabilities, scores, keys, source_map, (for_target, shift @ metric - target.mean(0) @ for_target)
    )


def _metric(frame: Frame, points: Tensor, labels: Tensor) -> Tensor:
    """The matrix that whitens the shrunk within-class covariance of the source and these target rows."""
    classes, width = frame.means.shape
    means = (
        class_sums(points, labels, classes) / torch.bincount(labels, minlength=classes).clamp_min(1)[:, None]
    )
    residuals = points - means[labels]
    within = frame.within + TARGET_WEIGHT * residuals.T @ residuals / (len(frame.target) + width)
    eye = torch.eye(width)
    lower = torch.linalg.cholesky(within / (within.trace() / width).clamp_min(TINY) + SHRINKAGE * eye)
    return torch.linalg.solve_triangular(lower, eye, upper=False).T


def _target_means(points: Tensor, trusted: Tensor, labels: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """The direction of each class in the target, and each row's cosines to them, (n, classes).

    A row is left out of its own class, or it would confirm whatever label it has.
    """
    sums = class_sums(points[trusted], labels, len(prior)) + PRIOR_ROWS * prior
    cosines = F.normalize(points) @ F.normalize(sums).T
    cosines[trusted, labels] = F.cosine_similarity(points[trusted], sums[labels] - points[trusted])
    return sums, cosines


def _towards_even_shares(scores: Tensor, strength: float = 0.3) -> Tensor:
    """Probabilities whose class totals are pulled part of the way to equal (unbalanced Sinkhorn)."""
    bias = torch.zeros(scores.shape[1])
    for _ in range(4):
        bias = strength * (bias - ((scores + bias).softmax(1).mean(0) + 1e-6).log())
    return (scores + bias).softmax(1)


def _surest(confidence: Tensor, labels: Tensor, share: float) -> Tensor:
    """The row numbers of the most confident `share` of each class."""
    return (rank_in_class(labels, -confidence) < share * torch.bincount(labels)[labels]).nonzero()[:, 0]
