"""Networks as files."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from shared.nets.registry import build_network, describe_network
from shared.runs.tensors import load_tensors, save_tensors

_BLOCK = 32
_SCALES = ":scales"


def save_network(path: Path, network: nn.Module, dtype: torch.dtype = torch.float32) -> None:
    """With int8, each 32 values of a matrix or kernel share a scale, and all else is float16."""
    weights, floats = network.state_dict(), torch.float16 if dtype == torch.int8 else dtype
    for key, weight in list(weights.items()):
        if dtype == torch.int8 and weight.ndim > 1 and weight.numel() % _BLOCK == 0:
            blocks = weight.reshape(-1, _BLOCK)
            scales = weights[key + _SCALES] = blocks.abs().amax(1, keepdim=True).to(floats)
            levels = (127 * blocks / scales).nan_to_num().round().clamp(-127, 127)
            weights[key] = levels.to(dtype).view(weight.shape)
        elif weight.is_floating_point():
            weights[key] = weight.to(floats)
    save_tensors(path, weights, describe_network(network))


def load_network(path: Path, device: torch.device) -> Any:
    """The network in float32, frozen and in evaluation mode."""
    weights, header = load_tensors(path)
    for key, levels in list(weights.items()):
        if (scales := weights.pop(key + _SCALES, None)) is not None:
            weights[key] = (levels.view(-1, _BLOCK) * (scales.float() / 127)).view(levels.shape)
    network = build_network(header)
    network.load_state_dict(weights)
    return network.to(device).eval().requires_grad_(False)
