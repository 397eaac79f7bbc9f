"""Find the `Preprocessing` that does what the user's transform does, by watching it work on images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from adapt.own.preprocessing import Changes, Preprocessing, coordinate_descent, triple
from shared.errors import UserError
from shared.nets.framing import KERNELS, Framing

TOLERANCE = 0.5
"""The mean difference, in levels of 255, that rounding explains."""
_ADVICE = (
    "A run stores resizing, a central crop or padding, the order of channels, a mean and a deviation; "
    "do any other step in the module's forward."
)

Transform = Callable[[Image.Image], Any]


def prepared(transform: Transform, image: Image.Image) -> np.ndarray:
    """The transform's result as float32 (channels, height, width)."""
    try:
        result = transform(image.copy())
        result = result["pixel_values"] if hasattr(result, "keys") else result  # a Hugging Face processor's
        array = np.asarray(result.cpu() if isinstance(result, torch.Tensor) else result, np.float32)
    except Exception as error:  # The user's code may raise anything.
        raise UserError(
            f"The transform must turn a PIL image into a tensor, and failed: {error!r}."
        ) from error
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    if array.ndim != 3 or len(array) not in (1, 3):
        raise UserError(f"The transform gives the shape {array.shape}, not (1 or 3, height, width).")
    return array


def recovered(transform: Transform, images: Sequence[Image.Image]) -> Preprocessing:
    """`images` are some of the user's own. A transform that no `Preprocessing` equals on them is refused."""
    results = [prepared(transform, image) for image in images]
    if not all(
        np.array_equal(prepared(transform, images[n % len(images)]), results[n % len(images)])
        for n in range(12)
    ):
        raise UserError("The transform is random; give the one for evaluation, without augmentation.")
    if len({result.shape for result in results}) > 1:
        raise UserError("The transform's results differ in size; end it with a resize or crop to one size.")
    size: Any = results[0].shape[1:]
    black, white, red = (
        np.resize(
            prepared(transform, Image.new("RGB", images[0].size, colour))[:, size[0] // 2, size[1] // 2], 3
        )
        for colour in ("black", "white", "red")
    )
    if not (white > black).all():
        raise UserError(f"The transform does not treat each pixel's colour alike in every image. {_ADVICE}")
    std, redness = 1 / (white - black).astype(float), (red - black) / (white - black)
    mean = -black * std

    def levels(image: Image.Image) -> np.ndarray:
        return 255 * (prepared(transform, image).transpose(1, 2, 0) * std + mean)

    def error(framing: Framing, pairs: list[tuple[Image.Image, np.ndarray]]) -> float:
        return round(float(np.mean([np.abs(framing(image) - wanted).mean() for image, wanted in pairs])), 3)

    channels: Any = "grey" if np.ptp(redness) < 0.5 else "rgb" if redness[0] > 0.5 else "bgr"
    probes = [(image, found) for image in _probes(size) if (found := levels(image)).shape[:2] == size]
    best = Framing(size, size, channels=channels)  # also for a transform that takes images of one size only
    if probes:
        best = _searched(best, levels, lambda framing: error(framing, probes))
    if (difference := max(error(best, [(image, levels(image))]) for image in images)) > TOLERANCE:
        raise UserError(f"The transform could not be reproduced (off by {difference:.1f} of 255). {_ADVICE}")
    mean, std = ([float(f"{value:.6g}") for value in part] for part in (mean.round(6) + 0.0, std))
    return Preprocessing(best, triple(mean), triple(std))


def _searched(
    start: Framing, levels: Callable[[Image.Image], np.ndarray], loss: Callable[[Framing], float]
) -> Framing:
    """A centred white square shows the scale, and a long black strip the padding. The rest is searched."""
    square = Image.new("RGB", (960, 960))
    square.paste("white", (240, 240, 720, 720))
    seen, (height, width) = levels(square)[..., 0] / 255, start.size
    high, wide = round(2 * seen[:, width // 2].sum()), round(2 * seen[height // 2].sum())
    start = replace(
        start, resized=(high, wide), fill=round(float(levels(square.crop((0, 0, 960, 96)))[0, 0, 0]))
    )
    fits = [{"fit": fit, "square_first": False} for fit in ("squash", "crop", "pad", "none")]
    fits += [{"fit": fit, "square_first": True} for fit in ("crop", "pad")]
    sides = [(high + step, wide + step) for step in range(-2, 3) if min(high, wide) + step > 0]
    axes: list[Changes] = [
        [fit | {"resized": resized} for fit in fits for resized in ((high, wide), start.size)],
        [{"resized": resized} for resized in sides],
        [{"round_size": size, "round_offset": offset} for size in (False, True) for offset in (True, False)],
        [{"interpolation": name} for name in KERNELS],
        [{"eight_bits": True}, {"eight_bits": False}],
        [{"fill": 0}],
    ]
    return coordinate_descent(start, axes, loss)


def _probes(size: tuple[int, int]) -> list[Image.Image]:
    """Coarse and fine colour noise, in shapes whose margins round in each of the ways."""
    rng, side = np.random.default_rng(0), max(64, *size)
    images = []
    for high, wide in [(1.31, 1.77), (1.93, 1.24), (0.71, 0.87), (1.15, 1.42), (1.58, 1.37), (1.2, 2.03)]:
        shape = (round(high * side), round(wide * side))
        coarse = Image.fromarray(rng.integers(30, 226, (7, 7, 3), np.uint8)).resize(shape[::-1], 2)
        images.append(
            Image.fromarray((np.asarray(coarse) + rng.integers(-30, 30, (*shape, 3))).astype(np.uint8))
        )
    return images
