"""A frozen copy of a backbone that computes the same features faster."""

import copy
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from shared import seeds
from shared.nets.backbones import Backbone
from shared.nets.feature_maps import FeatureMaps


def for_inference[Frozen: (Backbone, FeatureMaps)](
    backbone: Frozen, device: torch.device, bfloat16: bool
) -> Frozen:
    """A copy with batch norms folded, channels last and, for use under autocast, bfloat16 weights."""
    plain = copy.deepcopy(backbone).cpu().eval().requires_grad_(False)
    model = fold_batch_norms(plain)
    if bfloat16:
        for layer in model.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                layer.to(torch.bfloat16)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.no_grad()
def fold_batch_norms[Frozen: (Backbone, FeatureMaps)](backbone: Frozen) -> Frozen:
    """Merge each batch norm into the convolution that feeds it.

    Pairs are found by watching one pass. That cannot see a second use of a convolution's output, so
    the folded copy is returned only if it computes what the original does.
    """
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules()):
        return backbone
    size = backbone.framing.size if isinstance(backbone, Backbone) else (backbone.size,) * 2
    probe = torch.rand(1, 3, *size, generator=seeds.generator("probe"))
    folded = copy.deepcopy(backbone)
    for name, (conv, norm) in _adjacent_pairs(folded, probe).items():
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        folded.set_submodule(name, getattr(norm, "act", nn.Identity()))
    expected = backbone(probe)
    return folded if (folded(probe) - expected).norm() <= 1e-3 * expected.norm() else backbone


def _adjacent_pairs(model: nn.Module, probe: Tensor) -> dict[str, tuple[nn.Conv2d, Any]]:
    from timm.layers import BatchNormAct2d

    calls: list[Any] = []  # They keep each output alive, and so its id unique.
    with ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_hook(lambda *call: calls.append(call)))
        model(probe)
    convs = {id(output): layer for layer, _, output in calls if isinstance(layer, nn.Conv2d)}
    fed = {
        layer: convs.get(id(x[0])) for layer, x, _ in calls if type(layer) in (nn.BatchNorm2d, BatchNormAct2d)
    }
    return {name: (conv, layer) for name, layer in model.named_modules() if (conv := fed.get(layer))}
