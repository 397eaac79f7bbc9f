"""Batch normalisation over the rows of all processes. torch's own `SyncBatchNorm` refuses a CPU."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def synchronise_batch_norm(model: nn.Module) -> None:
    """From now on, all processes must make the same passes through `model` while it trains."""
    for module in model.modules():
        if type(module) is nn.BatchNorm2d and module.training:
            module.forward = partial(_normalise, module)  # type: ignore[method-assign]


def _normalise(norm: Any, x: Tensor) -> Tensor:
    from torch.distributed.nn import all_reduce

    variance, mean = torch.var_mean(x.float(), (0, 2, 3), correction=0)
    own = torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * x[:, 0].numel()
    count, total, squares = all_reduce(own)
    mean, variance = total / count, (squares / count - (total / count) ** 2).clamp(min=0)
    with torch.no_grad():
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
        norm.num_batches_tracked += 1
    gain = norm.weight * (variance + norm.eps).rsqrt()
    return torch.addcmul((norm.bias - gain * mean)[:, None, None], gain[:, None, None], x).to(x.dtype)
