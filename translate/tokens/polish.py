"""Polishing the decoder on the flow's own results, as kNN-VC does with its vocoder (Baas et al. 2023)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.devices import autocast
from shared.flow.solvers import solve
from shared.nets.codes import directed, thumbnail, undirected
from shared.nets.discriminator import ESTIMATE_RATE, moment_losses
from shared.nets.subject import Subject
from shared.nets.token_decoder import TokenDecoder, crops
from translate.core.views import Views
from translate.tokens.drawing import composite
from translate.tokens.recipes import TokenRecipe
from translate.tokens.reconstruction import Reconstruction


class Polish(Reconstruction):
    """Reconstruction in which some rows are translations, which have no picture to match.

    They must look real, have the mean features of their side, and keep to their thumbnail.
    """

    prefetch = False  # Its draw runs the field on the device.

    def __init__(
        self,
        decoder: TokenDecoder,
        sides: Sequence[Views],
        field: nn.Module,
        subject: Subject,
        recipe: TokenRecipe,
        device: torch.device,
    ) -> None:
        super().__init__(decoder, sides, recipe.decoder.losses, device, recipe.polish.schedule.precision)
        self.recipe, self.device, self.frozen = recipe, device, (field.to(device), subject)
        self.gaps = nn.Parameter(torch.zeros(2, self.discriminator.channels))

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        return [*super().parameter_groups(rate), {"params": [self.gaps], "lr": ESTIMATE_RATE}]

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        sources, _ = self._counts(size, generator.clone_state())
        codes, corners, real = super().draw(size, generator)
        targets = torch.arange(size) >= sources
        translated = torch.rand(size, generator=generator) < self.recipe.polish.translated
        others = [self.sides[not target].codes for target in targets.tolist()]
        inputs = torch.cat([c[torch.randint(len(c), (1,), generator=generator)] for c in others]).float()
        noise = self.recipe.noise * self.recipe.truncation * torch.randn(inputs.shape, generator=generator)
        (field, subject), starts = self.frozen, directed(inputs + noise, ~targets).to(self.device)
        with autocast(self.device, self.recipe.polish.schedule.precision):
            results = undirected(solve(field, starts, self.recipe.distill.k).end).cpu()
        codes[translated] = composite(results, inputs, subject)[translated]
        return codes, corners, real, translated.float(), targets.long()

    def forward(self, codes: Tensor, corners: Tensor, real: Tensor, *kinds: Tensor) -> dict[str, Tensor]:
        (translated, targets), side, stage = kinds, real.shape[-1] // self.cell, self.recipe.polish
        drawn, errors, losses, differences = self._draw_and_judge(codes, corners, real)
        moments, estimation = moment_losses(self.gaps[targets], differences)
        thumbnails = crops(thumbnail(codes), corners, side)
        drift = (F.avg_pool2d(drawn, self.cell) - thumbnails).abs().mean((1, 2, 3))
        return {
            **{name: ((1 - translated) * error).mean() for name, error in errors.items()},
            "anchor": stage.anchor * (translated * drift).mean(),
            "moments": stage.moments * moments,
            "generator": losses["generator"],
            "discriminator": losses["discriminator"] + estimation,
        }
