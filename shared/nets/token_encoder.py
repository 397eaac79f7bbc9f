"""Images to a small grid of codes: a frozen vision transformer's patch tokens, reduced, and a thumbnail."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.backbones import Normalise, pretrained_model
from shared.nets.codes import COLOUR_SCALE, COLOURS, joined


@dataclass(frozen=True)
class EncoderConfig:
    grid: int = 16
    """Tokens along a side."""
    channels: int = 64
    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    patch: int = 14
    width: int = 384
    """The number of channels in the backbone's tokens."""


class TokenEncoder(nn.Module):
    """Images (B, 3, H, W) in [-1, 1] to codes (B, channels, grid, grid).

    Only the projection is stored. The backbone is loaded by name when it is first needed.
    """

    mean: Tensor
    basis: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("mean", torch.zeros(config.width))
        self.register_buffer("basis", torch.zeros(config.width, config.channels - COLOURS))

    def fit(self, tokens: Tensor) -> None:
        """Take the principal components of `tokens` (n, width).

        Each is divided by the root of its deviation. Full whitening would drown the large ones in noise.
        """
        variances, directions = torch.linalg.eigh(tokens.T.cov().cpu())
        kept = self.basis.shape[1]
        deviations = variances[-kept:].flip(0).clamp(min=1e-8).sqrt()
        self.mean.copy_(tokens.mean(0))
        self.basis.copy_(directions[:, -kept:].flip(1) / (deviations * deviations.mean()).sqrt())

    @torch.no_grad()
    def tokens(self, images: Tensor, grid: tuple[int, int] | None = None) -> Tensor:
        """The backbone's own tokens, (B, rows, columns, width), on the usual grid or on another."""
        config = self.config
        rows, columns = grid or (config.grid, config.grid)
        model, normalise = _backbone(config, images.device, torch.is_autocast_enabled(images.device.type))
        size = rows * config.patch, columns * config.patch
        resized = F.interpolate(images, size, mode="bilinear", antialias=True)
        tokens = model.forward_features(normalise((resized + 1) / 2))[:, model.num_prefix_tokens :]
        return tokens.float().unflatten(1, (rows, columns))

    def forward(self, images: Tensor, tokens: Tensor | None = None) -> Tensor:
        """`tokens` are those of `images`, if they are known already."""
        tokens = self.tokens(images) if tokens is None else tokens
        with torch.autocast(images.device.type, enabled=False):
            reduced = ((tokens - self.mean) @ self.basis).permute(0, 3, 1, 2)
        return joined(
            reduced, COLOUR_SCALE * F.adaptive_avg_pool2d(images, (tokens.shape[1], tokens.shape[2]))
        )


@cache
def _backbone(config: EncoderConfig, device: torch.device, bfloat16: bool) -> tuple[Any, Normalise]:
    model = pretrained_model(config.backbone, config.grid * config.patch, dynamic_img_size=True)
    if bfloat16:  # or autocast would convert the weights again for every image
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                layer.to(torch.bfloat16)
    return model.to(device).eval().requires_grad_(False), Normalise(model).to(device)
