"""A U-Net that changes a photo as far as its codes have moved, and returns it exactly where they have not."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.appearance import appearance, content
from shared.nets.gate import Gate, matte
from shared.nets.token_decoder import Doubling

_PERIODS, _ORIENTATIONS = (3.5, 6.5), 4
"""Those of the noise's waves, in pixels of the noise, which has half the photo's resolution."""
NOISES = 2 + len(_PERIODS) * _ORIENTATIONS


@dataclass(frozen=True)
class RendererConfig:
    channels: int = 67
    widths: tuple[int, ...] = (128, 96, 64, 32)
    """One for each resolution, from the grid's own up. The photo has twice that of the last."""
    gate: tuple[float, float] = (0.38, 0.55)
    """The lengths of a move, as shares of a large one, at which change begins and is complete."""
    matte: float = 0.0
    """The radius in tokens within which the gate follows the photo's outlines. At 0 it is only enlarged."""
    blurred: bool = False
    """Whether content is blurred first. DINOv2's tokens vary with their place, which would stripe a sky."""
    levelling: bool = False
    """Whether it can also take out a pattern that is wider than a token, such as stripes in a close-up."""

    @property
    def cell(self) -> int:
        """The pixels along one token."""
        return 2 ** len(self.widths)


def gabor_noise(count: int, height: int, width: int, generator: torch.Generator) -> Tensor:
    """For photos of that size: white noise, and noise filtered to waves of each period and orientation.

    A network takes long to learn stripes and strokes from white noise alone, and may never find them.
    """
    white = torch.randn(count, NOISES, height // 2, width // 2, generator=generator)
    frequencies = torch.fft.fftfreq(height // 2)[:, None] * 1j + torch.fft.fftfreq(width // 2)
    turns = torch.polar(torch.ones(1), torch.arange(_ORIENTATIONS) * torch.pi / _ORIENTATIONS)
    centres = (turns / torch.tensor(_PERIODS)[:, None]).view(-1, 1, 1)
    bands = (-16 * (frequencies / centres - 1).abs().square()).exp()
    bands = bands / (bands.square().mean((1, 2), keepdim=True) / 2).sqrt()
    waves = torch.fft.ifft2(torch.fft.fft2(white[:, : len(bands)]) * bands).real
    return torch.cat([waves, white[:, len(bands) :]], dim=1)


def _conv(before: int, after: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    """Padding with zeros would mark the edges, and the network would paint there what the critic misses."""
    padding = (kernel - 1) // 2
    return nn.Conv2d(before, after, kernel, stride, padding, padding_mode="replicate" if padding else "zeros")


class Residual(nn.Sequential):
    """It has no norm, so a pixel depends on its surroundings alone."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__(
            nn.LeakyReLU(0.1),
            _conv(width, width, 3),
            nn.LeakyReLU(0.1, inplace=True),
            _conv(width, width, kernel),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Renderer(nn.Module):
    """Photos (B, 3, H, W) in [-1, 1], with their codes and moves on a grid, to the change to add to them."""

    def __init__(self, config: RendererConfig) -> None:
        super().__init__()
        self.config, widths = config, config.widths
        steps = list(zip(widths, widths[1:], strict=False))
        self.gate = Gate(config.channels, *config.gate)
        self.first = _conv(3, widths[-1], 4, 2)
        self.halvings = nn.ModuleList(_conv(fine, coarse, 3, 2) for coarse, fine in reversed(steps))
        self.codes = nn.Conv2d(2 * config.channels + 2, widths[0], 1)
        self.trunk = nn.Sequential(Residual(widths[0], 1), Residual(widths[0], 1))
        self.narrowings = nn.ModuleList(nn.Conv2d(coarse, fine, 1, bias=False) for coarse, fine in steps)
        self.modulations = nn.ModuleList(nn.Conv2d(widths[0], fine, 1) for _, fine in steps)
        self.noises = nn.ModuleList(nn.Conv2d(NOISES, fine, 1, bias=False) for _, fine in steps)
        self.levels = nn.ModuleList(Residual(fine, 3) for _, fine in steps)
        self.tones = nn.Conv2d(widths[1], 5 + config.levelling, 1)
        self.last = Doubling(widths[-1], 4, 3, 0.1)
        self.last.conv.padding_mode = "replicate"
        for layer in (self.first, *self.halvings):
            nn.init.kaiming_normal_(layer.weight)
        self.tones.weight.data *= 0.1
        self.to(memory_format=torch.channels_last)

    def forward(
        self, photos: Tensor, codes: Tensor, moves: Tensor, backwards: Tensor, noise: Tensor
    ) -> Tensor:
        """`noise` is `gabor_noise`, and `backwards` is (B,)."""
        gate, flags = self.gate(moves, backwards), backwards.view(-1, 1, 1, 1)
        allowed = _resized(self.allowed(photos, gate), photos)
        skips = [self.first(2 * photos.contiguous(memory_format=torch.channels_last))]
        for halving in self.halvings:
            skips.append(halving(F.leaky_relu(skips[-1], 0.1)))
        if self.config.blurred:
            codes, moves = (torch.cat([binomial(content(x)), appearance(x)], dim=1) for x in (codes, moves))
        wishes = [codes, moves * self.gate.scales[flags.long()], 4 * gate * flags, 4 * gate * ~flags]
        x = trunk = self.trunk(skips.pop() + self.codes(torch.cat(wishes, dim=1)))
        maps = []
        for narrowing, modulation, speckle, level in zip(
            self.narrowings, self.modulations, self.noises, self.levels, strict=True
        ):
            skip = skips.pop()
            grain = speckle(F.avg_pool2d(noise, noise.shape[2] // skip.shape[2]))
            # Sub-pixel convolutions would learn stripes sooner here, but they leave a grid in the sky.
            x = level(
                _resized(narrowing(x), skip) + (skip + grain) * _resized(modulation(trunk).sigmoid(), skip)
            )
            maps.append(x)
        fine, coarse = self.last(F.leaky_relu(x, 0.1)).float(), _resized(self.tones(maps[0]).float(), photos)
        detail = photos - _resized(F.avg_pool2d(photos, self.config.cell // 2), photos)
        change = fine[:, :3] + coarse[:, :3] - (2 * coarse[:, 4:5]).tanh() * detail
        if self.config.levelling:
            change = change - (2 * coarse[:, 5:]).tanh() * pattern(photos, allowed)
        # The gate is coarser than the pixels, and this follows the outline. A sigmoid could shut for good.
        outline = (1 + F.softsign(2 + 2 * (fine[:, 3:] + coarse[:, 3:4]))) / 2
        return allowed * outline * change

    def swap_directions(self) -> None:
        for tensor in (self.codes.weight.data[:, -2:].transpose(0, 1), self.gate.metrics, self.gate.scales):
            tensor.copy_(tensor.flip(0))

    def allowed(self, photos: Tensor, gates: Tensor) -> Tensor:
        """How far each place may change, on the finest grid that this renderer knows it."""
        return matte(photos, gates, self.config.matte) if self.config.matte else gates


def pattern(images: Tensor, weights: Tensor) -> Tensor:
    """`images` less their mean over about 32 px, to which a pixel adds as much as its weight (B, 1, H, W)."""
    weights = weights.float() + 0.01
    sums = binomial(binomial(F.avg_pool2d(torch.cat([weights * images, weights], dim=1), 8)))
    return images - _resized(sums[:, :-1] / sums[:, -1:], images)


def binomial(maps: Tensor) -> Tensor:
    """A blur over three places each way, which removes any alternation from one place to the next."""
    return F.avg_pool2d(F.avg_pool2d(F.pad(maps, (1,) * 4, mode="replicate"), 2, 1), 2, 1)


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, like.shape[2:], mode="bilinear")
