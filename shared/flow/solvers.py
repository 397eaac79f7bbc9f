"""Solvers move points along a field, in either direction, and count its evaluations."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from shared.choices import Solver
from shared.errors import UserError
from shared.flow.field import Field

Velocity = Callable[[Tensor, float], Tensor]


def _euler(velocity: Velocity, x: Tensor, t: float, dt: float) -> Tensor:
    return x + dt * velocity(x, t)


def _midpoint(velocity: Velocity, x: Tensor, t: float, dt: float) -> Tensor:
    return x + dt * velocity(_euler(velocity, x, t, dt / 2), t + dt / 2)


def _heun(velocity: Velocity, x: Tensor, t: float, dt: float) -> Tensor:
    first = velocity(x, t)
    return x + dt * (first + velocity(x + dt * first, t + dt)) / 2


_STEPPERS = {"euler": _euler, "midpoint": _midpoint, "heun": _heun}


@dataclass(frozen=True)
class Solution:
    states: Tensor
    """(T, B, ...): the start and the end, or with `keep=True` the state at every time of the grid."""
    times: Tensor
    """(T,)"""
    evaluations: int

    @property
    def end(self) -> Tensor:
        return self.states[-1]


@torch.no_grad()
def solve(
    field: Field,
    start: Tensor,
    steps: int = 100,
    solver: Solver = "euler",
    *,
    reverse: bool = False,
    span: tuple[float, float] = (0.0, 1.0),
    keep: bool = False,
    tolerance: float = 1e-5,
) -> Solution:
    """Carry `start` (B, ...) across `span` in `steps` equal steps, or back across it with `reverse`.

    The adaptive solver (Dormand-Prince) chooses its own steps so that every sample meets `tolerance`;
    `steps` then only says where `keep` records.
    """
    if steps < 1:
        raise UserError(f"A solver needs at least one step, not {steps}.")
    evaluations = 0

    def velocity(x: Tensor, t: float) -> Tensor:
        nonlocal evaluations
        evaluations += 1
        return field(x, x.new_full((len(x),), t)).to(x.dtype)

    first, last = reversed(span) if reverse else span
    grid = torch.linspace(first, last, steps + 1, dtype=torch.float64)
    times = grid if keep else grid[[0, -1]]
    if solver == "adaptive":
        states = _adaptive(velocity, start, times, tolerance)
    else:
        x, kept = start, [start]
        for t, after in pairwise(grid.tolist()):
            x = _STEPPERS[solver](velocity, x, t, after - t)
            if keep:
                kept.append(x)
        states = torch.stack(kept if keep else [start, x])
    return Solution(states, times.float(), evaluations)


def _adaptive(velocity: Velocity, start: Tensor, times: Tensor, tolerance: float) -> Tensor:
    from torchdiffeq import odeint

    low, high = times.min().item(), times.max().item()
    times = times.to(start)
    options = {
        "norm": lambda error: error.reshape(len(start), -1).square().mean(1).sqrt().max(),
        "step_t": times[-1:],  # land on the end: the field is not trained beyond it
        "dtype": start.dtype,
    }
    return odeint(
        lambda t, x: velocity(x, min(max(t.item(), low), high)),
        start,
        times,
        rtol=tolerance,
        atol=tolerance,
        method="dopri5",
        options=options,
    )
