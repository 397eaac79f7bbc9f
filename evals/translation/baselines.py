"""What a model on tokens makes with something simpler in the place of its flow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from shared.data.pixels.batches import spread
from shared.nets.codes import colours, directed, features, joined, undirected
from translate.model import Translator

IMAGES = 200
_NEIGHBOURS = 4


class Jump(nn.Module):
    """The field whose one step takes each code's tokens to `move(tokens)`, and keeps its colours."""

    def __init__(self, move: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.move = move

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        codes = undirected(x)
        tokens = features(codes).cpu()
        return directed(joined((self.move(tokens) - tokens).to(x), 0 * colours(codes)), False)


def baselines(translator: Translator, source: np.ndarray, target: np.ndarray) -> dict[str, Translator]:
    """`source` and `target` are training images."""
    codec = translator.model.codec
    ours, theirs = (features(codec.encode(spread(images, IMAGES))) for images in (source, target))
    shift, bank = theirs.mean(0) - ours.mean(0), theirs.permute(0, 2, 3, 1).flatten(0, 2)

    def nearest(tokens: Tensor) -> Tensor:
        """As in kNN-VC (Baas et al. 2023), after the shift."""
        points = (tokens + shift).permute(0, 2, 3, 1)
        rows = torch.cdist(points.flatten(0, 2), bank).topk(_NEIGHBOURS, largest=False).indices
        return bank[rows].mean(1).view_as(points).permute(0, 3, 1, 2)

    moves: dict[str, Callable[[Tensor], Tensor]] = {
        "decoder alone": torch.clone,
        "mean shift": shift.add,
        "nearest target tokens": nearest,
    }
    plain = replace(translator.model, steps=1, deviation=0.0)
    drawings = {
        name: replace(translator.drawing, model=replace(plain, network=Jump(m))) for name, m in moves.items()
    }
    return {name: replace(translator, drawing=drawing) for name, drawing in drawings.items()}
