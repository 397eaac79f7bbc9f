"""How a network sees the time."""

import math

import torch
from torch import Tensor, nn


class TimeEmbedding(nn.Module):
    """Times (B,) to vectors (B, width): sinusoids of `scale` × t, then two layers."""

    def __init__(self, sinusoids: int, width: int, scale: float = 999.0) -> None:
        super().__init__()
        self.pairs, self.scale = sinusoids // 2, scale
        self.layers = nn.Sequential(
            nn.Linear(2 * self.pairs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )

    def forward(self, t: Tensor) -> Tensor:
        frequencies = torch.linspace(0, -math.log(10_000), self.pairs, device=t.device).exp()
        angles = self.scale * t[:, None] * frequencies
        return self.layers(torch.cat([angles.sin(), angles.cos()], dim=1))
