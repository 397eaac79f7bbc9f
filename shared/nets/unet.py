"""DDPM++, the U-Net of Song et al. (2021), as a velocity field for images."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.time_embedding import TimeEmbedding


@dataclass(frozen=True)
class UNetConfig:
    """The defaults are the paper's network for 32 px."""

    width: int = 128
    multipliers: tuple[int, ...] = (1, 2, 2, 2)
    """Each level's width, in units of `width`. Every level after the first halves the resolution."""
    blocks: int = 4
    attention: tuple[int, ...] = (1,)
    """The levels, counted from 0, that have attention. The middle always has."""
    dropout: float = 0.0
    channels: int = 3
    groups: int = 32
    """The most groups in a normalisation. A CPU is much faster with groups of 32 channels or more."""
    patch: int = 1
    """Fold squares of this side into channels first, which divides the work by its square."""
    smooth: bool = False
    """For flows that start from images: draw the output by bilinear upsampling, and cancel the
    input's detail without the network. A small network then replaces a face instead of painting over it."""

    @property
    def stride(self) -> int:
        """What an image's height and width must be multiples of."""
        return self.patch * 2 ** (len(self.multipliers) - 1)


def _norm(width: int, config: UNetConfig) -> nn.GroupNorm:
    return nn.GroupNorm(math.gcd(max(1, width // 4), config.groups, width), width, eps=1e-6)


def _conv(inputs: int, outputs: int, size: int, gain: float = 1.0) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2)
    nn.init.xavier_uniform_(conv.weight, gain)
    assert conv.bias is not None
    nn.init.zeros_(conv.bias)
    return conv


class Attention(nn.Module):
    """One head over all positions."""

    def __init__(self, width: int, config: UNetConfig) -> None:
        super().__init__()
        self.norm = _norm(width, config)
        self.qkv, self.out = _conv(width, 3 * width, 1), _conv(width, width, 1, 1e-5)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.qkv(self.norm(x)).flatten(2).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(*tokens[:, None].chunk(3, dim=-1))[:, 0]
        return (x + self.out(mixed.transpose(1, 2).reshape(x.shape))) * math.sqrt(0.5)


class Block(nn.Module):
    """A BigGAN-style residual block, which resamples inside both of its branches."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        config: UNetConfig,
        attend: bool = False,
        resample: Literal["up", "down"] | None = None,
    ) -> None:
        super().__init__()
        self.resample = {"up": nn.Upsample(scale_factor=2), "down": nn.AvgPool2d(2), None: nn.Identity()}[
            resample
        ]
        self.norm1, self.conv1 = _norm(inputs, config), _conv(inputs, outputs, 3)
        self.time = nn.Linear(4 * config.width, outputs)
        self.norm2, self.conv2 = _norm(outputs, config), _conv(outputs, outputs, 3, 1e-5)
        self.dropout = nn.Dropout(config.dropout)
        self.skip = _conv(inputs, outputs, 1) if inputs != outputs or resample else nn.Identity()
        self.attention = Attention(outputs, config) if attend else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        hidden = self.conv1(self.resample(F.silu(self.norm1(x)))) + self.time(time)[:, :, None, None]
        hidden = self.conv2(self.dropout(F.silu(self.norm2(hidden))))
        return self.attention((self.skip(self.resample(x)) + hidden) * math.sqrt(0.5))


def _smooth_tail(width: int, config: UNetConfig) -> list[nn.Module]:
    """Undo the patches by doubling the resolution and halving the width, which leaves no grid pattern."""
    layers: list[nn.Module] = []
    for _ in range(config.patch.bit_length() - 1):
        layers += [nn.Upsample(scale_factor=2, mode="bilinear"), _conv(width, width // 2, 3), nn.SiLU()]
        width //= 2
    return [*layers, _conv(width, config.channels, 3, 1e-5)]


def _detail(x: Tensor) -> Tensor:
    """What an 8 × 8 thumbnail of `x` leaves out."""
    return x - F.interpolate(F.adaptive_avg_pool2d(x, 8), x.shape[2:], mode="bicubic")


class UNet(nn.Module):
    """Images (B, channels, H, W) and times (B,) to velocities."""

    def __init__(self, config: UNetConfig) -> None:
        super().__init__()
        self.config = config
        folded = config.channels * config.patch**2
        widths = [config.width * multiplier for multiplier in config.multipliers]
        self.time = TimeEmbedding(config.width, 4 * config.width)
        self.enter = _conv(folded, config.width, 3)

        self.down = nn.ModuleList()
        skips = [config.width]
        for level, width in enumerate(widths):
            if level:
                self.down.append(Block(skips[-1], skips[-1], config, resample="down"))
                skips.append(skips[-1])
            for _ in range(config.blocks):
                self.down.append(Block(skips[-1], width, config, level in config.attention))
                skips.append(width)

        current = skips[-1]
        self.middle = nn.ModuleList(Block(current, current, config, attend) for attend in (True, False))

        self.up = nn.ModuleList()
        for level, width in reversed(list(enumerate(widths))):
            for block in range(config.blocks + 1):
                attend = level in config.attention and block == config.blocks
                self.up.append(Block(current + skips.pop(), width, config, attend))
                current = width
            if level:
                self.up.append(Block(current, current, config, resample="up"))

        self.leave = nn.Sequential(_norm(current, config), nn.SiLU())
        if config.smooth:
            self.leave.extend(_smooth_tail(current, config))
        else:
            self.leave.extend([_conv(current, folded, 3, 1e-5), nn.PixelShuffle(config.patch)])
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        time = self.time(t)
        hidden = self.enter(
            F.pixel_unshuffle(x, self.config.patch).contiguous(memory_format=torch.channels_last)
        )
        skips = [hidden]
        for block in self.down:
            hidden = block(hidden, time)
            skips.append(hidden)
        for block in self.middle:
            hidden = block(hidden, time)
        for block in self.up:
            if not isinstance(block.resample, nn.Upsample):
                hidden = torch.cat([hidden, skips.pop()], dim=1)
            hidden = block(hidden, time)
        velocity = self.leave(hidden).to(x.dtype)
        if self.config.smooth:  # the velocity x1 - x0 holds -x at time 0 and +x at time 1
            velocity = velocity + (2 * t - 1)[:, None, None, None] * _detail(x)
        return velocity
