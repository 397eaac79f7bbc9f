"""Linear layers in 8-bit integers, on oneDNN, for x86 processors that lack bfloat16."""

import copy
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageFilter
from torch import Tensor, nn

from shared.messages import log
from shared.nets.backbones import Backbone
from shared.nets.framing import Framing

LEAST_COSINE = 0.99
_WEIGHT_LEVELS = 64  # AVX2 adds two products in 16 bits, which 255 × 127 × 2 would overflow.
_LEAST_TOKENS = 16


class Int8Linear(nn.Module):
    """`linear` with a scale for each token and for each output, so that no image affects another.

    `typical` is the size of each input channel. As in SmoothQuant, the weights take over half of the
    difference between large and small channels. The class token, which is the feature, stays in float32.
    """

    def __init__(self, linear: nn.Linear, typical: Tensor) -> None:
        super().__init__()
        self.weight = linear.weight
        self.bias = torch.zeros(linear.out_features) if linear.bias is None else linear.bias
        self.smoothing = (_floored(_channel_size(linear.weight)) / _floored(typical)).sqrt()
        weight = linear.weight / self.smoothing
        scales = weight.abs().amax(1).clamp_min(1e-20) / _WEIGHT_LEVELS
        levels = (weight / scales[:, None]).round()
        self.row_sums = levels.sum(1) * scales
        packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.quantised = packed, scales, torch.zeros(len(scales), dtype=torch.long)

    def forward(self, x: Tensor) -> Tensor:
        smooth = x * self.smoothing
        low = smooth.amin(-1, keepdim=True)
        step = (smooth.amax(-1, keepdim=True) - low).clamp_min_(1e-20) / 255
        # torch vectorises each of these steps, but not `addcdiv` on two columns, nor a direct cast.
        levels = smooth.sub_(low - step / 2).mul_(1 / step).to(torch.int16).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, 0, *self.quantised, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(self.bias, y, step, out=y).addcmul_(low, self.row_sums)
        if x.ndim == 3:
            y[:, 0] = F.linear(x[:, 0], self.weight, self.bias)
        return y


def quantised(backbone: Backbone) -> Backbone:
    """A copy whose layers on tokens are `Int8Linear`, if that keeps the features of three sample images.

    torch does not document these operators, so a release may lack them or take other arguments.
    """
    try:
        return _quantised(backbone)
    except AttributeError, RuntimeError, TypeError:
        log.info("This build of PyTorch has no usable int8 operators; going on in float32")
        return backbone


@torch.no_grad()
def _quantised(backbone: Backbone) -> Backbone:
    probe = _probe(backbone.framing)
    layers: dict[str, nn.Module] = {}

    def convert(name: str, layer: nn.Linear, inputs: Any) -> None:
        rows = inputs[0].reshape(-1, layer.in_features)
        if len(rows) >= _LEAST_TOKENS * len(probe):
            layers[name] = Int8Linear(layer, _channel_size(rows))

    with ExitStack() as hooks:
        for name, layer in backbone.named_modules():
            if type(layer) is nn.Linear:
                hooks.enter_context(layer.register_forward_pre_hook(partial(convert, name)))
        expected = backbone(probe)
    if not layers:
        return backbone
    result = copy.deepcopy(backbone, {id(backbone.get_submodule(n)): layer for n, layer in layers.items()})
    return result if torch.cosine_similarity(result(probe), expected).min() >= LEAST_COSINE else backbone


def _probe(framing: Framing) -> Tensor:
    """scikit-learn's two photos, and a drawing of one: blank paper brings out other channels."""
    from sklearn.datasets import load_sample_images

    temple, flower = map(Image.fromarray, load_sample_images().images)
    drawing = flower.convert("L").filter(ImageFilter.CONTOUR).point(lambda grey: 255 * (grey > 200))
    images = [framing(image) for image in (temple, flower, drawing.convert("RGB"))]
    return torch.from_numpy(np.array(images)).permute(0, 3, 1, 2) / 255


def _channel_size(rows: Tensor) -> Tensor:
    return rows.square().mean(0).sqrt()


def _floored(sizes: Tensor) -> Tensor:
    """A channel that the probe leaves quiet may not be so in other images."""
    return sizes + 0.1 * sizes.mean() + 1e-20
