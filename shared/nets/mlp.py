"""A velocity field for vectors."""

from dataclasses import dataclass

from torch import Tensor, nn

from shared.nets.time_embedding import TimeEmbedding


@dataclass(frozen=True)
class MLPConfig:
    features: int
    width: int = 512
    blocks: int = 2


class MLP(nn.Module):
    """A residual network on (B, features), plus the input times a learnt function of t. It starts at zero."""

    def __init__(self, config: MLPConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.time = TimeEmbedding(32, 64, scale=20.0)
        self.shift = nn.Linear(64, width)
        self.enter = nn.Linear(config.features, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
            for _ in range(config.blocks)
        )
        self.leave = nn.Linear(width, config.features)
        self.gate = nn.Linear(64, config.features)
        for parameter in [*self.leave.parameters(), *self.gate.parameters()]:
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        time = self.time(t)
        hidden = self.enter(x) + self.shift(time)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.leave(hidden) + self.gate(time) * x
