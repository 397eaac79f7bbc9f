"""Codecs: between images, uint8 (B, H, W, 3), and the points (B, ...) that a flow moves."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from shared.data.pixels.batches import in_batches, to_pixels, to_tensor
from shared.devices import autocast
from shared.errors import UserError
from shared.nets.token_decoder import TokenDecoder
from shared.nets.token_encoder import TokenEncoder


class Codec(Protocol):
    def encode(self, images: np.ndarray) -> Tensor: ...

    def decode(self, points: Tensor) -> np.ndarray: ...


@dataclass(frozen=True)
class PixelCodec:
    """Pixels as they are, scaled to [-1, 1], in colour or in grey."""

    channels: int = 3

    def encode(self, images: np.ndarray) -> Tensor:
        colour = to_tensor(images)
        return colour if self.channels == 3 else colour.mean(1, keepdim=True)

    def decode(self, points: Tensor) -> np.ndarray:
        return to_pixels(points.expand(-1, 3, -1, -1))


@dataclass(frozen=True)
class TokenCodec:
    """A frozen backbone's patch tokens, and a decoder that has learnt to draw them."""

    encoder: TokenEncoder
    decoder: TokenDecoder | None
    """None where codes are drawn only onto a photo."""

    def encode(self, images: np.ndarray) -> Tensor:
        device = self.encoder.mean.device
        with autocast(device, "fastest"):
            codes = [self.encoder(batch).cpu() for batch in in_batches(images, 8, device)]
        return torch.cat(codes)

    @torch.no_grad()
    def decode(self, points: Tensor) -> np.ndarray:
        if self.decoder is None:
            raise UserError("This model draws only onto a photo; use translate.model.Translator.")
        return to_pixels(self.decoder(points.to(self.encoder.mean.device)))
