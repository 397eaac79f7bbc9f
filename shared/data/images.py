"""Find and decode images as people have them. Every command reads its images through here."""

import hashlib
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from shared.data.decoding import Unsupported
from shared.data.decoding.appearance import as_shown, is_as_shown
from shared.data.decoding.formats import FORMATS, MAX_PIXELS, decoded, frame_count, from_samples, is_deep
from shared.data.decoding.stored import Stored
from shared.errors import UserError
from shared.messages import log, progress

MAX_BYTES = 2**30
_KEPT_WHOLE = 2**24
"""The pixels up to which an image is not reduced after decoding."""

_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .bmp .tif .tiff .gif .avif .ppm .pgm .pbm .jp2 .heic .heif .hif"
_OTHER_FORMATS = ".jxl .jxr .svg .eps .psd .xcf .ico .tga .pcx .exr .hdr .dcm .wmf .emf"
# Most of these are TIFF files whose first page is a thumbnail, so they are refused by name.
_CAMERA_RAW = ".raw .dng .cr2 .cr3 .crw .nef .nrw .arw .raf .orf .rw2 .pef .srw .3fr .iiq .x3f"
IMAGE_SUFFIXES = frozenset(f"{_READABLE} {_OTHER_FORMATS} {_CAMERA_RAW}".split())
VIDEO_SUFFIXES = frozenset(
    [".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".3gp", ".mts"]
)
_SYSTEM_NAMES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})

_THREADS = min(8, os.process_cpu_count() or 1)


@dataclass(frozen=True)
class Skipped:
    """An input that was left out, and why."""

    item: str
    reason: str


class UnreadableImage(UserError):
    """One image cannot be used. A job over many images records ``skipped`` and goes on."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.skipped = Skipped(printable(path), reason)


def read_image(path: str | Path, at_least: int | None = None) -> Image.Image:
    """Decode a file to upright 8-bit sRGB, with transparency laid over white.

    With ``at_least``, a JPEG or a very large image may come back reduced, as long as both sides
    keep that many pixels.
    """
    with _opened(Path(path)) as file, decoded(file, at_least) as image:
        wanted = math.ceil(math.sqrt(image.width * image.height / _KEPT_WHOLE))
        allowed = min(image.size) // at_least if at_least else 1
        return to_rgb(image, max(1, min(wanted, allowed)))


def read_through[T](path: Path, change: Callable[[Image.Image], T]) -> T:
    """``change(read_image(path))``, without copying a large image first. ``change`` must not keep it."""
    with _opened(path) as file, decoded(file, None) as image:
        return change(image if is_as_shown(image) else to_rgb(image))


def read_photo(path: Path) -> tuple[Image.Image, Stored]:
    """What ``read_image`` gives, and the file's own values. An animation is refused, not cut."""
    with _opened(path) as file:
        if (frames := frame_count(file)) > 1:
            raise Unsupported(f"it holds {frames} frames; save each one as a picture")
        file.seek(0)
        with decoded(file, None) as image:
            image = from_samples(np.asarray(image), image) if is_deep(image) else image
            return as_shown(image), Stored.of(image)


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """Whatever goes wrong in decoding the file becomes an ``UnreadableImage``."""
    _check_file(path)
    try:
        # From a path, Pillow maps an uncompressed TIFF with its sides swapped if it is rotated.
        with path.open("rb") as file:
            yield file
    except Image.DecompressionBombError as error:
        raise UnreadableImage(path, f"over the limit of {MAX_PIXELS:,} pixels") from error
    except Unsupported as error:
        raise UnreadableImage(path, str(error)) from error
    except MemoryError as error:  # Not the file's fault, so it must not be left out or cached as such.
        raise UserError(f"Ran out of memory reading {path}; free some, or save a smaller copy.") from error
    except Exception as error:  # Decoders raise many types on damaged data.
        if path.suffix.lower() in _OTHER_FORMATS.split():
            raise _not_supported(path) from error
        if isinstance(error, UnidentifiedImageError):
            raise UnreadableImage(path, "damaged, or not in a supported image format") from error
        raise UnreadableImage(path, f"damaged or truncated ({error})") from error


