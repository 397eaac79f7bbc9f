"""A small transformer as the velocity field on a grid of codes, in both directions between two domains."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.codes import directed, is_backwards, undirected
from shared.nets.time_embedding import TimeEmbedding

_CONDITION = 64
_HEAD = 64


@dataclass(frozen=True)
class TokenFieldConfig:
    channels: int = 64
    grid: int = 16
    width: int = 256
    """No less than 4 × channels, the size of a patch, or the field cannot see all of its noise."""
    blocks: int = 6


class Block(nn.Module):
    """Attention or a learned mix of positions, then an MLP, each after a conditioned layer norm."""

    def __init__(self, width: int, positions: int, attention: bool) -> None:
        super().__init__()
        self.modulation = nn.Parameter(torch.zeros(1, _CONDITION, 4 * width))
        self.inner = nn.Linear(width, 3 * width if attention else width, bias=False)
        self.mix = (
            None if attention else nn.Parameter(torch.zeros(width // 32, positions, positions)[None, None])
        )
        self.outer = nn.Linear(width, width, bias=False)
        hidden = 2 * width if attention else 3 * width
        self.up, self.down = nn.Linear(width, hidden, bias=False), nn.Linear(hidden, width, bias=False)
        nn.init.zeros_(self.down.weight)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift, mlp_scale, mlp_shift = (condition @ self.modulation[0])[:, None].chunk(4, dim=-1)
        inner = self.inner(torch.addcmul(shift, F.layer_norm(x, x.shape[-1:]), 1 + scale))
        if self.mix is None:
            query, key, value = inner.unflatten(-1, (3, -1, _HEAD)).permute(2, 0, 3, 1, 4)
            mixed = ((query @ key.mT / _HEAD**0.5).softmax(-1) @ value).transpose(1, 2)
        else:
            mixed = torch.einsum("hpq,bqhc->bphc", self.mix[0, 0], inner.unflatten(-1, (-1, 32)))
        x = x + self.outer(mixed.flatten(2))
        hidden = self.up(torch.addcmul(mlp_shift, F.layer_norm(x, x.shape[-1:]), 1 + mlp_scale))
        return x + self.down(F.silu(hidden))


class TokenField(nn.Module):
    """Points are codes that went through `directed`. Each 2 × 2 patch of codes is one position."""

    def __init__(self, config: TokenFieldConfig) -> None:
        super().__init__()
        self.config = config
        width, patch, positions = config.width, 4 * config.channels, (config.grid // 2) ** 2
        self.time = TimeEmbedding(_CONDITION, _CONDITION, scale=30.0)
        self.conditions = nn.ModuleList(nn.Linear(_CONDITION, _CONDITION) for _ in range(2))
        self.first = nn.Linear(patch, width)
        self.positions = nn.Parameter(0.3 * torch.randn(1, positions, width))
        self.blocks = nn.ModuleList(Block(width, positions, bool(n % 2)) for n in range(config.blocks))
        self.last = nn.Linear(width, patch, bias=False)
        self.gates = nn.Parameter(torch.zeros(1, _CONDITION, 2 * config.channels))
        nn.init.zeros_(self.last.weight)

    def swap_directions(self) -> None:
        self.conditions = self.conditions[::-1]

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        codes, backwards = undirected(x), is_backwards(x)[:, None]
        forth, back = (F.silu(layer(self.time(t))) for layer in self.conditions)
        condition = 4 * back.where(backwards, forth)
        h = self.first(F.pixel_unshuffle(codes, 2).flatten(2).mT)
        h = h + self.positions.to(h)
        for block in self.blocks:
            h = block(h, condition)
        patches = self.last(F.layer_norm(h, h.shape[-1:])).mT.unflatten(2, (self.config.grid // 2, -1))
        # Most of the velocity undoes the noise in x, and a gated skip spares the layers from carrying it.
        skip, gain = (condition @ self.gates[0]).float()[..., None, None].chunk(2, dim=1)
        return directed((skip - 1) * codes + (1 + gain) * F.pixel_shuffle(patches, 2), False)
