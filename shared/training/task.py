"""What the trainer trains."""

from typing import Any

import torch
from torch import Tensor, nn


class Task(nn.Module):
    """A model with its data and losses.

    `draw` makes the whole batch of a step and holds all of that step's randomness. The trainer may
    split its rows between processes and micro-batches, and passes each part to `forward`, which
    returns named losses, each a mean over the rows. Their sum is minimised.
    """

    prefetch = False
    """Whether `draw` is slow and may run a step ahead in a thread, where the device is not the CPU."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        """CPU tensors of `size` rows each."""
        raise NotImplementedError

    def observe(self, step: int, losses: dict[str, float]) -> None:
        """Learn the whole batch's losses of `step`. State that is kept in buffers is checkpointed."""

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        """The optimiser's groups. Each has its own rate and is clipped by itself."""
        return [{"params": [p for p in self.parameters() if p.requires_grad], "lr": rate}]
