"""Sharing work between the processes that `torchrun` or `accelerate launch` started.

With one process, every function here is trivial. With several, all must make the same calls
in the same order, and all must see the same run folder.
"""

import atexit
import gc
import importlib
import os
from collections.abc import Callable
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from shared.errors import UserError

_alone = ContextVar("alone", default=False)


def count() -> int:
    """The processes that share the work at hand. Within `on_main` there is one."""
    return 1 if _alone.get() else int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ.get("RANK", 0))


def is_main() -> bool:
    """Whether this is the one process that writes and prints."""
    return rank() == 0


@cache
def connect() -> None:
    """Join the other processes. The time-out allows for one of them downloading a dataset."""
    from accelerate import PartialState

    # Imported any later, this module would hold the group for ever in its default arguments.
    importlib.import_module("torch.distributed.nn")
    gpus = torch.cuda.is_available() and dist.is_nccl_available()
    # Gloo beside NCCL serves `--device cpu`, and lets `gather` pass objects without stalling a GPU.
    backend = "cuda:nccl,cpu:gloo" if gpus else "gloo"
    PartialState(cpu=not gpus, backend=backend, timeout=timedelta(hours=12))
    atexit.register(_disconnect)


def _disconnect() -> None:
    """Free the group, which ends Gloo's threads. One that outlives the interpreter can abort the process."""
    gc.collect()  # finished trainers still refer to the group
    if dist.is_initialized():
        dist.destroy_process_group()


def share(size: int) -> slice:
    """This process's part of `size` items. The parts are contiguous and in rank order."""
    return slice(size * rank() // count(), size * (rank() + 1) // count())


def gather[T](value: T) -> list[T]:
    """Every process's `value`, in rank order."""
    if count() == 1:
        return [value]
    connect()
    values: list[Any] = [None] * count()
    dist.all_gather_object(values, value)
    return values


def on_main[T](work: Callable[[], T]) -> T:
    """Do `work` in the main process while the others wait. All get its result, or its refusal."""
    if count() == 1:
        return work()
    gather(None)  # the others may still be reading the files that `work` changes
    outcome: Any = None
    if is_main():
        before = _alone.set(True)
        try:
            outcome = work()
        except (UserError, OSError) as error:
            outcome = error
        finally:
            _alone.reset(before)
    outcome = gather(outcome)[0]
    if isinstance(outcome, UserError | OSError):
        raise outcome
    return outcome
