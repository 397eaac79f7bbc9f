"""The kinds of translator, each named after the space in which its flow runs, and the choice of one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from shared.runs.folder import Run
from translate.core.drawing import Drawing
from translate.core.probe import Content
from translate.core.recipe import Recipe
from translate.core.record import Record
from translate.core.training import Training
from translate.names import Space
from translate.pixels import recipes as pixel_recipes
from translate.pixels.drawing import PixelDrawing
from translate.pixels.stages import PixelTraining
from translate.scenes import recipes as scene_recipes
from translate.scenes.drawing import SceneDrawing
from translate.scenes.stages import SceneTraining
from translate.tokens import recipes as token_recipes
from translate.tokens.drawing import TokenDrawing
from translate.tokens.stages import TokenTraining


@dataclass(frozen=True)
class Kind:
    presets: Mapping[str, Recipe]
    training: type[Training]
    drawing: type[Drawing]
    suits: Content


KINDS: dict[Space, Kind] = {
    "tokens": Kind(token_recipes.PRESETS, TokenTraining, TokenDrawing, "aligned subjects"),
    "scenes": Kind(scene_recipes.PRESETS, SceneTraining, SceneDrawing, "whole scenes"),
    "pixels": Kind(pixel_recipes.PRESETS, PixelTraining, PixelDrawing, "small images"),
}


def kind_of(run: Run) -> Kind:
    return KINDS[Record.of(run).space]


def choose_space(possible: Mapping[Space, Recipe], content: Callable[[], Content]) -> tuple[Space, str]:
    """The kind that suits the `content`, unless only pixels are `possible`, and a clause that says why."""
    if list(possible) == ["pixels"]:
        return "pixels", "as its settings ask"
    found = content()
    return next(space for space, kind in KINDS.items() if kind.suits == found), f"since it has {found}"
