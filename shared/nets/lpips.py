"""LPIPS (Zhang et al. 2018) on VGG-16."""

import inspect
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.backbones import pretrained_model
from shared.nets.torch_files import load_torch_file

VGG = "vgg16.tv_in1k"
_SMALLEST = 32


class LPIPS(nn.Module):
    """Two batches (B, 1 or 3, H, W) in [-1, 1] to their distances (B,).

    The network and its linear layers are torchmetrics'. The VGG weights are the same as
    torchvision's, and come through timm so that every model is in one cache.
    """

    def __init__(self) -> None:
        from torchmetrics.functional.image.lpips import _LPIPS

        super().__init__()
        self.metric = _LPIPS(net="vgg", pnet_rand=True, pretrained=False)
        linear = Path(inspect.getfile(_LPIPS)).with_name("lpips_models") / "vgg.pth"
        self.metric.load_state_dict(load_torch_file(linear), strict=False)  # torch refuses its old format
        trained = pretrained_model(VGG).features.parameters()
        with torch.no_grad():
            for weight, value in zip(self.metric.net.parameters(), trained, strict=True):
                weight.copy_(value)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        first, second = first.expand(-1, 3, -1, -1), second.expand(-1, 3, -1, -1)
        if min(first.shape[2:]) < _SMALLEST:
            first, second = (F.interpolate(x, _SMALLEST, mode="bilinear") for x in (first, second))
        return self.metric.eval()(first, second).flatten()
