"""What a fit learns from: both domains as given, and samples of them in shared principal components."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.features.classifier import SourceClassifier, linearised
from adapt.features.matrices import read, sample, sample_by_class, some_of_both
from adapt.features.projection import (
    Projection,
    is_rectified,
    lengths_matter,
    principal_components,
)
from adapt.labelling.copies import FEW_DIMENSIONS, copy_groups
from adapt.labelling.graph import IGNORE_INDEX
from adapt.labelling.whitening import TINY, ClassStatistics, unit_trace
from shared import seeds

COMPONENTS = 384
ROWS_FOR_COMPONENTS = 3_000
MOST_ROWS = 50_000
"""Of each domain. A transport map carries what these rows teach to all others."""
STAND_INS = 20
BETWEEN = 0.36
"""The share of the variance that the stand-ins for a missing source have between their classes."""


@dataclass(frozen=True)
class Sample:
    """The `rows` of a domain, as `points` (n, k) with their class numbers."""

    rows: np.ndarray
    points: Tensor
    labels: Tensor

    def take(self, kept: Tensor) -> Sample:
        return Sample(self.rows[kept.numpy()], self.points[kept], self.labels[kept])


@dataclass(frozen=True)
class FitData:
    source: np.ndarray
    target: np.ndarray
    names: np.ndarray
    """The classes, by number."""
    components: Projection
    source_sample: Sample
    target_sample: Sample
    """Its labels are those that the user gave, else `IGNORE_INDEX` or `OTHER`."""
    statistics: ClassStatistics
    scores: Projection
    """From features to the logits of a source classifier whose temperature is known."""
    source_free: bool = False
    """If so, the source's rows are stand-ins, made from the classifier's weights."""

    def distinct(self, distance: float) -> FitData:
        """With one target row for each group of near copies, which has the label of any of them."""
        target, within = self.target_sample, self.statistics.within.trace().item()
        groups = torch.from_numpy(copy_groups(target.points, distance, within))
        labels, given = target.labels.clone(), target.labels != IGNORE_INDEX
        labels[groups[given]] = target.labels[given]
        return replace(
            self, target_sample=replace(target, labels=labels).take(groups == torch.arange(len(groups)))
        )


def with_source(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, given: np.ndarray, classifier: Any, seed: int
) -> FitData:
    """`given` numbers the classes in their sorted order."""
    names, numbers = np.unique(labels, return_inverse=True)
    generator = seeds.generator(seed, "sample")
    some = some_of_both(source, target, ROWS_FOR_COMPONENTS, generator)
    rows = sample_by_class(numbers, ROWS_FOR_COMPONENTS, generator)
    unit = not lengths_matter(read(source, rows), torch.from_numpy(numbers[rows]))
    components = _components(some, seed, unit)
    rows = sample_by_class(numbers, MOST_ROWS, generator)
    known = Sample(rows, components.of(source, rows), torch.from_numpy(numbers[rows]))
    if not isinstance(classifier, SourceClassifier) or len(classifier.classes_) != len(names):
        classifier = SourceClassifier().fit(source, labels)
    new = _target_sample(target, given, components, generator)
    statistics = ClassStatistics.of(known.points, known.labels)
    return FitData(source, target, names, components, known, new, statistics, classifier.scores_)


def without_source(target: np.ndarray, given: np.ndarray, classifier: Any, seed: int) -> FitData:
    """The directions of the classifier's weights stand in for the class means, as in SHOT."""
    generator = seeds.generator(seed, "sample")
    some = read(target, sample(len(target), 2 * ROWS_FOR_COMPONENTS, generator))
    head = linearised(classifier, some)
    components = _components(some, seed, unit=True)
    new = _target_sample(target, given, components, generator)
    means = BETWEEN**0.5 * F.normalize(head.matrix.T @ components.matrix)
    means, (classes, width) = means - means.mean(0), means.shape
    spread = new.points.T @ new.points
    within = (1 - BETWEEN) * (torch.eye(width) / width + unit_trace(spread)) / 2
    statistics = ClassStatistics(torch.zeros(width), means, within, torch.full((classes,), STAND_INS))

    labels = torch.arange(classes).repeat_interleave(STAND_INS)
    points = means[labels] + 0.3 * torch.randn(len(labels), width, generator=generator) / width**0.5
    stand_ins = Sample(labels.numpy(), points, labels)
    logits = head(some)
    scale = 2 / logits.std(1).mean().clamp_min(TINY)  # a user's classifier can have any temperature
    scores = replace(head, matrix=scale * head.matrix, offset=scale * head.offset)
    source = _prototypes(head, some, logits).numpy()
    names = np.asarray(classifier.classes_)
    return FitData(source, target, names, components, stand_ins, new, statistics, scores, source_free=True)


def _prototypes(head: Projection, some: Tensor, logits: Tensor) -> Tensor:
    """For each class, the features nearest to the target's mean that `head` clearly gives that class."""
    mean = some.mean(0, keepdim=True)
    wanted = logits.amax(1).mean() * torch.eye(logits.shape[1])
    return mean + (wanted - wanted.mean() - head(mean)) @ torch.linalg.pinv(head.matrix, rtol=1e-3)


def _components(some: Tensor, seed: int, unit: bool) -> Projection:
    count = min(COMPONENTS, max(FEW_DIMENSIONS, 2 * some.shape[1] // 3))  # the weakest are noise
    return principal_components(some, count, seed, root=is_rectified(some), unit=unit)


def _target_sample(
    target: np.ndarray, given: np.ndarray, components: Projection, generator: torch.Generator
) -> Sample:
    rows = np.union1d(sample(len(target), MOST_ROWS, generator), np.flatnonzero(given != IGNORE_INDEX))
    return Sample(rows, components.of(target, rows), torch.from_numpy(given[rows]))
