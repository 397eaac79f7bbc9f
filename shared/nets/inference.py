"""A frozen copy of a backbone that computes the same features faster."""

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from shared import seeds
from shared.nets.backbones import Backbone
from shared.nets.feature_maps import FeatureMaps

Frozen = TypeVar("Frozen", Backbone, FeatureMaps)


def for_inference(backbone: Frozen, device: torch.device, bfloat16: bool) -> Frozen:
    """A copy with batch norms folded, channels last and, for use under autocast, bfloat16 weights."""
    plain = copy.deepcopy(backbone).cpu().eval().requires_grad_(False)
    model = fold_batch_norms(plain)
    if bfloat16:
        for layer in model.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                layer.to(torch.bfloat16)
    return model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.no_grad()
def fold_batch_norms(backbone: Frozen) -> Frozen:
    """Merge each batch norm into the convolution that feeds it.

    Pairs are found by watching one pass. That cannot see a second use of a convolution's output, so
    the folded copy is returned only if it computes what the original does.
    """
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules()):
        return backbone
    probe = torch.rand(1, 3, backbone.size, backbone.size, generator=seeds.generator("probe"))
    folded = copy.deepcopy(backbone)
    for name, (conv, norm) in _adjacent_pairs(folded, probe).items():
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        folded.set_submodule(name, getattr(norm, "act", nn.Identity()))
    expected = backbone(probe)
    return folded if (folded(probe) - expected).norm() <= 1e-3 * expected.norm() else backbone


def _adjacent_pairs(model: nn.Module, probe: Tensor) -> dict[str, tuple[nn.Conv2d, BatchNormAct2d]]:
    outputs: list[tuple[nn.Conv2d, Tensor]] = []
    pairs = {}

    def watch(name: str) -> Callable[..., None]:
        def hook(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            if isinstance(layer, nn.Conv2d):
                outputs.append((layer, output))
            elif feeders := [conv for conv, made in outputs if made is inputs[0]]:
                pairs[name] = (feeders[0], layer)

        return hook

    hooks = [
        layer.register_forward_hook(watch(name))
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Conv2d) or type(layer) in (nn.BatchNorm2d, BatchNormAct2d)
    ]
    model(probe)
    for handle in hooks:
        handle.remove()
    return pairs
