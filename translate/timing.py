"""How long a run will take, from a few throwaway steps of each stage."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from shared import processes
from shared.devices import autocast
from shared.flow.matching import FlowMatching
from shared.messages import in_words, log
from shared.runs.folder import Run
from shared.runs.tensors import load_tensors
from shared.stages.runner import Stage
from shared.training.trainer import Trainer
from translate.names import STAGES
from translate.pixels.pairing import Pairing
from translate.pixels.stages import PixelStages
from translate.recipes import Recipe
from translate.tokens.stages import TokenStages

Builder = PixelStages | TokenStages


def announce(run: Run, builder: Builder, todo: Sequence[Stage]) -> None:
    trial, made = builder.for_timing(), set()
    seconds: dict[str, float] = {}
    for stage in todo:
        if stage.schedule:
            saved = run.checkpoint(stage.name)
            done = load_tensors(saved)[1]["step"] if saved.exists() else 0
            left = replace(stage, schedule=replace(stage.schedule, steps=max(1, stage.schedule.steps - done)))
            seconds[stage.name] = expected_seconds(trial, left, not done and stage.pairs not in made)
            made |= {stage.pairs} if stage.pairs and stage.pairs.teacher else set()
    if seconds:
        parts = ", ".join(f"{stage} {in_words(time)}" for stage, time in seconds.items())
        log.info(f"Expected time on {builder.device}: about {in_words(sum(seconds.values()))} ({parts}).")


def on_random_images(recipe: Recipe, device: torch.device) -> PixelStages:
    source, target = np.random.default_rng(0).integers(
        256, size=(2, 64, recipe.size, recipe.size, 3), dtype=np.uint8
    )
    return PixelStages(recipe, Pairing(source, target, recipe, seed=0), device).for_timing()


def trial_trainer(builder: Builder, name: str) -> Trainer:
    """A trainer whose steps cost what those of the stage do, from a builder `for_timing`."""
    stage = next(stage for stage in builder.plan(STAGES) if stage.name == name)
    schedule = stage.schedule
    assert schedule is not None
    rows = min(schedule.batch, (schedule.micro_batch or schedule.batch) * processes.count())
    task = stage.task(builder.field(), lambda: builder.pairing)
    return Trainer(task, replace(schedule, batch=rows, rate=0.0), builder.device)


def expected_seconds(builder: Builder, stage: Stage, with_pairs: bool) -> float:
    """The time of the whole stage."""
    assert stage.schedule is not None
    trainer, steps = trial_trainer(builder, stage.name), stage.schedule.steps
    seconds = steps * stage.schedule.batch / trainer.schedule.batch * quickest(trainer.step, min(4, steps))
    if with_pairs and (pairs := stage.pairs) and isinstance(trainer.task, FlowMatching):
        x = builder.pairing.starts(torch.arange(trainer.schedule.batch)).to(builder.device)
        with torch.no_grad(), autocast(builder.device, stage.schedule.precision):
            forward = quickest(lambda: trainer.averaged(x, x.new_zeros(len(x))).cpu(), min(4, pairs.count))
        evaluations = pairs.count * pairs.solver_steps * (2 if pairs.guide else 1)
        seconds += evaluations * forward / len(x) / processes.count()
    return seconds


def quickest(work: Callable[[], object], repeats: int) -> float:
    """The least seconds of `repeats` calls, which leaves out warming up and most other load."""
    times: list[float] = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(max(processes.gather(time.perf_counter() - start)))
    return min(times)
