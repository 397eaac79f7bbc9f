"""AdamW, and Muon (Jordan et al. 2024) for the hidden layers' weights."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from shared.devices import has_bfloat16

_NARROWEST = 16
_MOMENTUM = 0.9


@dataclass
class AdamW:
    """torch's fused step on groups of `params` with their `lr`.

    torch's own class imports its compiler, which takes longer than a whole adaptation's training.
    """

    param_groups: list[dict[str, Any]]
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    state: dict[Tensor, dict[str, Tensor]] = field(default_factory=dict)

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            states = [self._state(weight, "exp_avg", "exp_avg_sq") for weight in weights]
            beta1, beta2 = group.get("betas", self.betas)
            adamw(
                weights,
                grads=[weight.grad for weight in weights],
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                beta1=beta1,
                beta2=beta2,
                lr=group["lr"],
                weight_decay=group.get("weight_decay", self.weight_decay),
                eps=1e-8,
                fused=True,
                amsgrad=False,
                maximize=False,
            )

    def _state(self, weight: Tensor, *moments: str) -> dict[str, Tensor]:
        if weight not in self.state:
            self.state[weight] = {name: torch.zeros_like(weight) for name in moments}
            self.state[weight]["step"] = torch.zeros((), device=weight.device)
        return self.state[weight]


class Muon(AdamW):
    """In the first group, matrices and kernels step along their orthogonalised momentum.

    Steps are as large as AdamW's (Liu et al. 2025), so one rate serves both. torch's own Muon takes no
    convolutions, and computes in bfloat16 also where that is emulated.
    """

    @torch.no_grad()
    def step(self) -> None:
        group, alike = self.param_groups[0], defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None and weight.ndim in (2, 4) and min(weight.shape[:2]) >= _NARROWEST:
                momentum = self._state(weight, "momentum")["momentum"]
                ahead = weight.grad.lerp_(momentum.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                alike[weight.shape].append((weight, ahead.flatten(1)))
                weight.grad = None  # AdamW passes over it
        for pairs in alike.values():
            steps = orthogonalised(torch.stack([ahead for _, ahead in pairs]))
            size = 0.2 * max(steps.shape[1:]) ** 0.5 * group["lr"]
            for (weight, _), step in zip(pairs, steps, strict=True):
                weight.mul_(1 - group["lr"] * self.weight_decay).sub_(step.view_as(weight), alpha=size)
        super().step()


def orthogonalised(matrices: Tensor) -> Tensor:
    """(B, m, n) with every singular value brought near 1, by five Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT.contiguous()
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = (x.bfloat16() if has_bfloat16(x.device) else x).contiguous()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)
