"""A probe of both image sets: what they show, and which pretrained encoder suits them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median_low
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from shared import processes
from shared.data.datasets.image_sets import ImageSet
from shared.data.images import UnreadableImage, read_image
from shared.data.pixels.batches import in_batches, spread, thumbnails
from shared.data.pixels.squares import load_pixels
from shared.devices import autocast
from shared.nets.token_encoder import EncoderConfig, TokenEncoder

Content = Literal["small images", "aligned subjects", "whole scenes"]
LOOKED_AT, FEWEST, SMALLEST = 32, 6, 128
ALIGNED = 0.09
"""`alignment` is 0.13 to 0.26 in sets of faces, and 0.04 to 0.06 in sets of scenes or loose objects."""
FRAMED_ALIKE = 1.22
"""`magnification` is at most 1.16 between AFHQ's animals and CelebA-HQ's people, and 1.3 for close crops."""
REPEATED = 0.15
"""`repetition` is under 0.05 in sets of different photos."""
SUITED = 0.75
"""AFHQ's cats and dogs keep 0.84 of what wild animals' own components would, and 0.52 for people."""


@dataclass(frozen=True)
class DatasetProbe:
    sets: Sequence[np.ndarray]
    """The training images of the source and of the target."""
    config: EncoderConfig
    device: torch.device
    count: int = 100

    @cached_property
    def tokens(self) -> list[Tensor]:
        """For each side, the backbone's tokens, (n, grid, grid, width)."""
        return [backbone_tokens(spread(images, self.count), self.config, self.device) for images in self.sets]

    def encoder(self) -> TokenEncoder:
        encoder = TokenEncoder(self.config)
        encoder.fit(torch.cat(self.tokens).flatten(0, 2))
        return encoder

    def suits(self, other: TokenEncoder) -> bool:
        """Whether `other` keeps nearly as much of both sides as an encoder of their own."""
        own = self.encoder()
        return all(_kept(other, tokens) > SUITED * _kept(own, tokens) for tokens in self.tokens)


def content_of(sets: Sequence[ImageSet], size: int, device: torch.device) -> Content:
    """What `sets` hold, for a model of `size` at most."""
    if min(size, *(typical_side(images.train) for images in sets)) < SMALLEST:
        return "small images"
    samples = [load_pixels(spread(images.train, LOOKED_AT), 256).array for images in sets]
    return (
        "aligned subjects" if processes.on_main(lambda: shows_subjects(samples, device)) else "whole scenes"
    )


def typical_side(files: list[Path]) -> int:
    """The median of the shorter sides. A large JPEG may count as less, but as at least 256."""
    sides = []
    for path in spread(files, 9):
        with suppress(UnreadableImage):  # named and counted when the pixels are loaded
            sides.append(min(read_image(path, at_least=256).size))
    return median_low(sides or [0])


def shows_subjects(sets: Sequence[np.ndarray], device: torch.device) -> bool:
    """Whether all `sets` are of subjects in one framing, and not of scenes, even from fixed cameras."""
    return all(_mean_if_aligned(images, device) is not None for images in sets)


def needs_cropping(sets: Sequence[np.ndarray], device: torch.device) -> list[bool]:
    """For each set, whether it is not aligned, or shows its subject smaller than another that is."""
    means = [_mean_if_aligned(images, device) for images in sets]
    aligned = [mean for mean in means if mean is not None]
    return [
        mean is None or any(magnification(mean, other) > FRAMED_ALIKE for other in aligned) for mean in means
    ]


def _mean_if_aligned(images: np.ndarray, device: torch.device) -> Tensor | None:
    images = spread(images, LOOKED_AT)
    if len(images) < FEWEST or repetition(images) >= REPEATED:
        return None
    tokens = backbone_tokens(images, EncoderConfig(), device)
    return tokens.mean(0) if alignment(tokens) > ALIGNED else None


def backbone_tokens(images: np.ndarray, config: EncoderConfig, device: torch.device) -> Tensor:
    with autocast(device, "fastest"):
        return torch.cat(
            [TokenEncoder(config).tokens(batch).cpu() for batch in in_batches(images, 8, device)]
        )


def alignment(tokens: Tensor) -> float:
    """The share of the tokens' variance that the place within a row explains. Rows differ in scenes too."""
    within = tokens - tokens.mean(2, keepdim=True)
    chance = within.var(0).sum(-1).mean() / len(tokens)
    return float((within.mean(0).square().sum(-1).mean() - chance) / tokens.flatten(0, 2).var(0).sum())


def magnification(first: Tensor, second: Tensor) -> float:
    """How much larger the subject is in the `second` of two mean token maps, (H, W, width)."""
    zooms, shifts = torch.cartesian_prod(1.05 ** torch.arange(-12, 13), torch.linspace(-0.2, 0.2, 9)).T

    def middles(tokens: Tensor, sign: int) -> Tensor:
        side, zero = 0.7 * zooms ** (sign / 2), torch.zeros_like(zooms)
        views = torch.stack([side, zero, zero, zero, side, sign * shifts], dim=1).view(-1, 2, 3)
        maps = (
            F.normalize(tokens - tokens.mean((0, 1)), dim=-1).permute(2, 0, 1).expand(len(views), -1, -1, -1)
        )
        grid = F.affine_grid(views, [len(views), 1, 8, 8], align_corners=False)
        return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)

    return float(zooms[F.cosine_similarity(middles(first, -1), middles(second, 1)).mean((1, 2)).argmax()])


def repetition(images: np.ndarray) -> float:
    """How well an image's finest detail matches that of another one in the set, as a median correlation."""
    grey = thumbnails(images, 128).mean(1, keepdim=True)
    detail = F.normalize((grey - F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False)).flatten(1), dim=1)
    return float((detail @ detail.T).fill_diagonal_(0).amax(1).median())


def _kept(encoder: TokenEncoder, tokens: Tensor) -> float:
    centred = tokens - encoder.mean
    return float((centred @ F.normalize(encoder.basis, dim=0)).square().sum() / centred.square().sum())
