"""A network's inner features, averaged over the image.

They are a convolutional network's feature map before its last downsampling, or a transformer's tokens half
way up. Training folds the last layer onto the classes, so there a foreign image can look like any other.
Further in, it still stands out.
"""

import threading
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

MOST_CHANNELS = 512


def find_tap(model: nn.Module, images: Tensor) -> str | None:
    """The name of the last layer that halves a feature map while `model` works on `images`."""
    names = []

    def note(name: str, _: nn.Module, inputs: Any) -> None:
        if inputs[0].shape[1] > 3:
            names.append(name)

    kinds = nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d
    halving = {n: m for n, m in model.named_modules() if isinstance(m, kinds) and m.stride in (2, (2, 2))}
    with ExitStack() as hooks:
        for name, layer in halving.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(note, name)))
        if halving:
            model(images)
    return names[-1] if names else None


def middle_norm(model: nn.Module) -> str | None:
    """The name of a transformer's tap."""
    names = [name for name, layer in model.named_modules() if isinstance(layer, nn.LayerNorm)]
    return names[len(names) // 2] if names else None


def tapped(model: nn.Module, tap: str | None, images: Tensor) -> tuple[Tensor, Tensor]:
    """`model(images)`, and each channel's mean on entering the layer `tap`, or on leaving it if a norm."""
    if tap is None:
        return model(images), images.new_zeros(images.shape[0], 0)
    means: dict[int, Tensor] = {}  # by thread, since several may share the model

    def keep(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        found = output.movedim(-1, 1) if isinstance(layer, nn.LayerNorm) else inputs[0]
        means[threading.get_ident()] = found.float().flatten(2).mean(2)

    with model.get_submodule(tap).register_forward_hook(keep):
        return model(images), means[threading.get_ident()]


def sketch(rows: Tensor) -> Tensor:
    """Rows (B, d) at unit length. Wide ones are folded to `MOST_CHANNELS`, which roughly keeps distances."""
    if rows.shape[1] > MOST_CHANNELS:
        parts = F.pad(rows, (0, -rows.shape[1] % MOST_CHANNELS)).unflatten(1, (-1, MOST_CHANNELS))
        rows = parts.sum(1)
    return F.normalize(rows) if rows.shape[1] else rows
