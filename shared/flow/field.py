"""What a velocity field is."""

from collections.abc import Callable

from torch import Tensor

Field = Callable[[Tensor, Tensor], Tensor]
"""`field(x, t)` takes points (B, ...) and times (B,), and returns velocities shaped like `x`."""


def per_sample(values: Tensor, x: Tensor) -> Tensor:
    """Reshape `values` (B,) to broadcast over `x` (B, ...)."""
    return values.reshape(-1, *[1] * (x.ndim - 1))


def end_guess(x: Tensor, t: Tensor, velocity: Tensor) -> Tensor:
    """Where `x` would be at time 1 if it kept its velocity: `x + (1 - t) v`."""
    return x + per_sample(1 - t, x) * velocity
