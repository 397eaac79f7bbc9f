"""A convolutional decoder from a grid of codes to pixels."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.codes import thumbnail


@dataclass(frozen=True)
class DecoderConfig:
    channels: int = 64
    widths: tuple[int, ...] = (256, 128, 64, 32)
    """One for each resolution, from the grid's own up. The picture has twice that of the last."""
    blocks: int = 2
    """At the grid's resolution."""


class Residual(nn.Sequential):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__(
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, kernel, padding=kernel // 2, bias=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Doubling(nn.Module):
    """A sub-pixel convolution (Shi et al. 2016), which starts as a nearest-neighbour one."""

    def __init__(self, before: int, after: int, kernel: int = 1, gain: float = 1.0) -> None:
        super().__init__()
        self.conv = nn.Conv2d(before, 4 * after, kernel, padding=kernel // 2, bias=False)
        self.conv.weight.data.copy_(gain * self.conv.weight.data[:after].repeat(4, 1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        # `pixel_shuffle` computes the same up to the order of channels, and is slow on channels-last maps.
        cells = self.conv(x).permute(0, 2, 3, 1).unflatten(3, (2, 2, -1))
        return cells.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


class TokenDecoder(nn.Module):
    """Codes (B, channels, rows, columns) to images in about [-1, 1], as a correction to their thumbnail."""

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config, widths = config, config.widths
        self.trunk = nn.Sequential(
            nn.Conv2d(config.channels, widths[0], 3, padding=1),
            *(Residual(widths[0], 1) for _ in range(config.blocks)),
        )
        self.levels = nn.ModuleList(
            nn.Sequential(Doubling(before, after), Residual(after, 3))
            for before, after in zip(widths, widths[1:], strict=False)
        )
        self.colours = nn.ModuleList(nn.Conv2d(width, 3, 1) for width in widths[:-1])
        self.last = nn.Sequential(nn.BatchNorm2d(widths[-1]), nn.ReLU(), Doubling(widths[-1], 3, 3, 0.1))
        for weights in self.colours.parameters():
            nn.init.zeros_(weights)
        self.to(memory_format=torch.channels_last)

    def forward(self, codes: Tensor, corners: Tensor | None = None, side: int = 0) -> Tensor:
        """With `corners` (B, 2), only the squares of `side` tokens that begin there."""
        x = self.trunk(codes.contiguous(memory_format=torch.channels_last))
        image = thumbnail(codes)
        if corners is not None:
            x, image = crops(x, corners, side), crops(image, corners, side)
        for colour, level in zip(self.colours, self.levels, strict=True):
            image, x = _doubled(image + 0.25 * colour(x)), level(x)
        return _doubled(image) + self.last(x)


def crops(maps: Tensor, corners: Tensor, side: int) -> Tensor:
    """The squares that begin at `corners` (B, 2). Indexing, unlike slicing, compiles as one graph."""
    rows, columns = (corners.to(maps.device)[..., None] + torch.arange(side, device=maps.device)).unbind(1)
    items = torch.arange(len(maps), device=maps.device)[:, None, None]
    return maps.permute(0, 2, 3, 1)[items, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


def _doubled(image: Tensor) -> Tensor:
    return F.interpolate(image.contiguous(), scale_factor=2, mode="bilinear")
