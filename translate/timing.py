"""How long a run will take, from a few throwaway steps of each stage."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from shared import processes
from shared.devices import autocast
from shared.nets.unet import UNet
from shared.training.trainer import Trainer
from translate.pairing import Pairing
from translate.recipes import Recipe
from translate.tasks import Tasks


def trial_tasks(recipe: Recipe, device: torch.device) -> Tasks:
    """The recipe's tasks on random images."""
    source, target = np.random.default_rng(0).integers(
        256, size=(2, 64, recipe.size, recipe.size, 3), dtype=np.uint8
    )
    return Tasks(recipe, Pairing(source, target, recipe, seed=0), device)


def trial_trainer(tasks: Tasks, stage: str) -> Trainer:
    """A trainer whose steps cost what those of `stage` do. It needs no earlier stage."""
    critic = tasks.recipe.distill.critic
    recipe = tasks.recipe.with_stage("distill", critic=replace(critic, bank=min(critic.bank, 1)))
    schedule = getattr(recipe, stage).schedule
    task = replace(tasks, recipe=recipe, classifier=None).build(
        stage, None, lambda _: tasks.pairing.for_flow()
    )
    rows = min(schedule.batch, (schedule.micro_batch or schedule.batch) * processes.count())
    return Trainer(task, replace(schedule, batch=rows, rate=0.0), tasks.device)


def expected_seconds(tasks: Tasks, stage: str) -> float:
    """The time of the whole stage, with the making of its pairs."""
    recipe, trainer = tasks.recipe, trial_trainer(tasks, stage)
    settings = getattr(recipe, stage)
    parts = settings.schedule.batch / trainer.schedule.batch
    seconds = settings.schedule.steps * parts * quickest(trainer.step, min(4, settings.schedule.steps))
    if stage == "reflow" or (stage == "distill" and recipe.distill.loss != "critic"):
        field = UNet(recipe.network).to(tasks.device).eval()
        x = tasks.pairing.starts(torch.arange(trainer.schedule.batch)).to(tasks.device)
        with torch.no_grad(), autocast(tasks.device, settings.schedule.precision):
            forward = quickest(lambda: field(x, x.new_zeros(len(x))).cpu(), min(4, settings.pairs.count))
        seconds += settings.pairs.count * settings.pairs.solver_steps * forward / len(x) / processes.count()
    return seconds


def quickest(work: Callable[[], object], repeats: int) -> float:
    """The least seconds of `repeats` calls, which leaves out warming up and most other load."""
    times: list[float] = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(max(processes.gather(time.perf_counter() - start)))
    return min(times)


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(2, seconds):.0f} seconds"
