"""The trained model of any run: a start, a field and a codec, with the solver that runs them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from shared import seeds as randomness
from shared.choices import Precision, Solver
from shared.data.cache import cache_key
from shared.devices import autocast
from shared.errors import UserError
from shared.flow.measures import straightness
from shared.flow.paths import STRAIGHT, FlowPath, named_path
from shared.flow.solvers import Solution, solve
from shared.nets.codes import one_way
from shared.runs.folder import Run
from shared.runs.networks import load_network
from shared.runs.tensors import checksum
from shared.stages.codecs import Codec, PixelCodec, TokenCodec

_VALUES_PER_BATCH = {"cpu": 3 * 2**15, "gpu": 3 * 2**19}


@dataclass(frozen=True)
class FlowModel:
    """Tensors are points, (B, *shape). Arrays are uint8 RGB images, (B, H, W, 3)."""

    network: nn.Module
    shape: tuple[int, ...]
    device: torch.device
    steps: int
    solver: Solver | None = None
    """By default Euler's method, and the midpoint method for whatever inverts a point."""
    distilled: bool = False
    """Whether it was fitted to `steps` Euler steps, and is of no use at other times."""
    path: FlowPath = STRAIGHT
    precision: Precision = "float32"
    deviation: float = 1.0
    """That of the Gaussian noise in a start."""
    codec: Codec = PixelCodec()
    backwards: bool | None = None
    """The way in which a two-way network moves codes. With None, it gets the points as they are."""

    def using(self, steps: int | None = None, solver: Solver | None = None) -> FlowModel:
        """The same network with other steps or another solver."""
        if not _can_take(self.steps if self.distilled else None, steps, solver):
            raise UserError(
                f"This stage is distilled for Euler's method with `steps` {self.steps}; "
                "choose another `stage` for anything else."
            )
        return replace(self, steps=self.steps if steps is None else steps, solver=solver or self.solver)

    def two_way(self) -> FlowModel:
        """This model for a round trip. Euler's errors add up there, and leave the noise too faint."""
        if self.distilled:
            raise UserError("A distilled stage cannot run backwards; choose another `stage`.")
        return replace(self, solver=self.solver or "midpoint")

    @cached_property
    def digest(self) -> str:
        """Stands for the weights and for how they are run."""
        weights = checksum(self.network.state_dict())
        return cache_key(weights, self.steps, self.solver, self.precision, self.deviation)

    @property
    def batch(self) -> int:
        """How many points to solve for at a time."""
        values = _VALUES_PER_BATCH["cpu" if self.device.type == "cpu" else "gpu"]
        return max(1, values // math.prod(self.shape))

    def noise(self, items: Iterable[int], seed: int = 0) -> Tensor:
        """A start in generation, and what is added to a point to start its translation."""
        return self.deviation * randomness.noise(seed, items, self.shape)

    def sample(self, seeds: Sequence[int]) -> np.ndarray:
        """One image for each seed, which alone determines it."""
        parts = (seeds[first : first + self.batch] for first in range(0, len(seeds), self.batch))
        return np.concatenate([self.codec.decode(self.generate(self.noise(part))) for part in parts])

    def generate(self, starts: Tensor) -> Tensor:
        """Starts to their ends, on the CPU."""
        return torch.cat([self.follow(part).end.cpu() for part in starts.split(self.batch)])

    def invert(self, ends: Tensor) -> Tensor:
        """Ends to the starts that generate them, on the CPU."""
        starts = [self.two_way().follow(part, reverse=True).end.cpu() for part in ends.split(self.batch)]
        return torch.cat(starts) / self.path.start_scale

    def follow(
        self, x: Tensor, reverse: bool = False, keep: bool = False, tolerance: float = 1e-5
    ) -> Solution:
        """The solver's whole result for one batch of starts or, in reverse, of ends."""
        x, solver = (x if reverse else x * self.path.start_scale).to(self.device), self.solver or "euler"
        span = (0.0, self.path.end)
        return solve(
            self.velocity, x, self.steps, solver, reverse=reverse, span=span, keep=keep, tolerance=tolerance
        )

    def straightness(self, starts: Tensor, steps: int) -> float:
        """The straightness of the Euler paths from `starts`."""
        parts, span = (starts * self.path.start_scale).to(self.device).split(self.batch), (0.0, self.path.end)
        return sum(len(part) * straightness(self.velocity, part, steps, span) for part in parts) / len(starts)

    def velocity(self, x: Tensor, t: Tensor) -> Tensor:
        field = self.path.field(self.network)
        with autocast(self.device, self.precision):
            return (field if self.backwards is None else one_way(field, self.backwards))(x, t).to(x.dtype)


def open_model(
    run: Run,
    stage: str,
    device: torch.device,
    precision: Precision = "float32",
    network: nn.Module | None = None,
) -> FlowModel:
    """The averaged weights of `stage`, or in their place a `network` that is still in training."""
    shape, k = tuple(run.config["shape"]), distilled_steps(run, stage)
    return FlowModel(
        load_network(run.weights(stage), device) if network is None else network,
        shape,
        device,
        k or run.config["sample_steps"],
        distilled=k is not None,
        path=named_path(run.stages[stage].get("path", "straight"), shape),
        precision=precision,
        deviation=run.config["noise"],
        codec=open_codec(run, device),
        backwards=bool(run.config.get("turned")) if "encoder" in run.stages else None,
    )


def open_codec(run: Run, device: torch.device) -> Codec:
    if "encoder" not in run.stages:
        return PixelCodec(run.config["shape"][0])
    decoder = load_network(run.weights(last_decoder(run)), device) if "decoder" in run.stages else None
    return TokenCodec(load_network(run.weights("encoder"), device), decoder)


def last_decoder(run: Run) -> str:
    return "polish" if "polish" in run.finished() else "decoder"


def distilled_steps(run: Run, stage: str) -> int | None:
    return run.stages[stage].get("k")


def flow_stages(run: Run, distilled: bool = True) -> list[str]:
    """The finished stages whose network is a velocity field, with or without the `distilled` ones."""
    fields = [stage for stage in run.finished() if not run.stages[stage].get("auxiliary")]
    return [stage for stage in fields if distilled or not distilled_steps(run, stage)]


def choose_stage(
    run: Run,
    stage: str | None = None,
    invertible: bool = False,
    steps: int | None = None,
    solver: Solver | None = None,
) -> str:
    """`stage` if it can be used, and by default the last that can take `steps` of `solver`.

    With `invertible`, none that is distilled.
    """
    if not (usable := flow_stages(run, distilled=not invertible)):
        raise UserError(f"{run.folder} has no finished flow; run its training command again to go on.")
    if stage is not None and stage not in usable:
        problem = (
            "is distilled, and this needs a flow" if stage in flow_stages(run) else "is not a finished flow"
        )
        raise UserError(f"'{stage}' {problem}; in {run.folder}, choose from {', '.join(usable)}.")
    able = [name for name in usable if _can_take(distilled_steps(run, name), steps, solver)]
    return stage or (able or usable)[-1]


def _can_take(distilled_for: int | None, steps: int | None, solver: Solver | None) -> bool:
    return distilled_for is None or (steps in (None, distilled_for) and solver in (None, "euler"))
