"""Carrying a change that was drawn on a reduced copy over to the photo at its own size."""

import torch.nn.functional as F
from torch import Tensor

from shared.nets.renderer import binomial
from translate.core.photos import Box, LocalAffine

_WINDOW = 5
_FLAT = 1e-3
"""The variance of detail under which a place says nothing of the gain, and keeps its own detail."""
_MOST_ZOOM = 4
_RESTORING, _STEEPENING = 3.0, 1.8


def enlarged(before: Tensor, after: Tensor, box: Box) -> LocalAffine:
    """The map from `before` to `after`, both (1, 3, H, W), made fit for a photo's `box` of any size.

    Its gain is the share of the old detail that is left, so the photo's finer detail stays or goes with it.
    Its offset holds the new texture.
    """
    old, new = (_detail(image.mean(1, keepdim=True)) for image in (before, after))
    gain = ((_mean(old * new) + _FLAT) / (_mean(old * old) + _FLAT)).clamp(0, 1)
    gain = 1 - _mean(1 - gain) * (F.max_pool2d((after - before).abs().amax(1, keepdim=True), 3, 1, 1) > 0)
    zoom = min(max(round(box.width / before.shape[3]), 1), _MOST_ZOOM)
    if zoom == 1:
        return LocalAffine(gain, after - gain * before)
    return LocalAffine(1 - _zoomed(1 - gain, zoom), _sharply_zoomed(after - gain * before, zoom))


def _sharply_zoomed(image: Tensor, zoom: int) -> Tensor:
    """Edges are made steeper, and held to the values around them so that they get no halo."""
    soft = binomial(image)  # the finest detail would show the copy's pixels as steps
    smooth = _zoomed(soft + _RESTORING * (soft - binomial(soft)), zoom, "bicubic")
    low, high = (_zoomed(binomial(sign * F.max_pool2d(sign * image, 3, 1, 1)), zoom) for sign in (-1, 1))
    return ((low + high) / 2).lerp_(smooth, _STEEPENING).clamp_(low, high)


def _zoomed(image: Tensor, zoom: int, mode: str = "bilinear") -> Tensor:
    return F.interpolate(image, scale_factor=zoom, mode=mode)


def _detail(image: Tensor) -> Tensor:
    return image - _mean(image)


def _mean(image: Tensor) -> Tensor:
    return F.avg_pool2d(image, _WINDOW, 1, _WINDOW // 2, count_include_pad=False)
