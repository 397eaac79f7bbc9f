"""Reflow and k-step distillation: fit a flow again on the pairs that it made itself."""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn

from shared import processes, seeds
from shared.flow.couplings import Coupling, Lookup, stored_pairs
from shared.flow.matching import FlowMatching
from shared.flow.objectives import Objective, squared_error
from shared.flow.times import Times, euler_grid, u_shaped
from shared.runs.rows import stored_rows
from shared.runs.tensors import checksum


def flow_pairs(
    known: Lookup,
    move: Lookup,
    count: int,
    path: Path,
    batch: int = 64,
    inverted: bool = False,
    key: str | None = None,
) -> Coupling:
    """Pair each of `count` known points with `move(point)`, which runs the flow on a batch.

    Only the results are stored, beside `path`, and they are read through a memory map; `known` makes
    a point again from its index. With `inverted`, the known points are x1 and `move` runs backwards.
    Stored results are reused under the same `key`, by default a digest of the points and of how some move.
    """
    if key is None:
        indices = torch.arange(count)
        digests = [checksum({"points": known(part)}) for part in indices.split(batch)]
        probe = move(known(indices[:: -(-count // min(batch, 64))]))
        key = processes.gather(seeds.derive(*digests, checksum({"moved": probe})).to_bytes(8).hex())[0]
    results = stored_rows(path, key, count, lambda indices: move(known(indices)), batch)

    def moved(indices: Tensor) -> Tensor:
        return torch.from_numpy(results[indices.numpy()]).float()

    return stored_pairs(moved, known, count) if inverted else stored_pairs(known, moved, count)


def reflow(
    field: nn.Module, pairs: Coupling, objective: Objective = squared_error, times: Times = u_shaped
) -> FlowMatching:
    """The task that straightens a copy of `field` on its own `pairs`."""
    return FlowMatching(copy.deepcopy(field).requires_grad_(), pairs, objective, times)


def distil(
    field: nn.Module, pairs: Coupling, steps: int = 1, objective: Objective = squared_error
) -> FlowMatching:
    """The task that fits a copy of `field` for exactly `steps` Euler steps."""
    return reflow(field, pairs, objective, euler_grid(steps))
