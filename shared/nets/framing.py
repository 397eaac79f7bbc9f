"""How an image of any size becomes a network's input: one description, run by Pillow or by torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

Fit = Literal["squash", "crop", "pad", "none"]
Channels = Literal["rgb", "bgr", "grey"]
_MOST_PIXELS = 2**24
"""Past this, as when a thin strip is enlarged, only the part that is kept is computed."""


def _cubic(x: Tensor, a: float) -> Tensor:
    x = x.abs()
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    return torch.where(x < 1, near, far * (x < 2))


def _box(x: Tensor) -> Tensor:
    return ((x > -0.5) & (x <= 0.5)).float()


def _triangle(x: Tensor) -> Tensor:
    return (1 - x.abs()).clamp_min(0)


def _lanczos(x: Tensor) -> Tensor:
    angle = torch.pi * x.abs().clamp(1e-4, 3)
    return 3 * angle.sin() * (angle / 3).sin() / angle.square() * (x.abs() < 3)


KERNELS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "bilinear": lambda x, scale: _triangle(x / scale),
    "bicubic": lambda x, scale: _cubic(x / scale, -0.5),
    "lanczos": lambda x, scale: _lanczos(x / scale),
    "box": lambda x, scale: _box(x / scale),
    "nearest": lambda x, scale: _box(x),
    "opencv-bilinear": lambda x, scale: _triangle(x),
    "opencv-bicubic": lambda x, scale: _cubic(x, -0.75),
    "opencv-area": lambda x, scale: ((scale + 1) / 2 - x.abs()).clamp(0, 1),
}
"""The weight of an input pixel at distance `x`, when `scale` of them (at least one) make an output pixel."""


@dataclass(frozen=True)
class Framing:
    """Resize an image, and cut out its centre. The defaults are torchvision's Resize and CenterCrop."""

    size: tuple[int, int]
    """The result's height and width."""
    resized: tuple[int, int]
    """What `squash` resizes to. With its proportions kept, the image covers this or is padded to it."""
    fit: Fit = "squash"
    interpolation: str = "bilinear"
    channels: Channels = "rgb"
    fill: int = 0
    """The grey of the padding."""
    square_first: bool = False
    """Whether the image is cropped or padded to a square before it is resized."""
    round_size: bool = False
    """Whether the resized image's free side is rounded to the nearest pixel, and not down."""
    round_offset: bool = True
    """Whether half of an odd margin is rounded to even, and not towards zero."""
    eight_bits: bool = True
    """Whether resized pixels are rounded to whole levels, as they are unless a float tensor is resized."""

    def __call__(self, image: Image.Image) -> np.ndarray:
        """The RGB `image` as (height, width, 3), from 0 to 255."""
        height, width = self._scaled(image.height, image.width)
        is_pillows = self.eight_bits and self.interpolation.upper() in Image.Resampling.__members__
        is_plain = height >= self.size[0] and width >= self.size[1] and height * width <= _MOST_PIXELS
        if not is_pillows or not is_plain or self.square_first:
            pixels = self.of_tensor(torch.tensor(np.asarray(image))[None])[0].permute(1, 2, 0).numpy()
            return pixels.astype(np.uint8) if self.eight_bits else pixels
        top, left = self._offset(height - self.size[0]), self._offset(width - self.size[1])
        image = image.convert("L") if self.channels == "grey" else image
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        framed = image.crop((left, top, left + self.size[1], top + self.size[0])).convert("RGB")
        return np.asarray(framed)[..., :: -1 if self.channels == "bgr" else 1]

    def of_tensor(self, images: Tensor) -> Tensor:
        """RGB (B, H, W, 3) -> float (B, 3, height, width), from 0 to 255.

        Each axis is one matrix product, which every ONNX runtime computes alike. Their Resize differs.
        """
        x = images.permute(0, 3, 1, 2).float()
        if self.channels == "grey":
            x = (0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]).round()
        lengths = [torch.full((1,), length) for length in images.shape[1:3]]
        windows = lengths
        if self.square_first:
            windows = [(torch.maximum if self.fit == "pad" else torch.minimum)(*lengths)] * 2
        scaled, reach = self._scaled(*windows), torch.arange(images.shape[1] + images.shape[2])
        for axis in (1, 0):  # Pillow's order, but for tall images, which then differ by its rounding
            pixels = torch.arange(images.shape[1 + axis]) - self._offset(lengths[axis] - windows[axis])
            outputs = torch.arange(self.size[axis])[:, None] + self._offset(scaled[axis] - self.size[axis])
            weights, whole = (
                self._weights(at, windows[axis], outputs, scaled[axis]) for at in (pixels, reach)
            )
            weights = weights / whole.sum(1, keepdim=True).clamp_min(1e-6)
            weights, x = weights[None, None], x - self.fill  # OpenVINO would add those axes in bfloat16.
            x = (x @ weights.mT if axis else weights @ x) + self.fill
            if self.eight_bits and not (axis and self.interpolation.startswith("opencv")):
                x = (x + 0.5001).floor().clamp(0, 255)  # Halves go up, whatever the sum's rounding error.
        return x[:, {"rgb": [0, 1, 2], "bgr": [2, 1, 0], "grey": [0, 0, 0]}[self.channels]]

    def _weights(self, pixels: Tensor, length: Tensor, outputs: Tensor, scaled: Any) -> Tensor:
        """Distances are integers until they are small, so that a runtime's low precision cannot blur them."""
        distances = ((2 * pixels + 1) * scaled - (2 * outputs + 1) * length).float() / (2 * scaled)
        inside = (pixels >= 0) & (pixels < length) & (outputs >= 0) & (outputs < scaled)
        return KERNELS[self.interpolation](distances, (length / scaled).clamp_min(1)) * inside

    def _scaled(self, height: Any, width: Any) -> tuple[Any, Any]:
        """The resized image's sides. This and `_offset` take whole numbers, or tensors of them."""
        if self.fit in ("squash", "none"):
            return self.resized if self.fit == "squash" else (height, width)
        high, wide = self.resized
        by_height = 1 * (
            high * width >= wide * height if self.fit == "crop" else high * width <= wide * height
        )
        new, old = wide + by_height * (high - wide), width + by_height * (height - width)
        half = old // 2 if self.round_size else 0
        return (height * new + half) // old, (width * new + half) // old

    def _offset(self, margin: Any) -> Any:
        sign = 1 - 2 * (margin < 0)
        half = abs(margin) // 2
        is_odd_twice = (abs(margin) - 2 * half) * (half - 2 * (half // 2))
        return sign * (half + is_odd_twice if self.round_offset else half)
