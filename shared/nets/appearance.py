"""The codes of scenes: a token's content, then its appearance (contrast at three scales, and colour).

A transformer's token also describes its surroundings, so grass beside a zebra differs from grass beside a
horse. Appearance is measured on the token's own pixels, and so says where a picture has to change.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from shared.nets.codes import COLOUR_SCALE, COLOURS, features

BANDS = 3
APPEARANCE = BANDS + COLOURS
OPPONENT = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]), dim=1)
"""RGB to brightness and two colour differences, which vary almost independently."""
_CONTRAST_SCALE = 12.0


def measured_appearance(images: Tensor, cell: int) -> Tensor:
    """Of each square of `cell` pixels: the RMS of the bands of a Laplacian pyramid, and the mean colour."""
    grey, bands = images.mean(1, keepdim=True), []
    for level in range(BANDS):
        coarse = F.avg_pool2d(grey, 2)
        band = grey - F.interpolate(coarse, scale_factor=2, mode="bilinear")
        bands.append((F.avg_pool2d(band.square(), cell >> level) + 1e-4).sqrt())
        grey = coarse
    return torch.cat([_CONTRAST_SCALE * torch.cat(bands, 1), COLOUR_SCALE * F.avg_pool2d(images, cell)], 1)


def log_contrast(looks: Tensor) -> Tensor:
    """Of an appearance, so that a faint pattern on a plain sky counts as much as a bold one on fur."""
    return (looks[:, :BANDS].clamp(min=0.1) + 0.1).log()


def scene_codes(codes: Tensor, images: Tensor) -> Tensor:
    """The encoder's `codes` of `images`, with their whole appearance in place of the colours alone."""
    return torch.cat([features(codes), measured_appearance(images, images.shape[2] // codes.shape[2])], dim=1)


def content(codes: Tensor, dim: int = 1) -> Tensor:
    return codes.narrow(dim, 0, codes.shape[dim] - APPEARANCE)


def appearance(codes: Tensor, dim: int = 1) -> Tensor:
    return codes.narrow(dim, -APPEARANCE, APPEARANCE)
