"""The presets. Each holds a recipe for every kind of translator that has it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from shared.errors import UserError
from translate.core.recipe import Recipe, Unsupported
from translate.kinds import KINDS
from translate.names import Space


@dataclass(frozen=True)
class Preset:
    """A change applies to each kind that has the setting, and rules out the others."""

    recipes: Mapping[Space, Recipe]
    ruled_out: Mapping[Space, str] = field(default_factory=dict)
    """The reason for each kind that a change has ruled out."""

    def with_stage(self, stage: str, **changes: Any) -> Preset:
        """A copy with some settings of one stage, or of its schedule, replaced. None changes nothing."""
        return self._changed(lambda recipe: recipe.with_stage(stage, **changes))

    def with_flags(self, **flags: Any) -> Preset:
        """A copy as flags of `translate.train` ask, in the order given. None changes nothing."""

        def change(recipe: Recipe) -> Recipe:
            for flag, value in flags.items():
                recipe = recipe if value is None else recipe.with_flag(flag, value)
            return recipe

        return self._changed(change)

    def recipe(self, space: Space, reason: str = "as was chosen") -> Any:
        """That of one kind, which was chosen for `reason`."""
        if space not in self.recipes:
            cause = self.ruled_out.get(space, "this `preset` has no recipe")
            others = " or ".join(self.recipes)
            raise UserError(f"This run is on {space}, {reason}, where {cause}; that needs `space` {others}.")
        return self.recipes[space]

    def _changed(self, change: Callable[[Recipe], Recipe]) -> Preset:
        recipes, reasons = {}, {}
        for space, recipe in self.recipes.items():
            try:
                recipes[space] = change(recipe)
            except Unsupported as error:
                reasons[space] = str(error)
        if not recipes:
            causes = "; ".join(f"on {space}, {reason}" for space, reason in reasons.items())
            raise UserError(f"These settings do not fit this `preset`: {causes}.")
        return Preset(recipes, {**self.ruled_out, **reasons})


PRESETS = {
    name: Preset({space: kind.presets[name] for space, kind in KINDS.items() if name in kind.presets})
    for name in ("cpu", "gpu", "paper")
}
