"""Open a stage of a generation run, or a pretrained diffusion model, for use."""

from pathlib import Path

import torch
from torch import nn

from shared.choices import Precision
from shared.devices import choose_device
from shared.errors import UserError
from shared.flow.paths import STRAIGHT
from shared.generate.generator import Generator
from shared.generate.paths import named_path
from shared.generate.pretrained import load_diffusion
from shared.runs.fields import load_field
from shared.runs.folder import Run

KIND = "generation"
FIRST_STAGE = "flow"
CIFAR10_DDPM = "google/ddpm-cifar10-32"
PRETRAINED_STEPS = 20


def open_run(
    folder: Path | str,
    stage: str | None = None,
    device: str | torch.device = "auto",
    precision: Precision = "float32",
    invertible: bool = False,
) -> Generator:
    """The averaged weights of `stage`: by default the last, or with `invertible` the last not distilled."""
    run = Run.open(folder, KIND)
    stage = choose_stage(run, stage, invertible)
    device = choose_device(device)
    return stage_generator(run, stage, load_field(run.weights(stage), device), device, precision)


def open_pretrained(
    source: str, device: str | torch.device = "auto", precision: Precision = "float32"
) -> Generator:
    """A DDPM in diffusers' format, by its folder or its name on the Hub, as a rectified flow."""
    device = choose_device(device)
    field, shape = load_diffusion(source)
    return Generator(field.to(device), shape, device, PRETRAINED_STEPS, precision=precision)


def stage_generator(
    run: Run, stage: str, network: nn.Module, device: torch.device, precision: Precision
) -> Generator:
    """`network` as the model of `stage`. Only a first flow can be curved: reflow fits straight lines."""
    shape, k = tuple(run.config["shape"]), distilled_steps(run, stage)
    path = named_path(run.config["path"], shape) if stage == FIRST_STAGE else STRAIGHT
    steps = k or run.config["sample_steps"]
    return Generator(network, shape, device, steps, distilled=k is not None, path=path, precision=precision)


def distilled_steps(run: Run, stage: str) -> int | None:
    return run.stages[stage].get("k")


def choose_stage(run: Run, stage: str | None = None, invertible: bool = False) -> str:
    finished = run.finished()
    usable = [name for name in finished if not (invertible and distilled_steps(run, name))]
    if not usable:
        raise UserError(f"{run.folder} has no finished flow; run its training command again to go on.")
    if stage is None:
        return usable[-1]
    if stage not in usable:
        problem = "is distilled, and this needs a flow" if stage in finished else "is not a finished stage"
        raise UserError(f"'{stage}' {problem}; in {run.folder}, choose from {', '.join(usable)}.")
    return stage
