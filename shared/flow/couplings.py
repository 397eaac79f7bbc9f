"""Couplings decide which x0 is paired with which x1. They draw on the CPU from the generator given."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from shared.flow.field import per_sample

Sampler = Callable[[int, torch.Generator], Tensor]
"""`sampler(size, generator)` draws a batch from one distribution."""

Coupling = Callable[[int, torch.Generator], tuple[Tensor, Tensor]]
"""`coupling(size, generator)` draws a batch of pairs (x0, x1)."""

Lookup = Callable[[Tensor], Tensor]
"""`lookup(indices)` gives the same items for the same indices, as `tensor.__getitem__` does."""


def rows(data: Tensor) -> Sampler:
    """Draw rows of `data` with replacement."""
    return lambda size, generator: data[torch.randint(len(data), (size,), generator=generator)]


def gaussian(shape: Sequence[int]) -> Sampler:
    return lambda size, generator: torch.randn(size, *shape, generator=generator)


def independent(start: Sampler, end: Sampler) -> Coupling:
    """The paper's coupling: any x0 with any x1."""
    return lambda size, generator: (start(size, generator), end(size, generator))


def transport_order(x0: Tensor, x1: Tensor) -> Tensor:
    """The permutation of `x1` with the least total squared distance to `x0`."""
    gain = x0.flatten(1).float() @ x1.flatten(1).float().T  # the norms add a constant
    from scipy.optimize import linear_sum_assignment  # a third of a second, which applying a model is spared

    return torch.from_numpy(linear_sum_assignment(gain.numpy(), maximize=True)[1])


def minibatch_transport(start: Sampler, end: Sampler) -> Coupling:
    """Optimal transport within each batch."""

    def draw(size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        x0, x1 = start(size, generator), end(size, generator)
        return x0, x1[transport_order(x0, x1)]

    return draw


def within_class(x0: Tensor, classes0: Tensor, x1: Tensor, classes1: Tensor) -> Coupling:
    """A random row of `x0` with a random row of `x1` of its class. Classes are integers from 0."""
    counts = torch.bincount(classes1, minlength=int(classes0.max()) + 1)
    if not counts[classes0].all():
        raise ValueError("Every class of x0 needs a row in x1.")
    by_class, first = classes1.argsort(stable=True), counts.cumsum(0) - counts

    def draw(size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        chosen = torch.randint(len(x0), (size,), generator=generator)
        classes = classes0[chosen]
        offsets = torch.randint(2**62, (size,), generator=generator) % counts[classes]
        return x0[chosen], x1[by_class[first[classes] + offsets]]

    return draw


def stored_pairs(x0: Lookup, x1: Lookup, count: int) -> Coupling:
    """Item i of `x0` with item i of `x1`, for i below `count`."""

    def draw(size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        chosen = torch.randint(count, (size,), generator=generator)
        return x0(chosen), x1(chosen)

    return draw


def noisy_start(coupling: Coupling, deviation: float) -> Coupling:
    """Add Gaussian noise to each x0, so that the field is learnt around the data and not only on it."""

    def draw(size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        x0, x1 = coupling(size, generator)
        return x0 + deviation * torch.randn(x0.shape, generator=generator), x1

    return draw


def mixture(first: Coupling, second: Coupling, share: float) -> Coupling:
    """Each pair is from `second` with probability `share`."""

    def draw(size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        (x0, x1), (y0, y1) = first(size, generator), second(size, generator)
        swap = per_sample(torch.rand(size, generator=generator) < share, x0)
        return y0.where(swap, x0), y1.where(swap, x1)

    return draw
