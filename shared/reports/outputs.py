"""Write results as pictures. A file is replaced only by the result of the same making."""

from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

from PIL import Image, PngImagePlugin

from shared.data.decoding.stored import Stored
from shared.reports.encoding import MARK, encoded, made_from
from shared.runs.atomic import atomic_path


class Outputs:
    """The files of one command. No two get the same name, and none that of a `reserved` path."""

    def __init__(self, reserved: Iterable[Path] = ()) -> None:
        self._taken = set(map(_identity, reserved))

    def write(self, image: Image.Image, stem: Path, key: str, **options: object) -> Path:
        """Write `stem`.png. `key` stands for the input, the model and the settings."""
        path, info = self._free(stem, key, "", ".png"), PngImagePlugin.PngInfo()
        info.add_text(MARK, key)
        with atomic_path(path) as partial:
            image.save(partial, "png", pnginfo=info, **options)
        return path

    def write_stored(self, image: Stored, stem: Path, key: str, suffix: str, jpeg: bool) -> Path:
        """As `write`, with the image's own depth, transparency and profile."""
        content, extension = encoded(image, key, jpeg)
        path = self._free(stem, key, suffix, extension)
        with atomic_path(path) as partial:
            partial.write_bytes(content)
        return path

    def _free(self, stem: Path, key: str, suffix: str, extension: str) -> Path:
        """`stem` or, if that holds something else, `stem``suffix`, then `stem``suffix`-2, ..."""
        endings = chain(["", suffix], (f"{suffix}-{number}" for number in count(2)))
        names = (stem.with_name(f"{stem.name}{ending}{extension}") for ending in endings)
        path = next(
            p for p in names if _identity(p) not in self._taken and (not p.exists() or made_from(p) == key)
        )
        self._taken.add(_identity(path))
        return path


def _identity(path: Path) -> str:
    """Equal for two paths that some file system would take for one file."""
    return str(path.resolve()).casefold()
