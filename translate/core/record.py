"""What training records in run.json for applying and evaluation to read."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from shared.runs.folder import Run
from translate.names import Space


@dataclass(frozen=True)
class Side:
    """One of the two image sets."""

    name: str
    images: int
    content: str = ""
    """A digest of its training images. A packed run has none."""


@dataclass(frozen=True)
class Record:
    """The defaults are what holds for a run that does not have the entry."""

    source: Side
    target: Side
    size: int
    shape: tuple[int, ...]
    """That of one image as the flow sees it."""
    noise: float
    """The deviation of the noise on a start."""
    sample_steps: int
    """The solver's steps, unless a stage is distilled."""
    seed: int
    space: Space = "pixels"
    init: str | None = None
    """A digest of the weights that training went on from."""
    trial: bool = False
    turned: bool = False
    """Whether `source` and `target` are swapped against the direction of training."""
    scenes: bool = False
    """Whether only colour, light and contrast reach the photo. Stored runs on pixels may say so."""

    @classmethod
    def of(cls, run: Run) -> Self:
        stored: dict[str, Any] = {f.name: run.config[f.name] for f in fields(cls) if f.name in run.config}
        stored |= {side: Side(**stored[side]) for side in ("source", "target")}
        return cls(**stored)

    def turned_round(self) -> Self:
        return replace(self, source=self.target, target=self.source, turned=not self.turned)
