"""The paths that a first flow can be trained on, by name."""

import math

import torch
from torch import Tensor

from shared.flow.field import Field, per_sample
from shared.flow.paths import STRAIGHT, VE, VP, Coefficients, FlowPath, SubVP
from shared.generate.settings import PathName


class Normalised(FlowPath):
    """A curved path as its network sees it, with points and velocities scaled to about unit variance.

    VE's points start a hundred times as large as an image, and its speed falls by four orders of
    magnitude. The scaling weights the loss over time and leaves its minimiser as it is.
    """

    def __init__(self, path: FlowPath) -> None:
        self.path, self.end, self.start_scale = path, path.end, path.start_scale

    def coefficients(self, t: Tensor) -> Coefficients:
        alpha, beta, d_alpha, d_beta = self.path.coefficients(t)
        size, speed = self._scales(t)
        return alpha / size, beta / size, d_alpha / speed, d_beta / speed

    def field(self, network: Field) -> Field:
        """The velocity along the path itself, from a `network` that was fitted to this view of it."""

        def velocity(x: Tensor, t: Tensor) -> Tensor:
            size, speed = (per_sample(scale, x) for scale in self._scales(t))
            return speed * network(x / size, t)

        return velocity

    def _scales(self, t: Tensor) -> tuple[Tensor, Tensor]:
        alpha, beta, d_alpha, d_beta = self.path.coefficients(t)
        return torch.hypot(alpha, beta), torch.hypot(d_alpha, d_beta)


def named_path(name: PathName, shape: tuple[int, ...]) -> FlowPath:
    """The path to train on, for images of `shape` in [-1, 1]."""
    if name == "straight":
        return STRAIGHT
    diameter = 2 * math.sqrt(math.prod(shape))
    return Normalised({"vp": VP(), "sub-vp": SubVP(), "ve": VE(diameter)}[name])
