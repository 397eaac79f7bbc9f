"""How straight a flow is, and how far it moves its points. Both are means per coordinate."""

from torch import Tensor

from shared.flow.field import Field
from shared.flow.solvers import solve


def transport_cost(x0: Tensor, x1: Tensor) -> float:
    """The mean of `(x1 - x0)²`."""
    return (x1 - x0).square().mean().item()


def straightness(
    field: Field, start: Tensor, steps: int = 100, span: tuple[float, float] = (0.0, 1.0)
) -> float:
    """The mean over t of `((z1 - z0) - v(z_t, t))²` along Euler paths from `start`. Zero when straight.

    On such a path `z1 - z0` is the mean velocity, so this is the velocity's variance over time.
    """
    seen, mean, squares = 0, start.new_zeros(()), start.new_zeros(())

    def watched(x: Tensor, t: Tensor) -> Tensor:
        nonlocal seen, mean, squares
        velocity = field(x, t)
        seen += 1
        surprise = velocity - mean
        mean = mean + surprise / seen
        squares = squares + (surprise * (velocity - mean)).mean()
        return velocity

    solve(watched, start, steps, span=span)
    return squares.item() / steps
