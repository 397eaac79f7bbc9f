"""A convolutional velocity field on a grid of codes of any shape, in both directions between two domains."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.appearance import appearance, log_contrast
from shared.nets.bilateral import bilateral_mean
from shared.nets.codes import colours, is_backwards, undirected
from shared.nets.time_embedding import TimeEmbedding

LOOKS = 4
"""The number of noise values that choose among the target's looks."""
_CONTRAST_TOLERANCE, _COLOUR_TOLERANCE = 0.25, 0.35


@dataclass(frozen=True)
class LocalFieldConfig:
    channels: int = 67
    width: int = 128
    blocks: int = 3
    smoothing: float = 0.0
    """The radius in tokens within which places that look alike move alike, as a plain sky must."""


def with_look(codes: Tensor, looks: Tensor) -> Tensor:
    """`codes` (B, C, H, W) with a constant channel for each of `looks` (B, LOOKS)."""
    return torch.cat([codes, looks.to(codes)[..., None, None].expand(-1, -1, *codes.shape[2:])], dim=1)


def without_look(points: Tensor) -> Tensor:
    return points[:, :-LOOKS]


class Block(nn.Module):
    """A depthwise convolution and the image's mean, then a modulated MLP. Maps are (B, H, W, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.neighbours = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.modulation = nn.Linear(2 * width, 2 * width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        context = torch.cat([x.mean((1, 2)), condition], dim=1)
        scale, shift = self.modulation(context)[:, None, None].chunk(2, dim=-1)
        mixed = x + self.neighbours(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        hidden = torch.addcmul(shift, F.layer_norm(mixed, x.shape[-1:]), 1 + scale)
        return x + self.down(F.silu(self.up(hidden)))


class LocalField(nn.Module):
    """Points are codes that went through `with_look` and `directed`. Only the codes move."""

    def __init__(self, config: LocalFieldConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.time = TimeEmbedding(32, width, scale=10.0)
        self.condition = nn.Linear(2 * (LOOKS + 1), width)
        self.first = nn.Linear(config.channels, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(config.blocks))
        self.last = nn.Linear(width, config.channels, bias=False)
        nn.init.zeros_(self.last.weight)

    def swap_directions(self) -> None:
        self.condition.weight.data = self.condition.weight.data.roll(LOOKS + 1, 1)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        channels = self.config.channels
        looks, backwards = (
            F.pad(undirected(x)[:, channels:, 0, 0], (0, 1), value=3.0),
            is_backwards(x)[:, None],
        )
        condition = self.time(t) + self.condition(torch.cat([looks * ~backwards, looks * backwards], 1))
        h = self.first(x[:, :channels].permute(0, 2, 3, 1))
        for block in self.blocks:
            h = block(h, condition)
        moves = self.last(h).permute(0, 3, 1, 2)
        if self.config.smoothing:
            seen = appearance(x[:, :channels]).float()
            traits = [log_contrast(seen) / _CONTRAST_TOLERANCE, colours(seen) / _COLOUR_TOLERANCE]
            moves = bilateral_mean(moves, torch.cat(traits, dim=1), self.config.smoothing)
        return F.pad(moves, (0, 0, 0, 0, 0, x.shape[1] - channels))


@dataclass(frozen=True)
class TokenClassifierConfig:
    channels: int
    """It reads this many leading channels of a point."""
    width: int = 96


class _Hidden(nn.Linear):
    def forward(self, points: Tensor) -> Tensor:
        return F.silu(super().forward(points[:, : self.in_features].permute(0, 2, 3, 1)))


class TokenClassifier(nn.Module):
    """The logit of "target domain", as a mean over single tokens. Its hidden `layers` are h of Eq. 20."""

    def __init__(self, config: TokenClassifierConfig) -> None:
        super().__init__()
        self.config = config
        self.layers, self.head = _Hidden(config.channels, config.width), nn.Linear(config.width, 1)

    def forward(self, codes: Tensor) -> Tensor:
        return self.head(self.layers(codes)).mean((1, 2, 3))
