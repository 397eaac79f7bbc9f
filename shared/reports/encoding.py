"""Pictures as a file's bytes, marked with what they were made from."""

import io
import zlib
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from shared.data.decoding.stored import Stored

MARK = "Straightflow input"
_PNG_HEADER = 33
"""The signature and the IHDR chunk, after which any other may stand."""


def encoded(image: Stored, key: str, jpeg: bool = False) -> tuple[bytes, str]:
    """The file and its extension: a PNG, or a TIFF for values that no PNG can hold."""
    file, fits_png = io.BytesIO(), image.colours.dtype in (np.uint8, np.uint16)
    samples = image.colours if image.alpha is None else np.dstack([image.colours, image.alpha])
    samples = np.ascontiguousarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    if not fits_png:
        import tifffile

        space = "rgb" if image.colours.shape[2] == 3 else "minisblack"
        extra = None if image.alpha is None else ["unassalpha"]
        tags = {"description": f"{MARK} {key}", "metadata": None, "iccprofile": image.profile}
        tifffile.imwrite(file, samples, photometric=space, extrasamples=extra, compression="zlib", **tags)
        return file.getvalue(), ".tif"
    if jpeg:
        flat = Image.fromarray(samples if samples.dtype == np.uint8 else (samples >> 8).astype(np.uint8))
        if image.alpha is not None:
            flat = Image.alpha_composite(Image.new("RGBA", flat.size, "white"), flat.convert("RGBA")).convert(
                "RGB"
            )
        flat.save(file, "jpeg", quality=92, icc_profile=image.profile, comment=f"{MARK} {key}")
        return file.getvalue(), ".jpg"
    import imagecodecs  # Pillow writes no colour of 16 bits

    plain = imagecodecs.png_encode(samples, level=1, filter=imagecodecs.PNG.FILTER.SUB)
    PngImagePlugin.putchunk(file, b"tEXt", f"{MARK}\0{key}".encode())
    if image.profile:
        PngImagePlugin.putchunk(file, b"iCCP", b"ICC Profile\0\0" + zlib.compress(image.profile))
    return b"".join([plain[:_PNG_HEADER], file.getvalue(), plain[_PNG_HEADER:]]), ".png"


def made_from(path: Path) -> str | None:
    """The key of one of our results, and None for any other file."""
    try:
        if path.suffix == ".tif":
            import tifffile

            note = tifffile.tiffcomment(path) or ""
        else:
            with Image.open(path, formats=["PNG", "JPEG"]) as image:
                if image.format == "PNG":
                    return image.info.get(MARK)
                note = image.info.get("comment", b"").decode()
    except OSError, ValueError, Image.DecompressionBombError:
        return None
    return note.removeprefix(f"{MARK} ") if note.startswith(MARK) else None
