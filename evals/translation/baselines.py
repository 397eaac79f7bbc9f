"""What a model on tokens makes with something simpler in the place of its flow."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from shared.nets.codes import directed
from shared.stages.codecs import TokenCodec
from translate.domains import thinned
from translate.model import Translator

IMAGES = 200
_NEIGHBOURS = 4


class Jump(nn.Module):
    """The field whose one step takes each code's tokens to `move(tokens)`, and keeps its colours."""

    def __init__(self, move: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.move = move

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        tokens = x[:, :-4].cpu()
        return directed(torch.cat([(self.move(tokens) - tokens).to(x), 0 * x[:, -4:-1]], dim=1), False)


def baselines(translator: Translator, source: np.ndarray, target: np.ndarray) -> dict[str, Translator]:
    """`source` and `target` are training images."""
    codec = translator.model.codec
    assert isinstance(codec, TokenCodec)
    ours, theirs = (codec.encode(thinned(images, IMAGES))[:, :-3] for images in (source, target))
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
    return {
        name: replace(translator, model=replace(plain, network=Jump(move))) for name, move in moves.items()
    }
