"""Stop a critic from buying realism with distance from the input.

The limit is measured during the run, because no fixed one suits every pair of domains.
"""

import torch
from torch import Tensor, nn

_MEASURING_STEPS = 200
_RATE = 0.01
_MARGIN = 0.05
"""Hold the log error this far (0.2 dB) below the level, which is measured on noisy weights."""


class Leash(nn.Module):
    """Measure the mean log squared error at step `start`, and hold it there with a Lagrange multiplier."""

    level: Tensor
    multiplier: Tensor

    def __init__(self, start: int | None) -> None:
        super().__init__()
        self.start = start
        self.register_buffer("level", torch.zeros(()))
        self.register_buffer("multiplier", torch.zeros(()))

    def forward(self, result: Tensor, anchor: Tensor) -> Tensor:
        """The mean log squared error. Its gradient, and not its value, is scaled by the multiplier."""
        distance = ((result - anchor).square().flatten(1).mean(1) + 1e-6).log().mean()
        return distance.detach() + self.multiplier * (distance - distance.detach())

    def observe(self, step: int, distance: float) -> None:
        if self.start is None or step < self.start:
            return
        if step < self.start + _MEASURING_STEPS:
            self.level += distance / _MEASURING_STEPS
        else:
            self.multiplier.add_(_RATE * (distance - self.level + _MARGIN)).clamp_(min=0)
