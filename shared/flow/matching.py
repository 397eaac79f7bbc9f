"""The one loss of generation, translation, adaptation, reflow and distillation by regression."""

import torch
from torch import Tensor, nn

from shared.flow.couplings import Coupling
from shared.flow.objectives import Objective, squared_error
from shared.flow.paths import STRAIGHT, FlowPath
from shared.flow.times import Times, uniform
from shared.training.task import Task


class FlowMatching(Task):
    """Fit `field(x_t, t)` to the velocity of `path` between fresh pairs from `coupling`."""

    def __init__(
        self,
        field: nn.Module,
        coupling: Coupling,
        objective: Objective = squared_error,
        times: Times = uniform,
        path: FlowPath = STRAIGHT,
    ) -> None:
        super().__init__(field)
        self.coupling, self.objective, self.times, self.path = coupling, objective, times, path

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        return *self.coupling(size, generator), self.path.end * self.times(size, generator)

    def forward(self, x0: Tensor, x1: Tensor, t: Tensor) -> dict[str, Tensor]:
        x, target = self.path.at(x0, x1, t)
        return {"loss": self.objective(self.model(x, t).to(x.dtype), target, x, t)}
