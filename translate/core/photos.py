"""Between a photo at its own size and the small picture that a model works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from shared.data.pixels.batches import to_pixels, to_tensor

_BAND = 2**21
"""Pixels of a photo that are held as floats at a time."""
_FEATHER = 0.08


class Box(NamedTuple):
    """In a photo's pixels, from its top left corner. It may overhang the photo's edges."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def around(cls, x: float, y: float, side: float) -> Box:
        return cls(x - side / 2, y - side / 2, x + side / 2, y + side / 2)

    @classmethod
    def centred(cls, photo: Image.Image) -> Box:
        """The largest centred square."""
        return cls.around(photo.width / 2, photo.height / 2, min(photo.size))

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    def square(self, scale: float = 1.0) -> Box:
        """The smallest square around this box, times `scale`."""
        side = scale * max(self.width, self.height)
        return self.around((self.left + self.right) / 2, (self.top + self.bottom) / 2, side)

    def rounded(self) -> Box:
        left, top = round(self.left), round(self.top)
        return Box(left, top, left + max(1, round(self.width)), top + max(1, round(self.height)))

    def within(self, photo: Image.Image) -> Box:
        return Box(
            max(self.left, 0), max(self.top, 0), min(self.right, photo.width), min(self.bottom, photo.height)
        )


def cut(photo: Image.Image, box: Box, width: int, height: int) -> np.ndarray:
    """What `box` holds, as uint8 (height, width, 3). Beyond the photo, its edges go on."""
    seen, x, y = box.within(photo), width / box.width, height / box.height
    left, top = (
        min(round((seen.left - box.left) * x), width - 1),
        min(round((seen.top - box.top) * y), height - 1),
    )
    right = min(round((box.right - seen.right) * x), width - 1 - left)
    bottom = min(round((box.bottom - seen.bottom) * y), height - 1 - top)
    part = photo.resize((width - left - right, height - top - bottom), Image.Resampling.BICUBIC, seen)
    return np.pad(np.asarray(part), [(top, bottom), (left, right), (0, 0)], mode="edge")


def inside(frames: np.ndarray, box: Box, photo: Image.Image) -> np.ndarray:
    """`frames` (T, H, W, 3) of `box`, less what overhangs the photo, up to a third on each side."""
    seen, (height, width) = box.within(photo), frames.shape[1:3]
    top, bottom = (
        round(height * min(1 / 3, gap / box.height)) for gap in (seen.top - box.top, box.bottom - seen.bottom)
    )
    left, right = (
        round(width * min(1 / 3, gap / box.width)) for gap in (seen.left - box.left, box.right - seen.right)
    )
    return frames[:, top : height - bottom, left : width - right]


@dataclass(frozen=True)
class LocalAffine:
    """A local affine map, `gain` × picture + `offset`, on values in [-1, 1]; (T, 1, H, W) and (T, 3, H, W).

    It can be enlarged to any size, and the photo then keeps its detail as far as the gain does.
    """

    gain: Tensor
    offset: Tensor

    def on(self, pixels: np.ndarray) -> np.ndarray:
        """The T results for the picture that it was made for."""
        return to_pixels(self.gain * to_tensor(pixels[None]) + self.offset)

    def feathered(self, edges: Sequence[bool] = (True,) * 4) -> LocalAffine:
        """A copy that fades to no change at those of its left, top, right and bottom `edges`."""
        (left, top, right, bottom), (rows, columns) = edges, self.gain.shape[2:]
        weight = _ramp(rows, top, bottom)[:, None] * _ramp(columns, left, right)
        return LocalAffine(1 + weight * (self.gain - 1), weight * self.offset)

    def blend(self, photo: Image.Image, box: Box) -> np.ndarray:
        """`photo` with the last change made in `box`, which is in whole pixels. It fades at inner edges."""
        result, seen = np.array(photo), box.within(photo)
        left, top, right, bottom = map(int, seen)
        rows, columns = self.gain.shape[2:]
        faded = self.feathered(
            [box.left > 0, box.top > 0, box.right < photo.width, box.bottom < photo.height]
        )
        layers = [Image.fromarray(m.numpy()) for m in torch.cat([faded.gain[-1] - 1, faded.offset[-1]])]
        x, y, band = columns / box.width, rows / box.height, max(1, _BAND // (right - left))
        for first in range(top, bottom, band):
            part = result[first : min(first + band, bottom), left:right]
            above, before = first - box.top, left - box.left
            ends = min((before + part.shape[1]) * x, columns), min((above + len(part)) * y, rows)
            size, place = (part.shape[1], len(part)), (before * x, above * y, *ends)
            large = torch.tensor(np.array([m.resize(size, Image.Resampling.BICUBIC, place) for m in layers]))
            part[:] = to_pixels(torch.addcmul(large[1:], 1 + large[:1], to_tensor(part[None])))[0]
        return result


def _ramp(count: int, rises: bool, falls: bool) -> Tensor:
    rise = (torch.arange(count) / (_FEATHER * count)).clamp(max=1).mul(torch.pi / 2).sin().square()
    return (rise if rises else torch.ones(count)) * (rise.flip(0) if falls else 1)
