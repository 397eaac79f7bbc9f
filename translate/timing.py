"""How long a run will take, from a few throwaway steps of each stage."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from shared import processes
from shared.devices import autocast
from shared.flow.matching import FlowMatching
from shared.messages import in_words, log
from shared.runs.folder import Run
from shared.runs.tensors import load_tensors
from shared.stages.runner import Stage
from shared.training.trainer import Trainer
from translate.core.training import Training
from translate.names import STAGES


def announce(run: Run, training: Training, todo: Sequence[Stage]) -> None:
    trial, made = training.rehearsed(), set()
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
        log.info(
            f"Expected time on {training.job.device}: about {in_words(sum(seconds.values()))} ({parts})."
        )


def trial_trainer(training: Training, name: str) -> Trainer:
    """A trainer whose steps cost what those of the stage do, from a rehearsal."""
    stage = next(stage for stage in training.plan(STAGES) if stage.name == name)
    schedule = stage.schedule
    assert schedule is not None
    rows = min(schedule.batch, (schedule.micro_batch or schedule.batch) * processes.count())
    task = stage.task(training.field(), lambda: training.pairing)
    return Trainer(task, replace(schedule, batch=rows, rate=0.0), training.job.device)


def expected_seconds(training: Training, stage: Stage, with_pairs: bool) -> float:
    """The time of the whole stage."""
    assert stage.schedule is not None
    trainer, steps = trial_trainer(training, stage.name), stage.schedule.steps
    seconds = steps * stage.schedule.batch / trainer.schedule.batch * quickest(trainer.step, min(4, steps))
    if with_pairs and (pairs := stage.pairs) and isinstance(trainer.task, FlowMatching):
        x = training.pairing.starts(torch.arange(trainer.schedule.batch)).to(training.job.device)
        with torch.no_grad(), autocast(training.job.device, stage.schedule.precision):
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
