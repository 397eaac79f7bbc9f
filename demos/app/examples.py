"""The photos that the Translate tab offers, each with the bundled model that suits it."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from shared.data.images import read_image


@dataclass(frozen=True)
class Example:
    name: str
    model: str
    credit: str

    @property
    def path(self) -> Path:
        return Path(__file__).parent / "assets" / "examples" / f"{self.name}.jpg"

    @property
    def photo(self) -> Image.Image:
        return read_image(self.path)


EXAMPLES = (
    Example("chelsea", "cat2dog", "Stefan van der Walt, CC0"),
    Example("tabby", "cat2dog", "Skitterphoto, CC0"),
    Example("horse", "horse2zebra", "Eatcha, CC BY-SA 4.0"),
    Example("retriever", "dog2wild", "Snapwire, CC0"),
    Example("raccoon", "wild2dog", "public-domain-image.com, public domain"),
)
