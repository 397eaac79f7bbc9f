"""Decode a file with Pillow or, where Pillow would lose bits or bands, with tifffile and imagecodecs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin, TiffImagePlugin

from shared.data.decoding import Unsupported
from shared.data.decoding.appearance import orientation
from shared.data.decoding.budget import reserved
from shared.data.decoding.depth import to_eight_bits

MAX_PIXELS = 250_000_000
# Named one by one because some of Pillow's other decoders start an external program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM", "JPEG2000", "HEIF")
DEEP = "deep samples"
"""The entry of ``info`` in which a reduced image has the file's own samples, and the width of one level."""

pillow_heif.register_heif_opener()
# Pillow refuses, from the header alone, an image of more than twice its own limit.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Editors leave megabytes of XMP.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # Bad EXIF tags.
for _library in ("tifffile", "imagecodecs"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)

_BYTES_PER_PIXEL = 8
"""The decoded image and its RGB copy. Some decoders hold more:"""
_COSTLY = {"WEBP": 20, "AVIF": 20, "HEIF": 20, "JPEG2000": 28}
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED, _ALPHA = 1, 2
_GDAL_NO_DATA = 42113


@contextmanager
def decoded(file: BinaryIO, at_least: int | None) -> Iterator[Image.Image]:
    """The first frame, loaded. Its share of the memory budget covers one RGB copy, and ends with it."""
    header = file.read(26)
    file.seek(0)
    page = _first_page(file) if header.startswith(tuple(TiffImagePlugin.PREFIXES)) else None
    if page is not None and _is_beyond_pillow(page):
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise Image.DecompressionBombError
        cost = 2 * page.nbytes + 4 * page.imagewidth * page.imagelength
        with reserved(cost), closing(_read_page(page)) as image:
            yield image
        return

    image = Image.open(file, formats=FORMATS)
    is_deep_png = image.format == "PNG" and header[24] == 16
    each = _COSTLY.get(image.format or "", _BYTES_PER_PIXEL)
    if is_deep_png or is_deep(image):
        each = max(each, 12 if image.mode == "I;16" else 24)
    with reserved(each * image.width * image.height), closing(image):
        if at_least is not None:
            image.draft(None, (at_least, at_least))
        if is_deep_png and image.mode != "I;16":
            import imagecodecs

            file.seek(0)
            yield from_samples(imagecodecs.png_decode(file.read()), image)
        else:
            image.load()
            yield image


def frame_count(file: BinaryIO) -> int:
    """The pictures of an animation or a stack. Previews, and the depth maps of phones, do not count."""
    is_tiff = file.read(4).startswith(tuple(TiffImagePlugin.PREFIXES))
    file.seek(0)
    if is_tiff:
        pages = _first_page(file).parent.pages
        return sum(page.shape == pages.first.shape for page in pages)
    image = Image.open(file, formats=FORMATS)
    return 1 if image.format in ("MPO", "HEIF") else getattr(image, "n_frames", 1)


def is_deep(image: Image.Image) -> bool:
    """Whether Pillow holds more than 8 bits a sample, which its own conversions would clip."""
    return image.mode.startswith(("I", "F"))


def from_samples(samples: np.ndarray, original: Image.Image) -> Image.Image:
    """The deep ``samples`` of ``original``, grey or RGB with or without alpha, as an 8-bit image."""
    samples = np.atleast_3d(samples)
    bands = 1 if samples.shape[2] < 3 else 3
    alpha = _coverage(samples[..., bands], 65535) if samples.shape[2] > bands else None
    if alpha is None and "transparency" in original.info:
        alpha = (samples != original.info["transparency"]).any(axis=2) * np.uint8(255)
    colours, level = to_eight_bits(samples[..., :bands])
    image = _image(colours, alpha, original.info.get("icc_profile"), orientation(original))
    if alpha is not None and samples.shape[2] == bands:
        samples = np.dstack([samples, alpha * np.uint16(257)])
    image.info[DEEP] = samples, level
    return image


def _first_page(file: BinaryIO) -> Any:
    from tifffile import TiffFile

    return TiffFile(file, name="image.tif").pages.first


def _is_beyond_pillow(page: Any) -> bool:
    bands = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3}.get(page.photometric)
    return bands is not None and (page.samplesperpixel > bands or page.dtype not in (np.uint8, bool))


def _read_page(page: Any) -> Image.Image:
    count, extra = page.samplesperpixel, page.extrasamples
    bands = 3 if page.photometric == _RGB or count == 3 else 1
    has_alpha = count > bands and len(extra) > 0 and extra[0] in (_PREMULTIPLIED, _ALPHA)
    if bands == 1 and count > 1 + has_alpha:
        raise Unsupported(f"it has {count} bands and does not say which are red, green and blue; save three")
    if page.dtype is None or page.dtype.kind == "c":
        raise Unsupported("its samples are not real numbers of a usual type; save their magnitude as floats")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate bands, H, W, interleaved bands)
    samples = planes[0] if len(planes) == 1 else planes[..., 0].transpose(1, 2, 0)
    colours, level = to_eight_bits(samples[..., :bands], page.nodata if _GDAL_NO_DATA in page.tags else None)
    if page.photometric == _WHITE_IS_ZERO:
        colours = 255 - colours

    alpha = None
    if has_alpha:
        alpha = _coverage(samples[..., bands], 1 if samples.dtype.kind == "f" else 2**page.bitspersample - 1)
        # Writers mark any fourth band as alpha. One that is mostly translucent is data, such as infrared.
        is_data = 2 * np.count_nonzero((alpha > 0) & (alpha < 255)) > alpha.size
        if is_data or not alpha.any():
            alpha = None
        elif extra[0] == _PREMULTIPLIED:
            colours, alpha = np.minimum(colours, alpha[..., None]) + (255 - alpha[..., None]), None
    image = _image(colours, alpha, page.iccprofile, page.tags.valueof(ExifTags.Base.Orientation, 1))
    if page.photometric != _WHITE_IS_ZERO and _PREMULTIPLIED not in extra:
        image.info[DEEP] = samples[..., : bands + (alpha is not None)], level
    return image


def _coverage(alpha: np.ndarray, opaque: int) -> np.ndarray:
    return np.stack([np.rint(np.nan_to_num(row) * (255 / opaque)).clip(0, 255).astype("u1") for row in alpha])


def _image(colours: np.ndarray, alpha: np.ndarray | None, profile: bytes | None, turn: int) -> Image.Image:
    image = Image.fromarray(colours[..., 0] if colours.shape[2] == 1 else colours)
    if alpha is not None:
        image.putalpha(Image.fromarray(alpha))
    image.info["icc_profile"] = profile
    image.getexif()[ExifTags.Base.Orientation] = turn
    return image
