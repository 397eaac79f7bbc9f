"""One optimisation step, and the state that it changes."""

import copy
import warnings
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from shared import processes, seeds
from shared.devices import autocast
from shared.errors import UserError
from shared.runs.migrations import migrate_tensor_name
from shared.runs.tensors import load_tensors, save_tensors
from shared.training.batch_norm import synchronise_batch_norm
from shared.training.optimizers import AdamW, Muon
from shared.training.prefetch import Batch, Prefetcher
from shared.training.schedule import Schedule
from shared.training.task import Task


class Diverged(UserError):
    """A loss or a gradient is no longer a number."""


def _distributed(task: Task, schedule: Schedule) -> DistributedDataParallel:
    processes.connect()
    if (schedule.micro_batch or schedule.batch) * processes.count() >= schedule.batch:  # one pass each
        synchronise_batch_norm(task)
    # A channels-last 1 × 1 kernel has two spellings of the same layout.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    return DistributedDataParallel(task, forward_sync_buffers=False)


class Trainer:
    """An optimiser with clipping, mixed precision and a weight average, on one process or several.

    Step n draws everything from (seed, n), so a trainer that loads a checkpoint repeats exactly
    what the first would have done. Every process draws the whole batch and keeps its own rows.
    """

    def __init__(self, task: Task, schedule: Schedule, device: torch.device, seed: int = 0) -> None:
        if schedule.batch < processes.count():
            raise UserError(f"A batch of {schedule.batch} cannot be shared by {processes.count()} processes.")
        self.task = task.to(device).train()
        self.schedule, self.device, self.seed = schedule, device, seed
        self.done = 0
        self.averaged = copy.deepcopy(task.model).eval().requires_grad_(False)
        self.optimizer = (Muon if schedule.optimizer == "muon" else AdamW)(
            task.parameter_groups(schedule.rate), schedule.betas, schedule.weight_decay
        )
        self._trained = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        self._rates = [group["lr"] for group in self.optimizer.param_groups]
        self._weights: list[Tensor] = list(task.model.parameters())
        self._averages: list[Tensor] = list(self.averaged.parameters())
        self._buffers = list(zip(task.model.buffers(), self.averaged.buffers(), strict=True))
        self._forward: Any = _distributed(task, schedule) if processes.count() > 1 else task

        def draw(step: int) -> Batch:
            return task.draw(schedule.batch, seeds.generator(seed, "draw", step))

        self._draw = Prefetcher(draw) if task.prefetch and device.type != "cpu" else draw

    def step(self) -> dict[str, float]:
        """Take one step and return its losses. A step that diverges changes no weight."""
        batch = self._draw(self.done)
        self.task.zero_grad()
        with seeds.seeded(self.seed, "dropout", self.done, processes.rank(), device=self.device):
            try:
                losses = self._backward(batch)
            except torch.OutOfMemoryError as error:
                rows = self.schedule.micro_batch or len(batch[0][processes.share(self.schedule.batch)])
                raise UserError(
                    f"{self.device} ran out of memory with {rows} rows in one pass. "
                    "Lower `micro_batch` or use smaller images."
                ) from error
        finite = torch.stack(list(losses.values())).isfinite().all()
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * self.schedule.rate_factor(self.done)
            norm = nn.utils.clip_grad_norm_(
                group["params"], self.schedule.clip or torch.inf, foreach=self.device.type != "mps"
            )
            finite &= norm.isfinite()
        if not finite:
            raise Diverged(f"The loss or its gradient turned NaN or infinite at step {self.done + 1}.")
        self.optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._averages, self._weights, 1 - self.schedule.average_decay(self.done))
            for buffer, kept in self._buffers:
                kept.copy_(buffer)
        values = {name: loss.item() for name, loss in losses.items()}
        self.task.observe(self.done, values)
        self.done += 1
        return values

    def _backward(self, batch: Batch) -> dict[str, Tensor]:
        """Accumulate the gradient of the whole batch's mean loss, and return the losses."""
        mine = [tensor[processes.share(self.schedule.batch)].to(self.device) for tensor in batch]
        parts = list(zip(*(t.split(self.schedule.micro_batch or len(t)) for t in mine), strict=True))
        totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=self.device))
        for part in parts:
            share = len(part[0]) / self.schedule.batch
            deferred = processes.count() > 1 and part is not parts[-1]
            with self._forward.no_sync() if deferred else nullcontext():
                with autocast(self.device, self.schedule.precision):
                    losses = self._forward(*part)
                # DistributedDataParallel averages over the processes, and the shares already do.
                (torch.stack(list(losses.values())).sum() * share * processes.count()).backward()
            for name, loss in losses.items():
                totals[name] += loss.detach() * share
        if processes.count() > 1:
            for total in totals.values():
                torch.distributed.all_reduce(total)
        return totals

    def _live_state(self) -> dict[str, Tensor]:
        """The tensors that training changes, apart from the optimiser's. Frozen weights are left out."""
        state: dict[str, Tensor] = {
            f"task/{n}": p for n, p in self.task.named_parameters() if p.requires_grad
        }
        state |= {f"task/{name}": buffer for name, buffer in self.task.named_buffers()}
        return state | {f"averaged/{name}": tensor for name, tensor in self.averaged.state_dict().items()}

    def save(self, path: Path) -> None:
        state = self._live_state()
        for index, weight in enumerate(self._trained):
            moments = self.optimizer.state.get(weight, {})
            state |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
        save_tensors(path, state, {"step": self.done})

    @torch.no_grad()
    def load(self, path: Path) -> None:
        stored, header = load_tensors(path)
        stored = {migrate_tensor_name(name): tensor for name, tensor in stored.items()}
        for name, tensor in self._live_state().items():
            tensor.copy_(stored.pop(name))
        for key, tensor in stored.items():
            _, index, name = key.split("/")
            weight = self._trained[int(index)]
            # The fused optimiser needs each moment in its weight's memory layout.
            like = tensor.to(self.device) if name == "step" else weight
            self.optimizer.state.setdefault(weight, {})[name] = torch.empty_like(like).copy_(tensor)
        self.done = header["step"]
