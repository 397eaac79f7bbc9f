"""Where a subject lies in a photo: a square that may be turned."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from translate.core.photos import Box, LocalAffine, cut


class Pose(NamedTuple):
    """A similarity transform: the centre and the side in pixels, and the clockwise angle in radians."""

    x: float
    y: float
    side: float
    angle: float = 0.0

    @classmethod
    def of(cls, box: Box) -> Pose:
        box = box.square().rounded()
        return cls((box.left + box.right) / 2, (box.top + box.bottom) / 2, box.width)

    @property
    def box(self) -> Box:
        """The upright square around it, in whole pixels."""
        return Box.around(self.x, self.y, self.side * self._spread).rounded()

    def within(self, inner: Pose) -> Pose:
        """`inner`, which is given in sides of this square from its centre, in the photo's terms."""
        step = self.side * complex(inner.x, inner.y) * complex(math.cos(self.angle), math.sin(self.angle))
        angle = math.remainder(self.angle + inner.angle, math.tau)
        return Pose(self.x + step.real, self.y + step.imag, self.side * inner.side, angle)

    def overlaps(self, other: Pose) -> bool:
        """Whether the centre of one is in the middle of the other."""
        return math.hypot(other.x - self.x, other.y - self.y) < 0.35 * max(self.side, other.side)

    def overhang(self, photo: Image.Image) -> float:
        """About the share of it that lies beyond `photo`."""
        along = np.linspace(-0.45, 0.45, 10)
        centres = (self.within(Pose(x, y, 0)) for x in along for y in along)
        return float(
            np.mean([not (0 <= at.x <= photo.width and 0 <= at.y <= photo.height) for at in centres])
        )

    def cut(self, photo: Image.Image, size: int) -> np.ndarray:
        """What it holds, turned upright: uint8 (size, size, 3)."""
        margin = round(size * (self._spread - 1) / 2)
        around = Image.fromarray(cut(photo, self.box, size + 2 * margin, size + 2 * margin))
        upright = around.rotate(math.degrees(self.angle), Image.Resampling.BICUBIC)
        return np.asarray(upright)[margin : margin + size, margin : margin + size]

    def placed(self, change: LocalAffine) -> LocalAffine:
        """A `change` of the upright square, as one of `box`."""
        cos, sin = (self._spread * part for part in (math.cos(self.angle), math.sin(self.angle)))
        side = round(change.gain.shape[-1] * self._spread)
        grid = F.affine_grid(torch.tensor([[[cos, sin, 0], [-sin, cos, 0]]]), [1, 1, side, side], False)

        def turned(maps: Tensor) -> Tensor:
            return F.grid_sample(maps, grid.expand(len(maps), -1, -1, -1), "bicubic", align_corners=False)

        change = change.feathered()
        return LocalAffine(1 + turned(change.gain - 1), turned(change.offset))

    @property
    def _spread(self) -> float:
        return abs(math.cos(self.angle)) + abs(math.sin(self.angle))
