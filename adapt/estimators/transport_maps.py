"""Transport maps. `transport(x, t)` carries each row of `x` (B, d), by itself, to time t."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adapt.features.projection import Projection
from adapt.uncertainty.calibration import distribute
from shared.flow.solvers import solve

Transport = Callable[[Tensor, float], Tensor]

GRID_SIDE = 8
SOLVER_ROWS = 256


@dataclass(frozen=True)
class Identity:
    def __call__(self, x: Tensor, t: float) -> Tensor:
        return x


@dataclass(frozen=True)
class Affine:
    """The straight line to `x @ matrix + offset`. No matrix is the identity."""

    offset: Tensor
    matrix: Tensor | None = None

    def __call__(self, x: Tensor, t: float) -> Tensor:
        return x.lerp((x if self.matrix is None else x @ self.matrix) + self.offset, t)


@dataclass(frozen=True)
class ClassFlow:
    """Embed, integrate the field in `steps` Euler steps, and decode to the source's features.

    On the way, a row is its decoded state plus a fading share of what the embedding left out.
    """

    embedding: Projection
    field: nn.Module
    decoder: Projection
    low: Tensor
    high: Tensor
    """The range of each source feature, outside which a classifier may be undefined."""
    steps: int = 1

    def __call__(self, x: Tensor, t: float) -> Tensor:
        start = on_sphere(self.embedding(x))
        z = start.to(next(self.field.parameters()).device)
        for step in range(math.ceil(t * self.steps)):
            now = step / self.steps
            z = z + min(1 / self.steps, t - now) * self.field(z, torch.full_like(z[:, 0], now))
        moved = self.decoder(z.cpu())
        if t < 1:
            moved = moved + (1 - t) * (x - self.decoder(start))
        return moved.lerp(moved.clamp(self.low, self.high), t) if t else x


@dataclass(frozen=True)
class SubspaceFlow:
    """Integrate within some principal components, and keep the rest of each row."""

    components: Projection
    field: nn.Module
    steps: int

    def __call__(self, x: Tensor, t: float) -> Tensor:
        start, basis = self.components(x), self.components.matrix
        return x + (_euler(self.field, start, self.steps, t) - start) @ (basis / basis.square().sum(0)).T


@dataclass(frozen=True)
class GridFlow:
    """Integrate a convolutional field over each row, laid out as a small picture."""

    scale: float
    field: nn.Module
    steps: int

    def __call__(self, x: Tensor, t: float) -> Tensor:
        end = _euler(self.field, as_grid(x / self.scale), self.steps, t)
        return self.scale * end.flatten(1)[:, : x.shape[1]]


@dataclass(frozen=True)
class Uncalibrated:
    """The probabilities of an adapter from a format-1 file, which has no calibrator and no unknown."""

    transport: Transport
    classifier: Any
    spread = 0.3
    overlooked = 0.0

    def __call__(self, x: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
        moved = self.transport(x, 1.0).numpy()
        probabilities = torch.from_numpy(self.classifier.predict_proba(moved))
        if isinstance(flow := self.transport, ClassFlow):
            start = on_sphere(flow.embedding(x)).to(next(flow.field.parameters()).device)
            field: Any = flow.field
            belief = (field.scores(start, start[:, 0] * 0) / 3).softmax(1).amax(1)
            probabilities = distribute(probabilities.amax(1) * belief.cpu(), probabilities.log(), predicted)
        return probabilities, torch.full((len(x),), torch.nan)


def on_sphere(z: Tensor) -> Tensor:
    """Rows (B, k) scaled to a mean square of one."""
    return F.normalize(z) * z.shape[1] ** 0.5


def as_grid(x: Tensor) -> Tensor:
    """Rows (B, d) as (B, ceil(d / 64), 8, 8), padded with zeros."""
    return F.pad(x, (0, -x.shape[1] % GRID_SIDE**2)).unflatten(1, (-1, GRID_SIDE, GRID_SIDE))


def _euler(field: nn.Module, start: Tensor, steps: int, until: float) -> Tensor:
    if until == 0 or not len(start):
        return start
    device = next(field.parameters()).device
    steps = max(1, round(steps * until))
    parts = start.split(SOLVER_ROWS)
    return torch.cat([solve(field, part.to(device), steps, span=(0, until)).end.cpu() for part in parts])
