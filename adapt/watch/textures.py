"""Random textures, which stand in for the foreign images that a run has never seen (outlier exposure).

An image with no object in it has bland features, which lie in the very middle of a varied domain. So its
distance from the domain's images is small, and only a likeness to other such images gives it away.
"""

import numpy as np
from PIL import Image, ImageDraw

_COUNT, _SHAPES, _SIDE = 24, 1000, 224


def textures() -> list[Image.Image]:
    """Always the same RGB images."""
    rng = np.random.default_rng(0)
    return [_dead_leaves(rng) for _ in range(_COUNT)]


def _dead_leaves(rng: np.random.Generator) -> Image.Image:
    """Polygons of all sizes that cover each other, in shades of one muted colour."""
    corners = rng.choice([3, 4, 4, 8])
    angles = 2 * np.pi * (rng.uniform() + np.arange(corners) / corners)
    radii = rng.uniform(3, 8) / np.sqrt(rng.uniform(0.005, 1, (_SHAPES, 1, 1)))
    polygons = rng.uniform(0, _SIDE, (_SHAPES, 1, 2)) + radii * np.stack([np.cos(angles), np.sin(angles)], 1)
    shades = rng.normal(size=(_SHAPES, 1)) + rng.uniform(0, 0.4) * rng.normal(size=(_SHAPES, 3))
    colours = rng.uniform(70, 170) + rng.normal(0, 15, 3) + rng.uniform(10, 55) * shades
    fills = [*map(tuple, colours.clip(0, 255).astype(int).tolist())]
    draw = ImageDraw.Draw(image := Image.new("RGB", (_SIDE, _SIDE), fills[0]))
    for polygon, fill in zip(polygons.reshape(_SHAPES, -1).tolist(), fills, strict=True):
        draw.polygon(polygon, fill)
    return image
