"""Where a photo may change: which tokens the flow moves in earnest, and which pixels belong to them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.appearance import appearance, log_contrast, measured_appearance
from shared.nets.bilateral import bilateral_mean
from shared.nets.codes import colours

_PLAIN_CHANGE = 3.0
"""This much change of appearance is large, though the sky at dusk changes far more than the woods."""
_SQUARE = 4
"""The side in pixels of the squares that the matte compares."""
_CONTRAST_TOLERANCE, _COLOUR_TOLERANCE = 0.4, 0.5
_AGREEMENT = 0.35, 0.65
"""The shares of look-alikes with an open gate at which the matte begins to open, and is open."""


class Gate(nn.Module):
    """How far each token may change: the length of its move along what most images' largest moves share.

    So a horse opens it, and a sea that the other set happens to lack does not.
    """

    metrics: Tensor
    """For each direction, (C, C). A large move has a length of 1 after it."""
    scales: Tensor
    """For each direction, what brings the moves to about unit variance."""

    def __init__(self, channels: int, low: float, high: float) -> None:
        super().__init__()
        self.low, self.high = low, high
        self.register_buffer("metrics", torch.eye(channels).repeat(2, 1, 1))
        self.register_buffer("scales", torch.ones(2))

    def fit(self, moves: Tensor, backwards: bool) -> None:
        """Learn one direction's metric from the flow's `moves` (n, C, H, W) of training images."""
        tokens = moves.flatten(2).mT
        weighted = tokens * appearance(tokens, -1).square().sum(-1, keepdim=True)
        weighted = F.normalize(weighted.flatten(1), dim=1).view(-1, tokens.shape[-1])
        metric = weighted.T @ weighted
        large = _large(tokens @ metric) * (_PLAIN_CHANGE / _large(appearance(tokens, -1))).clamp(max=1)
        self.metrics[int(backwards)] = metric / large.clamp(min=1e-9)
        self.scales[int(backwards)] = 1 / moves.square().mean().sqrt().clamp(min=1e-3)

    def forward(self, moves: Tensor, backwards: Tensor) -> Tensor:
        """(B, 1, rows, columns), from 0 to 1."""
        return _ramp(self.lengths(moves, backwards), self.low, self.high)

    def lengths(self, moves: Tensor, backwards: Tensor) -> Tensor:
        """(B, 1, rows, columns), as shares of a large move."""
        with torch.autocast(moves.device.type, enabled=False):
            return (self.metrics[backwards.long()] @ moves.flatten(2)).norm(dim=1).view_as(moves[:, :1])


def matte(photos: Tensor, gates: Tensor, radius: float) -> Tensor:
    """`gates` on a finer grid, shut where most of what looks alike within `radius` tokens is shut.

    The sky beside a horse's neck shares its tokens, but looks like the sky further off, and so stays.
    This is joint bilateral upsampling (Kopf et al. 2007).
    """
    looks = measured_appearance(photos, _SQUARE)
    fine = F.interpolate(gates, looks.shape[2:], mode="bilinear")
    traits = [log_contrast(looks)[:, :1] / _CONTRAST_TOLERANCE, colours(looks) / _COLOUR_TOLERANCE]
    reach, is_open = radius * fine.shape[2] / gates.shape[2], fine.amax((0, 1)) > 0
    agreement = bilateral_mean(fine, torch.cat(traits, dim=1), reach, 2, is_open)
    return (2 * fine).clamp(max=1) * _ramp(agreement, *_AGREEMENT)


def _large(moves: Tensor) -> Tensor:
    """Of `moves` (n, tokens, C): the length that the largest reach in a usual image."""
    return moves.norm(dim=-1).quantile(0.97, dim=1).median()


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)
