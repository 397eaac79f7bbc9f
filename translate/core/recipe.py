"""What every kind's recipe is, and how settings and flags change one."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, Self, get_args, get_origin, get_type_hints

from shared.errors import UserError
from shared.stages.pairs import Pairs
from shared.training.schedule import Schedule


class Unsupported(UserError):
    """A recipe has no place for a setting."""


@dataclass(frozen=True)
class StageSettings:
    schedule: Schedule


@dataclass(frozen=True)
class ReflowStage(StageSettings):
    pairs: Pairs
    rounds: int = 1

    @property
    def flows(self) -> list[str]:
        """The names of the first flow and of each round."""
        return ["flow", "reflow", *(f"reflow-{number}" for number in range(2, self.rounds + 1))]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything that decides what a run learns. A kind adds a field of `StageSettings` for each stage."""

    size: int
    noise: float
    """The deviation of the noise on the start."""
    augment: Literal["none", "flip"] = "flip"

    FLAGS: ClassVar[Mapping[str, str]] = {"eq20": "flow.eq20", "coupling": "flow.coupling"}
    """The setting behind each flag that its name does not tell, as stage.setting."""

    @property
    def stages(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, StageSettings)}

    @property
    def common(self) -> dict[str, Any]:
        """The settings that belong to no one stage."""
        return {name: value for name, value in vars(self).items() if name not in self.stages}

    def with_stage(self, stage: str, **changes: Any) -> Self:
        """A copy with some settings of one stage, or of its schedule, replaced. None changes nothing."""
        if (settings := self.stages.get(stage)) is None:
            raise Unsupported(f"there is no stage '{stage}'")
        own = {name: value for name, value in changes.items() if value is not None}
        timing = {field.name: own.pop(field.name) for field in fields(Schedule) if field.name in own}
        own = {"schedule": _replaced(own.pop("schedule", settings.schedule), timing)} | own
        return _replaced(self, {stage: _replaced(settings, own)})

    def with_flag(self, flag: str, value: Any) -> Self:
        """A copy as a flag of `translate.train` asks."""
        if flag in self.common:
            return _replaced(self, {flag: value})
        if flag in ("rate", "batch", "micro_batch"):
            recipe = self
            for stage in self.stages:  # h is part of the loss, so it stays the same for any rate and batch
                if stage != "classifier" or flag == "micro_batch":
                    recipe = recipe.with_stage(stage, **{flag: value})
            return recipe
        stage, _, setting = self.FLAGS.get(flag, flag.replace("_steps", ".steps")).partition(".")
        if stage not in self.stages:
            raise Unsupported(f"there is no `{flag}`")
        return self.with_stage(stage, **{setting: value})

    def capped(self, cap: int) -> Self:
        """A copy for a trial, with each stage's steps, pairs and solver steps held to `cap`."""
        recipe = self
        for stage, settings in self.stages.items():
            schedule, pairs = settings.schedule, getattr(settings, "pairs", None)
            steps = min(schedule.steps, cap)
            if isinstance(pairs, Pairs):
                pairs = replace(pairs, count=min(pairs.count, cap), solver_steps=min(pairs.solver_steps, cap))
            warmup = schedule.warmup * steps // schedule.steps
            recipe = recipe.with_stage(stage, steps=steps, warmup=warmup, pairs=pairs)
        return recipe


def _replaced(settings: Any, changes: dict[str, Any]) -> Any:
    types = get_type_hints(type(settings))
    for name, value in changes.items():
        if name not in types:
            raise Unsupported(f"there is no setting '{name}'")
        if get_origin(types[name]) is Literal and value not in get_args(types[name]):
            raise Unsupported(f"'{name}' cannot be '{value}'")
    return replace(settings, **changes)
