"""What a `Translator` asks of a kind of translator in order to draw."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from PIL import Image
from torch import Tensor, nn

from shared.errors import UserError
from shared.flow.field import per_sample
from shared.runs.folder import Run
from shared.stages.model import FlowModel
from translate.core.photos import Box, LocalAffine, inside
from translate.core.record import Record


class NoSubject(UserError):
    """A picture shows nothing like what the model translates."""


@dataclass(frozen=True)
class Translation:
    image: np.ndarray
    """uint8 (H, W, 3)."""
    frames: np.ndarray
    """`box` at the model's size, uint8 (T, h, w, 3): the input, any states on the way, and the result."""
    box: Box
    evaluations: int


@dataclass(frozen=True)
class Request:
    """One photo, and the way to translate it."""

    photo: Image.Image
    model: FlowModel
    """With the steps and the solver. A two-way model already points the way that is asked."""
    reverse: bool
    seed: int
    times: Tensor
    """Those of the frames. The last is the strength."""
    box: Box | None
    crop: bool
    every: bool = False
    """Whether to change every subject, and not only the best."""

    def follow(self, start: Tensor, noise: Tensor, reverse: bool = False) -> tuple[Tensor, int]:
        """The path from one noisy `start` at `times`, and the field's evaluations.

        The noise is taken out as a straight path would hold it.
        """
        solution = self.model.follow(start + noise, reverse, keep=True, tolerance=1e-3)
        states = solution.states[:, 0].cpu()
        position = self.times * (len(states) - 1)
        below = position.long().clamp(max=len(states) - 2)
        points = states[below].lerp(states[below + 1], per_sample(position - below, states))
        return points - per_sample(1 - self.times, states) * noise, solution.evaluations

    def composite(self, change: LocalAffine, box: Box, pixels: np.ndarray, evaluations: int) -> Translation:
        """The result of `change`, which was made for `pixels`, the model's view of `box`."""
        frames = np.concatenate([pixels[None], change.on(pixels)])
        if self.crop:
            return Translation(frames[-1], frames, box, evaluations)
        return Translation(change.blend(self.photo, box), inside(frames, box, self.photo), box, evaluations)


@dataclass(frozen=True)
class Drawing(ABC):
    run: Run
    model: FlowModel
    live: Mapping[str, nn.Module] = field(default_factory=dict)
    """By stage, networks that are still in training. They take the place of the stored ones."""

    two_way: ClassVar[bool] = False
    """Whether even a distilled stage has both directions and a path to show."""

    @cached_property
    def record(self) -> Record:
        return Record.of(self.run)

    @property
    def stages(self) -> list[str]:
        """Those whose networks it needs besides the field."""
        return []

    @abstractmethod
    def __call__(self, request: Request) -> Translation: ...
