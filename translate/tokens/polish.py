"""Polishing the decoder on the flow's own results, as kNN-VC does with its vocoder (Baas et al. 2023)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.flow.field import per_sample
from shared.flow.solvers import solve
from shared.nets.codes import directed, thumbnail, undirected
from shared.nets.discriminator import ESTIMATE_RATE, moment_losses
from shared.nets.subject import Subject
from shared.nets.token_decoder import TokenDecoder, crops
from translate.core.views import Views
from translate.tokens.drawing import composite
from translate.tokens.recipes import TokenRecipe
from translate.tokens.reconstruction import Reconstruction


def draw_inputs(
    sides: Sequence[Views], targets: Tensor, recipe: TokenRecipe, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Codes to translate, which are the source's where `targets` is true, and the noise for their starts."""
    others = [sides[not target].codes for target in targets.tolist()]
    inputs = torch.cat([c[torch.randint(len(c), (1,), generator=generator)] for c in others]).float()
    return inputs, recipe.noise * recipe.truncation * torch.randn(inputs.shape, generator=generator)


class Polish(Reconstruction):
    """Reconstruction in which some rows are translations, which have no picture to match.

    They must look real, have the mean features of their side, and keep to their thumbnail.
    """

    def __init__(
        self,
        field: nn.Module,
        decoder: TokenDecoder,
        subject: Subject,
        sides: Sequence[Views],
        recipe: TokenRecipe,
        device: torch.device,
    ) -> None:
        super().__init__(decoder, sides, recipe.decoder.losses, device, recipe.polish.schedule.precision)
        self.recipe, self.frozen = recipe, (field.to(device), subject.to(device))
        self.gaps = nn.Parameter(torch.zeros(2, self.discriminator.channels))

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        return [*super().parameter_groups(rate), {"params": [self.gaps], "lr": ESTIMATE_RATE}]

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        targets = self._targets(size, generator.clone_state())
        codes, corners, real = super().draw(size, generator)
        translated = torch.rand(size, generator=generator) < self.recipe.polish.translated
        inputs, noise = draw_inputs(self.sides, targets, self.recipe, generator)
        return codes, corners, real, translated.float(), targets, inputs, noise

    def forward(self, codes: Tensor, corners: Tensor, real: Tensor, *rest: Tensor) -> dict[str, Tensor]:
        (translated, targets, inputs, noise), (field, subject) = rest, self.frozen
        side, stage = real.shape[-1] // self.cell, self.recipe.polish
        results = solve(field, directed(inputs + noise, ~targets), self.recipe.distill.k).end
        codes = codes.lerp(composite(undirected(results), inputs, subject), per_sample(translated, codes))
        drawn, losses, differences = self._judged(self.model, codes, corners, real)
        errors = self._errors(drawn, real, differences)
        moments, estimation = moment_losses(self.gaps[targets.long()], differences)
        thumbnails = crops(thumbnail(codes), corners, side)
        drift = (F.avg_pool2d(drawn, self.cell) - thumbnails).abs().mean((1, 2, 3))
        return {
            **{name: ((1 - translated) * error).mean() for name, error in errors.items()},
            "anchor": stage.anchor * (translated * drift).mean(),
            "moments": stage.moments * moments,
            "generator": losses["generator"],
            "discriminator": losses["discriminator"] + estimation,
        }
