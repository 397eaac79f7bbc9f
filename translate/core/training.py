"""What the pipeline asks of a kind of translator in order to train it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from shared.data.datasets.image_sets import ImageSet
from shared.data.pixels.squares import Pixels
from shared.runs.folder import Run
from shared.runs.networks import load_network
from shared.stages.runner import Stage
from translate.core.recipe import Recipe

CPU = torch.device("cpu")


class Pairing(Protocol):
    """The flow's coupling, and the fixed starts from which reflow makes its pairs."""

    def __call__(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]: ...

    def starts(self, indices: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Job:
    """What a training is given besides its recipe and its images."""

    out: Path
    device: torch.device
    seed: int = 0
    cap: int | None = None
    """The most steps of a trial."""
    earlier: Run | None = None
    """What `out` holds already."""
    init: Run | None = None
    """The run to go on from. It is of the same kind."""
    decoder: str = "auto"


@dataclass(frozen=True)
class Training[R: Recipe](ABC):
    recipe: R
    pixels: Sequence[Pixels]
    """The training images of the source and of the target."""
    job: Job
    rehearsal: bool = False
    """Whether its steps are only timed, before any stage has been trained."""

    @classmethod
    @abstractmethod
    def prepare(cls, recipe: R, sets: Sequence[ImageSet], job: Job) -> Self:
        """Load the images and fit the recipe to them. Whatever cannot work is refused here."""

    @property
    @abstractmethod
    def recorded(self) -> dict[str, Any]:
        """The kind's own entries of the `Record`: at least shape, noise and sample_steps."""

    @property
    @abstractmethod
    def pairing(self) -> Pairing: ...

    @abstractmethod
    def field(self) -> nn.Module:
        """A new velocity field."""

    @abstractmethod
    def plan(self, wanted: Collection[str], finished: Collection[str] = ()) -> list[Stage]:
        """The `wanted` stages and those that they need, in order."""

    @property
    def teachers(self) -> list[Run]:
        """The runs whose weights this one takes over, and whose images it has thereby seen."""
        return [self.job.init] if self.job.init else []

    @property
    def seen(self) -> Sequence[Pixels]:
        """Its own images, as centred squares, by which held-out copies of them are known."""
        return self.pixels

    def keep_in(self, run: Run) -> None:  # noqa: B027
        """Store what `prepare` has found out."""

    def redraw(self, stage: str, network: nn.Module, images: np.ndarray) -> np.ndarray | None:
        """What a stage that learns to draw makes of `images` with no flow, for the gallery."""
        return None

    def rehearsed(self) -> Self:
        """A copy whose steps cost as much, on a few images."""
        few = [replace(p, array=p.array[:4], files=p.files[:4], key=f"{p.key}-4") for p in self.pixels]
        return replace(self, pixels=few, rehearsal=True)

    def trained(self, stage: str, untrained: Callable[[], nn.Module]) -> Any:
        """An earlier stage's network. A rehearsal makes do with an `untrained` one."""
        return untrained() if self.rehearsal else load_network(self.job.out / f"{stage}.safetensors", CPU)