def to_rgb(image: Image.Image, reduction: int = 1) -> Image.Image:
    """A decoded image of any mode as upright 8-bit sRGB, with transparency laid over white."""
    image.load()
    return as_shown(from_samples(np.asarray(image), image) if is_deep(image) else image, reduction)


def content_digest(path: Path) -> str:
    """A name for the file's bytes, under which caches store what they compute from it."""
    _check_file(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def content_digests(files: Sequence[Path]) -> tuple[dict[int, str], dict[int, str]]:
    """The digest of each row of ``files`` that can be opened, and the reason for each other row."""
    digests, reasons = {}, {}
    for row, path in enumerate(progress(files, "Checking", unit="file")):
        try:
            digests[row] = content_digest(path)
        except UnreadableImage as error:
            reasons[row] = error.skipped.reason
    return digests, reasons


def find_images(folder: str | Path, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Every image below ``folder``, in a fixed order, following links; a file yields itself.

    Hidden and system files and other non-images are ignored. Images that cannot be decoded, such
    as SVG, and broken links are listed, so that reading them names them. Raises if there is no image.
    """
    folder = Path(folder)
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise UserError(f"{folder} does not exist.")
    found = list(_walk(folder, suffixes, frozenset()))
    if not found:
        raise UserError(f"There are no images in {folder}.")
    return found


def subfolders(folder: Path) -> list[Path]:
    """The folders directly inside ``folder``, sorted, without hidden and system ones."""
    return [folder / entry.name for entry in _entries(folder) if os.path.isdir(entry)]


def printable(path: str | Path) -> str:
    """A path as text that any table can hold, even if its bytes are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def report_skipped(skipped: Sequence[Skipped]) -> None:
    """Name on the terminal what was left out."""
    shown = 20
    for entry in skipped[:shown]:
        log.warning(f"Left out {entry.item}: {entry.reason}.")
    if len(skipped) > shown:
        log.warning(f"Left out {len(skipped) - shown} more, {len(skipped)} in all.")


def _check_file(path: Path) -> None:
    if not os.path.isfile(path):
        raise UnreadableImage(path, "the file is missing")
    if path.suffix.lower() in _CAMERA_RAW.split():
        raise _not_supported(path)
    if path.suffix.lower() in VIDEO_SUFFIXES:
        raise UnreadableImage(path, "it is a video; save each frame as a picture")
    if not os.access(path, os.R_OK):
        raise UnreadableImage(path, "permission denied")
    if path.stat().st_size > MAX_BYTES:
        raise UnreadableImage(path, f"over the limit of {MAX_BYTES // 2**20:,} MiB")


def _not_supported(path: Path) -> UnreadableImage:
    return UnreadableImage(path, f"{path.suffix[1:].upper()} is not supported; convert it to JPEG or PNG")


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
    return [e for e in entries if not e.name.startswith(".") and e.name not in _SYSTEM_NAMES]


def _walk(folder: Path, suffixes: frozenset[str], above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # A link back up the tree.
        return
    above = above | {real, *real.parents}
    for entry in _entries(folder):
        path = folder / entry.name
        if os.path.isdir(path):
            yield from _walk(path, suffixes, above)
        elif path.suffix.lower() in suffixes or not path.exists() or _has_image_header(path):
            yield path


def _has_image_header(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        Image.open(path, formats=FORMATS).close()
    except Image.DecompressionBombError:
        return True
    except OSError, ValueError:
        return False
    return True


def read_ahead[S, T](read: Callable[[S], T], jobs: Iterable[S], ahead: int = 16) -> Iterator[T | Skipped]:
    """``read(job)`` in order, or ``Skipped`` for an unreadable image. At most ``ahead`` results wait."""

    def attempt(job: S) -> T | Skipped:
        try:
            return read(job)
        except UnreadableImage as error:
            return error.skipped

    waiting: deque[Future[T | Skipped]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for job in jobs:
            waiting.append(pool.submit(attempt, job))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
