"""The one runner of stages: it declares, resumes, makes pairs, previews and finishes."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from shared import processes, seeds
from shared.devices import can_compile
from shared.errors import UserError
from shared.flow.couplings import Coupling
from shared.flow.field import Guided
from shared.messages import in_words, log
from shared.runs.folder import Run
from shared.runs.networks import load_network, save_network
from shared.runs.tensors import stored_checksum
from shared.stages.model import open_model
from shared.stages.pairs import Ends, Pairs, teacher_pairs
from shared.training.loop import train
from shared.training.schedule import Schedule
from shared.training.task import Task

Build = Callable[[Any, Callable[[], Coupling]], Task]
"""`build(network, pairs)` makes a task from the parent's network, if any; `pairs()` makes its pairs."""


@dataclass(frozen=True)
class Stage:
    name: str
    parent: str | None
    """The stage that this one starts from."""
    schedule: Schedule | None
    """None keeps the task's model as it is."""
    task: Build
    settings: Any = field(default_factory=dict)
    """Whatever else decides the result, as a dataclass or a mapping. `FlowModel` reads `k` and `path`."""
    pairs: Pairs | None = None
    auxiliary: bool = False
    """Whether its network is something other than a velocity field."""


@dataclass(frozen=True)
class Runner:
    run: Run
    device: torch.device
    ends: Callable[[str], Ends] | None = None
    """The points from which the named stage makes its pairs."""
    preview: Callable[[Stage, nn.Module, int], object] = lambda *_: None
    """Called in the main process at each checkpoint, with the averaged network and its updates."""
    compile: bool = True
    checkpoint_every: int | None = None

    def train(self, stages: Sequence[Stage]) -> None:
        """Train `stages` in order. Finished ones are kept and others resume."""
        for stage in self.pending(stages):
            self._declare(stage)
            started = time.monotonic()
            try:
                self._train(stage, self.compile and can_compile(self.device))
            except RuntimeError as error:
                if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
                    raise
                log.warning(f"torch.compile failed, so {stage.name} goes on without it: {error!s:.200}")
                self._train(stage, False)
            log.info(f"Finished {stage.name} in {in_words(time.monotonic() - started)}.")

    def pending(self, stages: Sequence[Stage]) -> list[Stage]:
        """The stages that have no model yet. Refuses any that the run began with other settings."""
        for stage in stages:
            if stage.name in self.run.stages:
                self._declare(stage)
        return [stage for stage in stages if stage.name not in self.run.finished()]

    def _declare(self, stage: Stage) -> None:
        run, parent = self.run, stage.parent
        digest = stored_checksum(run.weights(parent)) if parent and parent in run.finished() else None
        if run.has_saved(stage.name):
            recorded = run.stages.get(stage.name, {}).get("parent_digest")
            if recorded and digest and recorded != digest:
                raise UserError(
                    f"Stage '{stage.name}' of {run.folder} was made from an earlier '{parent}'; "
                    f"remove its {stage.name}.safetensors to train it again, or choose another `out`."
                )
            digest = recorded
        record = {
            "parent": parent,
            "parent_digest": digest,
            "auxiliary": stage.auxiliary or None,
            # The micro-batch only bounds memory, and may change when a run resumes.
            "schedule": stage.schedule and replace(stage.schedule, micro_batch=None),
            "pairs": stage.pairs,
        }
        run.declare(stage.name, stage.settings, record)

    def _train(self, stage: Stage, compiled: bool) -> None:
        run, seed = self.run, self.run.config["seed"]
        parent = load_network(run.weights(stage.parent), self.device) if stage.parent else None
        with seeds.seeded(seed, "weights"):
            task = stage.task(parent, partial(self._pairs, stage))
        network = task.model
        if stage.schedule is not None:
            if compiled:
                network.compile()  # in place: names in checkpoints stay, and the average is a plain copy
            network = train(
                task,
                stage.schedule,
                self.device,
                seed,
                run=run,
                stage=stage.name,
                checkpoint_every=self.checkpoint_every,
                on_checkpoint=lambda trainer: self.preview(stage, trainer.averaged, trainer.done),
            )
        processes.on_main(lambda: self._finish(stage, network))

    def _pairs(self, stage: Stage) -> Coupling:
        assert self.ends and stage.parent and stage.pairs and stage.schedule
        pairs, name = stage.pairs, stage.pairs.teacher or stage.parent
        teacher = open_model(self.run, name, self.device, stage.schedule.precision)
        teacher = replace(teacher, backwards=None)  # each start says its own direction
        if pairs.guide:
            guide = load_network(self.run.weights(pairs.guide), self.device)
            teacher = replace(teacher, network=Guided(teacher.network, guide, pairs.guidance).to(self.device))
        return teacher_pairs(teacher, pairs, self.ends(name), self.run.folder / "pairs" / f"{name}.npy")

    def _finish(self, stage: Stage, network: nn.Module) -> None:
        save_network(self.run.weights(stage.name), network)
        self.run.checkpoint(stage.name).unlink(missing_ok=True)
