"""What the training of every stage has in common."""

from dataclasses import asdict, replace
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from shared.flow.matching import FlowMatching
from shared.flow.times import Times, u_shaped, uniform
from shared.generate.opening import stage_generator
from shared.generate.settings import TimesName, Training
from shared.nets.diffusion import DiffusionField
from shared.reports.pictures import save_png, sheet
from shared.runs.fields import finish_stage
from shared.runs.folder import Run
from shared.training.loop import train
from shared.training.schedule import Schedule
from shared.training.trainer import Trainer

TIMES: dict[TimesName, Times] = {"uniform": uniform, "u-shaped": u_shaped}
PRETRAINED_RATE = 1e-4
PRETRAINED_GAIN = 4.0
_PREVIEWS, _PREVIEW_STEPS = 8, 16


def resolve(schedule: Schedule, settings: Training, pretrained: bool) -> Schedule:
    """A preset's `schedule` with the user's choices."""
    steps = settings.steps or schedule.steps
    return replace(
        schedule,
        steps=steps,
        batch=settings.batch or schedule.batch,
        rate=settings.rate or (min(schedule.rate, PRETRAINED_RATE) if pretrained else schedule.rate),
        warmup=min(schedule.warmup, steps // 10),
        micro_batch=settings.micro_batch or schedule.micro_batch,
    )


def record(schedule: Schedule) -> dict[str, Any]:
    """The part of `schedule` that a resumed stage must keep."""
    return {name: value for name, value in asdict(schedule).items() if name != "micro_batch"}


def fit(
    run: Run, stage: str, task: FlowMatching, schedule: Schedule, device: torch.device, compile: bool
) -> None:
    """Train `task`, or go on training it, and keep its average as the model of `stage`."""
    _prepare(task.model, device, compile)

    def preview(trainer: Trainer) -> None:
        generator = stage_generator(run, stage, trainer.averaged, device, schedule.precision)
        if not generator.distilled:
            generator = generator.using(min(generator.steps, _PREVIEW_STEPS))
        save_png(run.folder / "previews" / f"{stage}.png", sheet([generator.sample(range(_PREVIEWS))]))

    averaged = train(task, schedule, device, run.config["seed"], run=run, stage=stage, on_checkpoint=preview)
    finish_stage(run, stage, averaged)


def _prepare(network: nn.Module, device: torch.device, compile: bool) -> None:
    if isinstance(network, DiffusionField):
        network.config = replace(network.config, gain=PRETRAINED_GAIN)
    if compile and device.type == "cuda" and find_spec("triton"):
        network.compile()  # in place: names in checkpoints stay, and the average is a plain copy
