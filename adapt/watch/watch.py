"""The watch around a fitted adapter. It judges each image by itself, in plain torch, so that it exports.

An image that is blank, noise, or far from every fitted domain gets a high `unknown`. One from the source's
domain keeps the source classifier's answer, since the adapter has learnt to move the target alone.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from adapt.estimators.base import Adapter
from adapt.labelling.graph import IGNORE_INDEX
from adapt.watch.domains import Region, Router, views_of
from adapt.watch.memory import FEWEST_ROWS
from shared.data.domain import Domain
from shared.data.features.appearance import COARSE_ROUGHNESS, CONTRAST, ROUGHNESS
from shared.data.features.large_arrays import rows_of

TARGET_ROWS, SOURCE_ROWS = 4096, 2048
BLANK, NOISE = 1.5 / 255, 0.6
"""The contrast under which an image is blank, and the roughness over which it is noise, unless such images
are usual in the target."""
SHAPELESS = 0.8
"""The coarse roughness over which an image shows no shape, as in enlarged noise, but also in a forest."""
PRIOR = 1.6
"""How many spreads nearer a shapeless image counts as outside. Without a source, one that the classifier is
very sure of may lie as much further: it is likely from the domain that the classifier was trained on."""
UNLIKE_TARGET = 2.0
"""Without a source: the evidence, in deviations, from which an image keeps the classifier's answer."""


class Verdicts(NamedTuple):
    """One row for each image. `blank`, `noise` and `foreign` exclude each other."""

    predicted: Tensor
    confidence: Tensor
    unknown: Tensor
    unmoved: Tensor
    blank: Tensor
    noise: Tensor
    foreign: Tensor
    residuals: Tensor
    """Standardised, against the memory of the image's domain."""

    @classmethod
    def of(cls, probabilities: Tensor, *others: Tensor) -> Self:
        return cls(probabilities.argmax(1), probabilities.amax(1), *others)


