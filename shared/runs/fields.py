"""Saving and loading fields. The file's header describes the network, so loading needs no flags."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from shared import processes
from shared.errors import UserError
from shared.nets.diffusion import DiffusionConfig, DiffusionField
from shared.nets.mlp import MLP, MLPConfig
from shared.nets.unet import UNet, UNetConfig
from shared.runs.folder import Run
from shared.runs.tensors import load_tensors, save_tensors

NETWORKS: dict[str, tuple[Callable[..., nn.Module], type]] = {
    "mlp": (MLP, MLPConfig),
    "unet": (UNet, UNetConfig),
    "diffusion": (DiffusionField, DiffusionConfig),
}
"""The name in the header, the network, and the dataclass that it takes and keeps as `config`."""


def save_field(path: Path, field: Any, dtype: torch.dtype = torch.float32) -> None:
    name = next(name for name, (network, _) in NETWORKS.items() if type(field) is network)
    weights = {key: w.to(dtype) if w.is_floating_point() else w for key, w in field.state_dict().items()}
    save_tensors(path, weights, {"network": name, "config": asdict(field.config)})


def load_field(path: Path, device: torch.device) -> nn.Module:
    """The field in float32, frozen and in evaluation mode."""
    weights, header = load_tensors(path)
    if header.get("network") not in NETWORKS:
        raise UserError(f"{path} holds no network that this release knows; upgrade Straightflow.")
    network, config = NETWORKS[header["network"]]
    field = network(
        config(**{k: tuple(v) if isinstance(v, list) else v for k, v in header["config"].items()})
    )
    field.load_state_dict(weights)
    return field.to(device).eval().requires_grad_(False)


def finish_stage(run: Run, stage: str, field: nn.Module) -> None:
    """Keep `field` as the stage's model and drop the checkpoint that it came from."""

    def write() -> None:
        save_field(run.weights(stage), field)
        run.checkpoint(stage).unlink(missing_ok=True)

    processes.on_main(write)
