"""What an image's features overlook: a few statistics of its pixels, and the backbone's inner features."""

import torch
import torch.nn.functional as F
from torch import Tensor

NAMES = ("brightness", "redness", "blueness", "saturation", "contrast", "roughness", "coarse roughness")
CONTRAST, ROUGHNESS, COARSE_ROUGHNESS = 4, 5, 6
_COARSE_SIDE = 16


def appearance_of(images: Tensor, inner: Tensor) -> Tensor:
    """The statistics `NAMES` of images (B, 3, H, W) in [0, 1], followed by their `inner` features."""
    means = images.mean((2, 3))
    brightness, tints = means.mean(1), means - means.mean(1, keepdim=True)
    saturation = (images - images.mean(1, keepdim=True)).abs().mean((1, 2, 3))
    coarse = F.avg_pool2d(images, [max(1, side // _COARSE_SIDE) for side in images.shape[2:]])
    contrast, roughness = _texture(images)
    columns = [brightness, tints[:, 0], tints[:, 2], saturation, contrast, roughness, _texture(coarse)[1]]
    return torch.cat([torch.stack(columns, 1), *([inner.float()] if inner.shape[1] else [])], 1)


def _texture(images: Tensor) -> tuple[Tensor, Tensor]:
    """The pixels' deviation, and one less the correlation of neighbours along the smoother axis.

    That roughness is near 0 in a blurred or striped image, and 1 in white noise.
    """
    variance = (images - images.mean((2, 3), keepdim=True)).square().mean((1, 2, 3))
    down, across = images[:, :, 1:] - images[:, :, :-1], images[..., 1:] - images[..., :-1]
    steps = down.square().mean((1, 2, 3)).minimum(across.square().mean((1, 2, 3)))
    return variance.sqrt(), steps / (2 * variance + 1e-7)
