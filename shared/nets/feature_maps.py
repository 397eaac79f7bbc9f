"""The intermediate maps of a pretrained network, for Eq. 20 and for the critic."""

import logging
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.errors import UserError
from shared.nets.backbones import Normalise, pretrained_model

# timm warns about the weights of the head, which a model without its head does not need.
logging.getLogger("timm.models._builder").addFilter(lambda record: "Unexpected keys" not in str(record.msg))


class FeatureMaps(nn.Module):
    """Images (B, 3, H, W) in [-1, 1], resized to `size`, to the maps of timm's stages `layers`.

    The maps come as one vector an image, which `split_maps` takes apart. Batch norms never train.
    """

    def __init__(self, name: str, size: int, layers: Sequence[int]) -> None:
        super().__init__()
        if "_clip" in name.lower():
            raise UserError(f"CLIP judges the results, so nothing may be trained against {name}.")
        self.size = size
        try:
            self.model = pretrained_model(name, size, features_only=True, out_indices=tuple(layers)).eval()
        except UserError as error:
            if isinstance(error.__cause__, IndexError | AssertionError):
                raise UserError(f"{name} has no stage {max(layers)}; choose a lower layer.") from error
            raise
        for layer in self.model.modules():
            if hasattr(layer, "fused_attn"):  # it has no forward derivative, and a slow backward on a CPU
                layer.fused_attn = False
        self.normalise = Normalise(self.model)
        with torch.no_grad():
            self.shapes = [tuple(m.shape[1:]) for m in self._maps(torch.zeros(1, 3, size, size))]
        """(height, width, channels) of each map."""

    def train(self, mode: bool = True) -> FeatureMaps:
        return super().train(False)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([m.flatten(1) for m in self._maps(images)], dim=1)

    def _maps(self, images: Tensor) -> list[Tensor]:
        images = self.normalise((images + 1) / 2).contiguous(memory_format=torch.channels_last)
        if images.shape[2:] != (self.size, self.size):
            images = F.interpolate(images, self.size, mode="bilinear")
        channels_last = getattr(self.model, "output_fmt", None) == "NHWC"  # as in Swin
        return [m if channels_last else m.permute(0, 2, 3, 1) for m in self.model(images)]


def split_maps(features: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    """The maps in `features` (B, n), each (B, channels, height, width)."""
    parts = features.split([math.prod(shape) for shape in shapes], dim=1)
    return [part.unflatten(1, shape).permute(0, 3, 1, 2) for part, shape in zip(parts, shapes, strict=True)]
