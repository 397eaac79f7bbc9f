"""Objectives score a predicted velocity against its target. All are means over the batch."""

import math
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

from shared.flow.field import end_guess

# torch's forward mode uses a deprecated part of torch when it first loads.
warnings.filterwarnings("ignore", "`torch.jit.script` is not supported")

Objective = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""`objective(velocity, target, x_t, t)` gives a scalar. One that holds a network is an `nn.Module`."""


def squared_error(velocity: Tensor, target: Tensor, x: Tensor, t: Tensor) -> Tensor:
    return (target - velocity).square().mean()


def pseudo_huber(velocity: Tensor, target: Tensor, x: Tensor, t: Tensor) -> Tensor:
    """`sqrt(‖r‖² + c²) - c` with `c = 0.00054 sqrt(d)`, divided by `sqrt(d)`: far pairs count less."""
    c = 0.00054
    return ((target - velocity).flatten(1).square().mean(1) + c**2).sqrt().mean() - c


def feature_error(h: Callable[[Tensor], Tensor], x: Tensor, residual: Tensor) -> Tensor:
    """Eq. 20: the mean square of `J_h(x) residual`, differentiable in `residual`.

    Forward mode gives `u = J r`. The gradient in r is `2 Jᵀ u / n`, one ordinary backward pass
    through h, so neither the Jacobian nor a second derivative is ever formed.
    """
    with torch.enable_grad():
        point = x.detach().requires_grad_()
        with forward_ad.dual_level(), _ForwardModeOnMps() if x.is_mps else nullcontext():
            features, tangent = forward_ad.unpack_dual(h(forward_ad.make_dual(point, residual.detach())))
        assert tangent is not None
        u = tangent.detach().to(residual.dtype)
        (pulled_back,) = torch.autograd.grad(features, point, u.to(features.dtype))
    zero_with_gradient = (2 / u.numel() * pulled_back * (residual - residual.detach())).sum()
    return u.square().mean() + zero_with_gradient


class _ForwardModeOnMps(TorchFunctionMode):
    """MPS's own `linear` and `max_pool2d` have no forward derivative. These equal forms have one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return {F.linear: self._linear, F.max_pool2d: self._max_pool}.get(func, func)(*args, **kwargs or {})

    @staticmethod
    def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return input @ weight.T + (0 if bias is None else bias)

    @staticmethod
    def _max_pool(*args: Any, **kwargs: Any) -> Tensor:
        return F.max_pool2d_with_indices(*args, **kwargs)[0]


class FeatureObjective(nn.Module):
    """`share` × Eq. 20 + (1 - `share`) × squared error, for a frozen feature map `h`.

    Eq. 20 alone leaves the Jacobian's null space free; the squared error holds it.
    """

    gain: Tensor

    def __init__(self, h: nn.Module, share: float = 1.0) -> None:
        super().__init__()
        self.h = h.requires_grad_(False)
        self.share = share
        self.register_buffer("gain", torch.ones(()))

    def calibrate(self, x: Tensor, residual: Tensor) -> None:
        """Scale Eq. 20 to equal the squared error on this batch, so that `share` means the same for any h."""
        error = feature_error(self.h.eval(), x, residual).item()
        self.gain.fill_(residual.square().mean().item() / error if 0 < error < math.inf else 1.0)

    def forward(self, velocity: Tensor, target: Tensor, x: Tensor, t: Tensor) -> Tensor:
        eq20 = self.gain * feature_error(self.h.eval(), x, target - velocity)
        return self.share * eq20 + (1 - self.share) * squared_error(velocity, target, x, t)


class EndPointObjective(nn.Module):
    """`distance(a, b)`, such as LPIPS, between the predicted end point and the true one."""

    def __init__(self, distance: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.distance = distance

    def forward(self, velocity: Tensor, target: Tensor, x: Tensor, t: Tensor) -> Tensor:
        return self.distance(end_guess(x, t, velocity), end_guess(x, t, target)).mean()
