"""Copies of images as a failing or a poorer camera would take them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from shared.data.domain import Domain
from shared.data.images import read_image

type Damage = Callable[[Image.Image, np.random.Generator], Image.Image]


def blank(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Black, white or one colour, with or without a sensor's noise."""
    colour = rng.choice(np.array([[0, 0, 0], [255, 255, 255], rng.integers(256, size=3)]))
    return _pixels(rng.normal(colour, rng.choice([0, 1, 3]), (image.height, image.width, 3)))


def noise(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Grey or coloured, from coarse to fine."""
    side = rng.choice([32, 64, 128, 256, 512])
    return _pixels(rng.normal(128, rng.choice([20, 60]), (side, side, rng.choice([1, 3]))) + np.zeros(3))


def darkened(brightness: float) -> Damage:
    return lambda image, _: ImageEnhance.Brightness(image).enhance(brightness)


def blurred(share_of_width: float) -> Damage:
    return lambda image, _: image.filter(ImageFilter.GaussianBlur(share_of_width * image.width))


def grainy(levels: float, brightness: float = 1.0) -> Damage:
    return lambda image, rng: _pixels(rng.normal(brightness * np.asarray(image), levels))


def damaged(domain: Domain, damage: Damage, folder: Path) -> Domain:
    """`domain` with its files replaced by damaged copies in `folder`, and under that folder's name."""
    rng, files = np.random.default_rng(0), [folder / f"{number}.bmp" for number in range(len(domain))]
    folder.mkdir(parents=True, exist_ok=True)
    for original, file in zip(domain.files or (), files, strict=True):
        damage(read_image(original), rng).save(file)
    return replace(domain, name=folder.name, files=files)


def _pixels(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))
