"""Drawing on pixels: the flow runs on a small copy, and its change is carried to the photo."""

import torch.nn.functional as F
from torch import Tensor

from shared import seeds
from shared.data.pixels.batches import to_tensor
from translate.core.drawing import Drawing, Request, Translation
from translate.core.photos import Box, LocalAffine, cut

_LONGEST = 4
"""A scene that is more times as wide as high, or as high as wide, is squeezed."""
_WINDOW = 5
"""The side, in the model's pixels, over which light and contrast are measured."""


class PixelDrawing(Drawing):
    def __call__(self, request: Request) -> Translation:
        photo, box, crop = request.photo, request.box, request.crop
        whole = Box.centred(photo) if crop else Box(0, 0, *photo.size)
        box = whole if box is None else box.square() if crop else box.within(photo)
        pixels = cut(photo, box, *working_size(box, self.record.size, self.model.network.config.stride))  # type: ignore[arg-type]
        before = to_tensor(pixels[None])
        noise = (0 if request.reverse else self.record.noise) * seeds.noise(
            request.seed, [0], before.shape[1:]
        )
        after, evaluations = request.follow(before, noise, request.reverse)
        change = scene_change(before, after.clamp(-1, 1), tones_only=self.record.scenes and not crop)
        return request.composite(change, box, pixels, evaluations)


def working_size(box: Box, size: int, stride: int) -> tuple[int, int]:
    """A width and a height in about the shape of `box`, the shorter of them `size`."""
    shorter = min(box.width, box.height)
    width, height = (min(side / shorter, _LONGEST) * size for side in (box.width, box.height))
    return round(width / stride) * stride, round(height / stride) * stride


def scene_change(before: Tensor, after: Tensor, tones_only: bool = False) -> LocalAffine:
    """From one picture to each of `after`. Finer detail gains or loses contrast as its surroundings do.

    With `tones_only`, just the local colour, light and contrast are taken over, as in a guided filter
    (He et al. 2010), so that no shape of the scene is redrawn.
    """
    gain = (_contrast(after) + 0.02) / (_contrast(before) + 0.02)
    if not tones_only:
        return LocalAffine(gain.clamp(max=1.0), after - gain.clamp(max=1.0) * before)
    gain = gain.clamp(max=1.5)
    return LocalAffine(_mean(gain), _mean(_mean(after) - gain * _mean(before)))


def _mean(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, _WINDOW, 1, _WINDOW // 2, count_include_pad=False)


def _contrast(images: Tensor) -> Tensor:
    return (_mean(images.square()) - _mean(images).square()).mean(1, keepdim=True).clamp(min=0).sqrt()
