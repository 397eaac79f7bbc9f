"""The settings of one training stage."""

import math
from dataclasses import dataclass
from typing import Literal

from shared.choices import Precision


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    """Rows per step, over all processes together."""
    rate: float
    """The learning rate, at its peak."""
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    shape: Literal["constant", "cosine", "one_cycle", "plateau"] = "constant"
    """How the rate moves. `one_cycle` rises from 1/25 of the peak over 30% of the steps, then falls;
    `plateau` stays at the peak for 70% of them, then falls."""
    warmup: int = 0
    clip: float | None = 1.0
    """The largest gradient norm."""
    average: float = 0.999
    """The decay of the weight average. Zero keeps the last weights."""
    micro_batch: int | None = None
    """The most rows in one forward pass. It bounds memory, and changes only batch norm's statistics."""
    precision: Precision = "gpu"
    optimizer: Literal["adamw", "muon"] = "adamw"

    def rate_factor(self, step: int) -> float:
        """The share of the peak rate at `step`, counted from 0."""
        done = step / self.steps
        factor = min(1.0, (step + 1) / (self.warmup + 1))
        if self.shape == "cosine":
            return factor * _fall(done)
        if self.shape == "one_cycle":
            return factor * (1 - 0.96 * _fall(done / 0.3) if done < 0.3 else _fall((done - 0.3) / 0.7))
        if self.shape == "plateau":
            return factor * min(1.0, (1 - done) / 0.3)
        return factor

    def average_decay(self, step: int) -> float:
        """The ramp `min(decay, (1 + n) / (10 + n))`, without which a slow average stays at its start."""
        return min(self.average, (1 + step) / (10 + step))


def _fall(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2
