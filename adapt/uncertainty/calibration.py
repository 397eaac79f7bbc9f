"""Calibrated probabilities without target labels, and the accuracy that they add up to.

Once a row has been moved, the classifier is sure of it whether or not it is right. So the chance that a
prediction is right comes from evidence about the unmoved row, through one logistic model for all data.
`python -m evals.calibration` fits its weights, and tests them on datasets that it leaves out.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.features.fit_data import FitData
from adapt.features.matrices import sample
from adapt.features.projection import Projection
from adapt.labelling.config import Weights
from adapt.labelling.whitening import TINY, class_means, class_sums, unit_trace, whitener
from shared import seeds
from shared.data.features.large_arrays import in_parts

NEIGHBOURS = 10
MEMORY_ROWS = 8192


@dataclass(frozen=True)
class Outcome:
    """What a fit made of the target's sample."""

    predicted: Tensor
    unknown: Tensor
    most_unknown: float
    """A share of unknown rows that is unlikely to be exceeded."""
    right: Tensor
    """For each row whose class was given, whether the fit would have had it right without."""


@dataclass(frozen=True)
class Calibrator:
    """Judges each row by itself, against a memory of the fitted target.

    The nearest remembered row, which is the row itself if it was fitted, is left out of the evidence.
    """

    embedding: Projection
    logits: Projection
    logit_scale: float
    source_means: Tensor
    target_sums: Tensor
    class_agreement: Tensor
    of_target: Tensor
    """The evidence that is the same for all rows."""
    memory: Tensor
    memory_logits: Tensor
    memory_labels: Tensor
    """-1 for rows that are in no class's sum."""
    memory_unknown: Tensor
    far: float
    """A row less like any remembered one than this is judged by its cosine to the source's classes."""
    weak: float
    """That cosine, below which such a row is unknown."""
    weights: Tensor
    spread: float = 0.17
    overlooked: float = 0.0
    """The share of unknown rows that may have gone unnoticed."""

    @classmethod
    def of(cls, data: FitData, numbers: Tensor, classes: int, outcome: Outcome, weights: Weights) -> Self:
        """`numbers` are the classifier's for the classes of `data`."""
        predicted, unknown = outcome.predicted, outcome.unknown
        known = (unknown < 0.5) | (unknown >= 0.5).all()
        points, source, labels = data.target_sample.points, data.statistics, predicted[known]
        count, width = len(labels), points.shape[1]
        balance = F.normalize(1 / (torch.bincount(labels)[labels] + 2), 1, 0)  # or a common class is no sign
        centre = source.centre.lerp(balance @ points[known], count / (count + 10))
        residuals = points[known] - class_means(points[known], labels, classes)[labels]
        within = unit_trace(source.within) + unit_trace(residuals.T @ residuals) * count / (count + width)
        metric = whitener(within, 0.5)
        points = F.normalize((points - centre) @ metric)
        place = F.one_hot(numbers, classes).float()
        means = F.normalize(place.T @ source.means @ metric)

        logits = data.scores.of(data.target, data.target_sample.rows) @ place
        mean = balance @ logits[known] * count / (count + 10)
        kept = (logits.argmax(1) == predicted)[known].float().mean()
        mean_log_odds = _log_odds(logits, F.one_hot(predicted, classes).bool())[known].mean()

        rows = torch.from_numpy(sample(len(points), MEMORY_ROWS, seeds.generator("memory")))
        memory, said = points[rows], predicted[rows]
        found = [_neighbours(part, memory) for part in in_parts(memory)]
        similarity, nearest = (torch.cat(part) for part in zip(*found, strict=True))
        votes = (_attention(similarity) * (said[nearest[:, 1:]] == said[:, None])).sum(1, keepdim=True)
        present = torch.bincount(said, minlength=classes) > 0
        tried = len(outcome.right)  # The more labels, the more their own accuracy counts.
        say, hits = tried / (tried + 10), math.log((outcome.right.sum() + 1) / ((~outcome.right).sum() + 1))
        scatter = data.target_sample.points.var(0, correction=0).sum() / source.total.trace().clamp_min(TINY)
        of_target: list[Any] = [kept, mean_log_odds, (1.02 - votes.mean()).log(), scatter.log().clamp(0, 1)]
        of_target += [math.log(min(count / classes, 50)), math.log(classes), data.source_free, 1]
        of_target += [say, say * hits, say * mean_log_odds]
        return cls(
            embedding=data.components.then(metric, -centre @ metric),
            logits=data.scores.then(place, -mean),
            logit_scale=(logits - mean).std(1).mean().clamp_min(TINY).item(),
            source_means=means,
            target_sums=class_sums(points[known], labels, classes) + 3 * means,
            class_agreement=class_means(votes, said, classes)[:, 0].where(present, votes.mean()),
            of_target=torch.tensor(list(map(float, of_target))),
            memory=memory.half(),
            memory_logits=(logits - mean)[rows].clamp(-1e4, 1e4).half(),
            memory_labels=said.where(known[rows], -1),
            memory_unknown=unknown[rows],
            far=similarity[:, 1].quantile(0.05).item() if count > 2 * NEIGHBOURS else -1.0,
            weak=(points[known] @ means.T).amax(1).quantile(0.05).item(),
            weights=weights.confidence,
            spread=weights.spread.item() * (1 - say / 2),
            overlooked=max(0.0, outcome.most_unknown - unknown.mean().item()),
        )

    def __call__(self, x: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
        """Class probabilities (B, classes) whose largest is `predicted`, and the probability of unknown."""
        evidence, scores, unknown = self.weigh(x, predicted)
        return distribute((evidence * self.weights).sum(1).sigmoid(), scores, predicted), unknown

    def weigh(self, x: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The evidence (B, len(weights)), scores that rank the other classes, and the unknown probability."""
        points, logits, memory = F.normalize(self.embedding(x)), self.logits(x), self.memory.float()
        numbers = torch.arange(len(self.source_means))
        chosen = predicted[:, None] == numbers
        similarity, nearest = _neighbours(points, memory)
        own = self.memory_labels[nearest[:, 0]]
        without = F.normalize(self.target_sums[own.clamp_min(0)] - memory[nearest[:, 0]])
        to_target = points @ F.normalize(self.target_sums).T
        to_target = to_target.where(own[:, None] != numbers, (points * without).sum(1, keepdim=True))
        to_source = points @ self.source_means.T
        around = (_attention(similarity)[..., None] * self.memory_logits[nearest[:, 1:]].float()).sum(1)
        of_row = [
            _margin(to_target, chosen),  # of its cosine to the class's mean in the target
            (to_source * chosen).sum(1),
            _log_odds(logits, chosen),  # the classifier's, less the target's mean
            _margin(around, chosen) / self.logit_scale,  # the same for its neighbours
            self.class_agreement[predicted],  # neighbours that share the prediction, over the class
        ]
        evidence = torch.cat([torch.stack(of_row, dim=1), self.of_target.expand(x.shape[0], -1)], dim=1)

        alone = (30 * (self.weak - to_source.amax(1, keepdim=True))).sigmoid()
        attention = (50 * F.pad(similarity, (0, 1), value=self.far)).softmax(1)
        unknown = (attention * torch.cat([self.memory_unknown[nearest], alone], dim=1)).sum(1)
        return evidence, 10 * to_target + logits, unknown


def estimate_accuracy(right: Tensor, spread: float, overlooked: float = 0.0) -> dict[str, float]:
    """In percent, from each prediction's chance of being `right`.

    The range adds sampling to `spread`, and ends at whole numbers of rows.
    """
    value, count = right.mean().item() if len(right) else 1.0, max(1, len(right))
    angle, margin = math.asin(value**0.5), math.hypot(spread, 0.82 / count**0.5)
    low, high = math.sin(max(0, angle - margin)) ** 2, math.sin(min(math.pi / 2, angle + margin)) ** 2
    low, high = math.floor(count * low * (1 - overlooked)) / count, math.ceil(count * high) / count
    return {"value": round(100 * value, 1), "low": round(100 * low, 1), "high": round(100 * high, 1)}


def _neighbours(points: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """The cosines and rows of the nearest remembered rows: two or more, and the nearest first."""
    repeated = torch.arange(max(2, len(memory))) % len(memory)
    similarity, rows = (points @ memory[repeated].T).topk(min(NEIGHBOURS + 1, len(repeated)))
    return similarity, repeated[rows]


def _attention(similarity: Tensor) -> Tensor:
    return (10 * similarity[:, 1:]).softmax(1)


def _margin(scores: Tensor, chosen: Tensor) -> Tensor:
    return (scores * chosen).sum(1) - scores.masked_fill(chosen, -1e9).amax(1)


def _log_odds(logits: Tensor, chosen: Tensor) -> Tensor:
    others = logits.masked_fill(chosen, -1e9)
    top = others.amax(1, keepdim=True)
    return ((logits * chosen).sum(1) - top[:, 0] - (others - top).exp().sum(1).log()).clamp(-6, 8)


def distribute(confidence: Tensor, scores: Tensor, predicted: Tensor) -> Tensor:
    """Give `predicted` its `confidence`, and share the rest by `scores`, evenly enough to stay below it."""
    classes = scores.shape[1]
    chosen = predicted[:, None] == torch.arange(classes)
    confidence = confidence.clamp(1.01 / classes, 1 - 1e-4)[:, None]
    shares, even = scores.clamp_min(-1e4).masked_fill(chosen, -1e9).softmax(1), 1 / (classes - 1)
    room = 0.995 * confidence / (1 - confidence) - even
    kept = (room / (shares.amax(1, keepdim=True) - even).clamp_min(1e-6)).clamp_max(1)
    return torch.where(chosen, confidence, (1 - confidence) * (even + kept * (shares - even)))
