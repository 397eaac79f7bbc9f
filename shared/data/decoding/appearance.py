"""An 8-bit image as a viewer shows it: upright, in sRGB, and over white. Bad metadata is ignored."""

import io
import math
from functools import lru_cache

import numpy as np
from PIL import ExifTags, Image, ImageCms

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ROWS_BECOME_COLUMNS, _LAST_ROW_COMES_FIRST = (5, 6, 7, 8), (3, 4, 6, 7)
_PIXELS_AT_ONCE = 2**20


def as_shown(image: Image.Image, reduction: int = 1) -> Image.Image:
    """RGB, ``reduction`` times smaller. Working in strips keeps a large image from being copied whole."""
    turn = orientation(image)
    sideways = turn in _ROWS_BECOME_COLUMNS
    width, height = (math.ceil(side / reduction) for side in image.size)
    shown = Image.new("RGB", (height, width) if sideways else (width, height), None)
    rows = reduction * max(1, _PIXELS_AT_ONCE // (image.width * reduction))
    for top in range(0, image.height, rows):
        strip = _in_srgb(image.crop((0, top, image.width, min(top + rows, image.height))))
        strip = strip.reduce(reduction) if reduction > 1 else strip
        start = top // reduction
        if turn in _LAST_ROW_COMES_FIRST:
            start = height - start - strip.height
        upright = strip.transpose(_UPRIGHT[turn]) if turn in _UPRIGHT else strip
        shown.paste(upright, (start, 0) if sideways else (0, start))
    return shown


def is_as_shown(image: Image.Image) -> bool:
    """Whether ``as_shown`` would only copy ``image``."""
    is_plain = image.mode == "RGB" and not image.has_transparency_data and orientation(image) not in _UPRIGHT
    return is_plain and to_srgb(image.info.get("icc_profile"), "RGB") is None


def orientation(image: Image.Image) -> int:
    """The EXIF orientation. ``ImageOps.exif_transpose`` also rewrites other tags, and fails on bad ones."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # A malformed block raises any of several types.
        return 1


def upright(samples: np.ndarray, image: Image.Image) -> np.ndarray:
    """A view of ``samples`` (H, W, bands), turned as ``image`` is when it is shown."""
    turn = orientation(image)
    samples = samples[:: -1 if turn in _LAST_ROW_COMES_FIRST else 1, :: -1 if turn in (2, 3, 7, 8) else 1]
    return samples.swapaxes(0, 1) if turn in _ROWS_BECOME_COLUMNS else samples


def _in_srgb(image: Image.Image) -> Image.Image:
    space = {"CMYK": "CMYK", "L": "L", "LA": "L"}.get(image.mode, "RGB")
    transform = to_srgb(image.info.get("icc_profile"), space)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if transform is not None:
        return transform.apply(image.convert(space))
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(16)
def to_srgb(profile: object, space: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged, is for other channels, or is one of sRGB's many copies."""
    if not isinstance(profile, bytes):
        return None
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), space, "RGB")
    except ImageCms.PyCMSError:
        return None
    probe = Image.frombytes(space, (32, 32), np.random.default_rng(0).bytes(4 * 32 * 32))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).mean() > 0.5 else None