@dataclass(frozen=True)
class Watch:
    pixel_limits: Tensor
    """`BLANK` and `NOISE`, as they are for this target."""
    disputes: Tensor
    """The mean and deviation of `_certainties`, where the adapter overruled the classifier on the target."""
    very_sure: Tensor
    """The classifier's `_height` that a quarter of the target exceeds."""
    target: Region | None = None
    """None if the target was too small to remember."""
    source: Region | None = None
    routers: list[Router] = field(default_factory=list)
    """With a source: for one view, and for two."""

    @classmethod
    def of(cls, adapter: Adapter, source: Domain, target: Domain, textures: Domain | None = None) -> Self:
        """All have their features, in an order that is as good as random. `source` may be empty."""
        x, looks = tensors_of(target, slice(TARGET_ROWS))
        limits, usable = torch.tensor([BLANK, NOISE]), torch.ones(len(x), dtype=torch.bool)
        if looks is not None:
            limits[0] = min(BLANK, looks[:, CONTRAST].median().item() / 4)
            limits[1] = max(NOISE, looks[:, ROUGHNESS].quantile(0.7).item() + 0.25)
            usable = ~torch.logical_or(*_empty(looks, limits))
            usable |= ~usable.any()
        x, looks = x[usable], None if looks is None else looks[usable]
        probabilities = torch.cat([adapter.forward(part)[0] for part in x.split(1024)])
        logits, classes = adapter.classifier_.scores_(x), probabilities.argmax(1)
        certainties, disputed = _certainties(logits, probabilities), logits.argmax(1) != classes
        usual = certainties[disputed] if disputed.sum() >= 5 else certainties
        disputes = torch.stack([usual.mean(0), usual.std(0, correction=0) + 0.1])
        watch = cls(limits, disputes, _height(logits).quantile(0.75))
        if len(x) < FEWEST_ROWS:
            return watch

        old, old_looks = tensors_of(source, slice(SOURCE_ROWS))
        views, old_views = views_of(x, looks), views_of(old, old_looks)
        foreign = None if textures is None else views_of(*tensors_of(textures, slice(None)))
        if len(old) < FEWEST_ROWS:
            return replace(watch, target=Region.of(views, classes, foreign))
        shared = range(1, 1 + min(len(views), len(old_views)))
        return replace(
            watch,
            target=Region.of(views[: shared[-1]], classes, foreign),
            source=Region.of(old_views[: shared[-1]], adapter.classifier_.scores_(old).argmax(1), foreign),
            routers=[Router.of(views[:count], old_views[:count]) for count in shared],
        )

    def __call__(self, adapter: Adapter, x: Tensor, appearance: Tensor | None) -> tuple[Tensor, Verdicts]:
        """The probabilities and verdicts of features `x` (B, d) and, for images, their `appearance_of`."""
        probabilities, unknown = adapter.forward(x)
        logits, is_open = adapter.classifier_.scores_(x), adapter.answers_.given(x) == IGNORE_INDEX
        never = torch.zeros_like(is_open)
        blank, noise = (never, never) if appearance is None else _empty(appearance, self.pixel_limits)
        shapeless = never if appearance is None else appearance[:, COARSE_ROUGHNESS] > SHAPELESS
        unmoved, strangeness, residuals = never, torch.zeros_like(unknown), x[:, :0]
        if self.target is not None:
            views = views_of(x, appearance)[: len(self.target.memories)]
            excess, residuals, is_fitted = self.target.compare(views)
            is_new = is_open & ~is_fitted
            if self.source is None:
                unmoved = is_new & self._keeps_its_answer(logits, probabilities, residuals[:, 0])
                excess = excess - PRIOR * ((_height(logits) > self.very_sure) & ~shapeless)
            else:
                odds = self.routers[len(views) - 1](views)
                outside, from_source, _ = self.source.compare(views)
                unmoved = is_new & (odds > 0)
                excess = excess.minimum(outside).where(unmoved, excess)
                residuals = from_source.where(unmoved[:, None], residuals)
                unknown = unknown * ~(is_new & (odds > 2))  # The adapter's is meant for the target.
            strangeness = (5 * (excess + PRIOR * shapeless)).sigmoid() * is_new
        blank, noise = blank & is_open, (noise | (shapeless & ~blank & (strangeness >= 0.5))) & is_open
        unknown = unknown.maximum(strangeness).maximum((blank | noise).float())
        foreign = (strangeness >= 0.5) & ~blank & ~noise
        probabilities = logits.softmax(1).where(unmoved[:, None], probabilities)
        return probabilities, Verdicts.of(probabilities, unknown, unmoved, blank, noise, foreign, residuals)

    def _keeps_its_answer(self, logits: Tensor, probabilities: Tensor, novelty: Tensor) -> Tensor:
        """Without a source, whether the classifier wins a dispute with the adapter.

        It does where the image is unusual for the target, it is unusually sure, and the adapter is not.
        """
        sure, moved_sure = ((_certainties(logits, probabilities) - self.disputes[0]) / self.disputes[1]).T
        is_disputed = logits.argmax(1) != probabilities.argmax(1)
        return is_disputed & (novelty > 0) & (2 * novelty + sure - moved_sure > UNLIKE_TARGET)


def tensors_of(domain: Domain, rows: Any) -> tuple[Tensor, Tensor | None]:
    """The features and the appearance of some `rows`."""
    looks = None if domain.appearance is None else torch.tensor(rows_of(domain.appearance, rows)).float()
    return torch.tensor(np.asarray(rows_of(domain.matrix, rows), np.float32)), looks


def _empty(appearance: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each image is blank, and whether it is noise."""
    blank = appearance[:, CONTRAST] < limits[0]
    return blank, (appearance[:, ROUGHNESS] > limits[1]) & ~blank


def _height(logits: Tensor) -> Tensor:
    return logits.amax(1) - logits.mean(1)


def _certainties(logits: Tensor, probabilities: Tensor) -> Tensor:
    """(B, 2): the classifier's lead over its second class, and the log odds of the adapter's first."""
    first, second = logits.topk(2).values.T
    best = probabilities.amax(1).clamp(1e-4, 1 - 1e-4)
    return torch.stack([first - second, (best / (1 - best)).log()], 1)
