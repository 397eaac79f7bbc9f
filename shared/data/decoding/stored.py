"""An image's values as its file stores them, and a change to what it shows carried back into those."""

import io
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from shared.data.decoding.appearance import to_srgb, upright
from shared.data.decoding.formats import DEEP

_PIXELS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Stored:
    """Upright. `colours` is (H, W, 1 or 3), and `alpha` (H, W, 1) of the same type."""

    colours: np.ndarray
    alpha: np.ndarray | None = None
    profile: bytes | None = None
    level: float = 1.0
    """The stored difference between two neighbouring values of the 8-bit image that is shown."""

    @classmethod
    def of(cls, image: Image.Image) -> Stored:
        """From a decoded 8-bit image. Colours whose profile an RGB result cannot have become sRGB."""
        profile, is_grey = image.info.get("icc_profile"), image.mode in ("1", "L", "LA")
        space = "CMYK" if image.mode == "CMYK" else "L" if is_grey else "RGB"
        shown_through = to_srgb(profile, space)
        keeps = space == "RGB" and _from_srgb(profile) is not None
        if DEEP in image.info and (keeps or shown_through is None):
            samples, level = image.info[DEEP]
        else:
            plain = image.convert("RGBA") if image.has_transparency_data else image
            colours, level = plain.convert("RGB" if space == "CMYK" and not shown_through else space), 1.0
            colours = shown_through.apply(colours) if shown_through and not keeps else colours
            layers = [colours, plain.getchannel("A")] if plain.mode == "RGBA" else [colours]
            samples = np.dstack([np.asarray(layer) for layer in layers])
        samples, bands = upright(samples, image), 1 if samples.shape[2] < 3 else 3
        alpha = samples[..., bands:] if samples.shape[2] > bands else None
        return cls(samples[..., :bands], alpha, profile if keeps else None, level)

    def changed(self, shown: np.ndarray, wanted: np.ndarray) -> Stored:
        """A copy that shows `wanted` where this one shows `shown`. Both are sRGB, uint8 (H, W, 3).

        Only their difference is added, so wherever they are equal, every stored value stays.
        """
        colours = np.array(np.broadcast_to(self.colours, shown.shape))
        transform = _from_srgb(self.profile) if to_srgb(self.profile, "RGB") else None
        rows = max(1, _PIXELS_AT_ONCE // shown.shape[1])
        for top in range(0, len(shown), rows):
            part, before, after = (array[top : top + rows] for array in (colours, shown, wanted))
            if np.array_equal(before, after):
                continue
            if transform:
                before, after = (np.asarray(transform.apply(Image.fromarray(a))) for a in (before, after))
            difference = after.astype(np.int16) - before
            values = part + (difference if self.level == 1 else difference * self.level)
            if part.dtype.kind != "f":
                values = values.round().clip(np.iinfo(part.dtype).min, np.iinfo(part.dtype).max)
            np.copyto(part, values, casting="unsafe", where=difference != 0)
        stays_grey = self.colours.shape[2] == 1 and (colours == colours[..., :1]).all()
        return replace(self, colours=colours[..., :1] if stays_grey else colours)


@lru_cache(16)
def _from_srgb(profile: object) -> ImageCms.ImageCmsTransform | None:
    if isinstance(profile, bytes):
        with suppress(ImageCms.PyCMSError):  # damaged, for other channels, or one that goes one way only
            return ImageCms.buildTransform(ImageCms.createProfile("sRGB"), io.BytesIO(profile), "RGB", "RGB")
    return None
