"""What happens to an image before the user's model sees it, in full and as flags give it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
from PIL import Image

from adapt.settings import Settings
from shared.errors import UserError
from shared.nets.framing import Framing

Triple = tuple[float, ...]
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
FLAGS = ("image_size", "resize", "interpolation", "mean", "std")
"""The settings that together state a preprocessing."""
Changes = list[dict[str, Any]]
Axis = Changes | Callable[[Any], Changes]
"""Alternatives for some fields of a dataclass, which may depend on its present values."""


@dataclass(frozen=True)
class Preprocessing:
    """`mean` and `std` are for pixels from 0 to 1, in the order of the framing's channels."""

    framing: Framing
    mean: Triple
    std: Triple

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        framing = {key: tuple(v) if isinstance(v, list) else v for key, v in saved["framing"].items()}
        return cls(Framing(**framing), tuple(saved["mean"]), tuple(saved["std"]))  # type: ignore[arg-type]

    def __call__(self, image: Image.Image) -> np.ndarray:
        """float32 (3, height, width)."""
        return ((self.framing(image) / 255 - self.mean) / self.std).transpose(2, 0, 1).astype(np.float32)

    def __str__(self) -> str:
        framing = self.framing
        size, resized = (f"{w} px" if h == w else f"{w} x {h} px" for h, w in (framing.size, framing.resized))
        how = {
            "squash": f"squashed to {resized}",
            "crop": f"resized to {resized} on the shorter side",
            "pad": f"resized to {resized} on the longer side",
            "none": "not resized",
        }[framing.fit]
        is_whole = framing.fit == "squash" and size == resized
        cut = "" if is_whole else f" and {'padded' if framing.fit == 'pad' else 'cropped'} to {size}"
        mean, std = (" ".join(f"{value:.4g}" for value in part) for part in (self.mean, self.std))
        channels = {"rgb": "", "bgr": "; BGR", "grey": "; grey"}[framing.channels]
        return f"{how} ({framing.interpolation}){cut}{channels}; mean {mean}, std {std}"


@dataclass(frozen=True)
class Recipe:
    """A preprocessing in the terms of the flags and of timm. What nothing has stated is `guessed`."""

    image_size: tuple[int, int] = (224, 224)
    resize: Any = "squash"
    """squash, crop, pad, or the shorter side before a crop."""
    crop_pct: float = 1.0
    interpolation: str = "bilinear"
    mean: Triple = IMAGENET["mean"]
    std: Triple = IMAGENET["std"]
    channels: Any = "rgb"
    guessed: tuple[str, ...] = FLAGS

    def stating(self, **values: Any) -> Self:
        """With those of `values` that are not None, which are then no guess."""
        stated = {name: value for name, value in values.items() if value is not None}
        return replace(self, **stated, guessed=tuple(name for name in self.guessed if name not in stated))

    def with_flags(self, settings: Settings) -> Self:
        """A mean or deviation above 1 shows that both are for pixels from 0 to 255."""
        scale = 255 if max([0, *settings.mean, *settings.std]) > 1 else 1
        mean, std = (
            triple(value / scale for value in part) or None for part in (settings.mean, settings.std)
        )
        return self.stating(
            image_size=settings.image_size and (settings.image_size,) * 2,
            resize=settings.resize,
            crop_pct=settings.resize and 1.0,
            interpolation=settings.interpolation,
            mean=mean,
            std=std,
            channels="bgr" if settings.bgr else None,
        )

    def with_timm(self, config: Mapping[str, Any]) -> Self:
        """With what `config` states under the names of timm's `pretrained_cfg`."""
        if (mode := config.get("crop_mode")) not in (None, "center", "squash"):
            raise UserError(f"The crop mode {mode} is not read from a file; give this model as `model`.")
        return self.stating(
            image_size=tuple(config.get("input_size") or ())[-2:] or None,
            resize="crop" if mode == "center" else mode,
            crop_pct=config.get("crop_pct"),
            interpolation=config.get("interpolation") or None,
            mean=triple(config.get("mean") or ()) or None,
            std=triple(config.get("std") or ()) or None,
        )

    @property
    def preprocessing(self) -> Preprocessing:
        high, wide = (max(side, math.floor(side / self.crop_pct)) for side in self.image_size)
        fit = self.resize
        if isinstance(self.resize, int):
            high, wide, fit = self.resize, self.resize, "crop"
        framing = Framing(self.image_size, (high, wide), fit, self.interpolation, self.channels)
        if self.interpolation.startswith("opencv") or fit == "pad":  # as albumentations rounds
            framing = replace(framing, round_size=True, round_offset=False)
        return Preprocessing(framing, self.mean, self.std)


def triple(values: Iterable[float]) -> Triple:
    """One value stands for all three channels."""
    numbers = tuple(map(float, values))
    return numbers * 3 if len(numbers) == 1 else numbers


def coordinate_descent[T](start: T, axes: Sequence[Axis], loss: Callable[[T], Any]) -> T:
    """The dataclass `start` after the best change of each axis in turn, until none lowers `loss`."""
    best: Any = start
    before, cached = None, cache(loss)
    while best != before:
        before = best
        for axis in axes:
            changes = axis(best) if callable(axis) else axis
            best = min([best, *(replace(best, **change) for change in changes)], key=cached)
    return best
