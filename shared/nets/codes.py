"""The layout of a code, (B, channels, rows, columns).

Its channels are the patch tokens' features, then three colours. A point of a two-way flow is a code with
one more channel, which says the direction.
"""

from collections.abc import Callable

import torch
from torch import Tensor

COLOURS = 3
COLOUR_SCALE = 4.0
"""The colours are the thumbnail, in [-1, 1], times this."""


def features(codes: Tensor) -> Tensor:
    return codes[:, :-COLOURS]


def colours(codes: Tensor) -> Tensor:
    return codes[:, -COLOURS:]


def joined(features: Tensor, colours: Tensor) -> Tensor:
    return torch.cat([features, colours], dim=1)


def thumbnail(codes: Tensor) -> Tensor:
    return colours(codes) / COLOUR_SCALE


def directed(codes: Tensor, backwards: Tensor | bool) -> Tensor:
    """The points for `codes`. A field leaves their direction as it is."""
    flags = torch.as_tensor(backwards).to(codes).view(-1, 1, 1, 1)
    return torch.cat([codes, flags.expand_as(codes[:, :1])], dim=1)


def undirected(points: Tensor) -> Tensor:
    return points[:, :-1]


def is_backwards(points: Tensor) -> Tensor:
    """(B,)"""
    return points[:, -1, 0, 0] > 0.5


def one_way(field: Callable[..., Tensor], backwards: bool) -> Callable[[Tensor, Tensor], Tensor]:
    """A two-way `field` as one on plain codes."""
    return lambda codes, t: undirected(field(directed(codes, backwards), t))
