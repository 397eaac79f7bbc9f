"""Adversarial distillation (Sauer et al. 2024): the one-step field learns from the pictures that it gives."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.codes import colours, directed, undirected
from shared.nets.discriminator import ESTIMATE_RATE, moment_losses
from shared.nets.subject import Subject
from shared.nets.token_decoder import TokenDecoder
from translate.core.views import Views
from translate.tokens.drawing import composite
from translate.tokens.polish import draw_inputs
from translate.tokens.recipes import TokenRecipe
from translate.tokens.reconstruction import JudgedCrops


class AdversarialDistillation(JudgedCrops):
    """Regression blends two faces where it is unsure, and the critic makes the field choose one.

    The decoder is frozen. The results stay near those of the field as it came, and near the input's colours.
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
        assert recipe.critic is not None
        self.weights, precision = recipe.critic, recipe.critic.schedule.precision
        super().__init__(field, decoder, sides, recipe.decoder.losses, device, precision, classes=2)
        self.recipe, self.frozen = recipe, (copy.deepcopy(field).to(device), decoder.to(device))
        self.subject, self.gaps = subject, nn.Parameter(torch.zeros(2, self.discriminator.channels))
        field.requires_grad_()

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        return [*super().parameter_groups(rate), {"params": [self.gaps], "lr": ESTIMATE_RATE}]

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        targets = self._targets(size, generator.clone_state())
        _, corners, real = super().draw(size, generator)
        return *draw_inputs(self.sides, targets, self.recipe, generator), targets, corners, real

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        (inputs, noise, targets, corners, real), (student, decoder) = batch, self.frozen
        starts, weights = directed(inputs + noise, ~targets), self.weights
        zero = starts.new_zeros(len(starts))
        results, regressed = (undirected(starts + field(starts, zero)) for field in (self.model, student))
        codes = composite(results, inputs, self.subject)
        _, losses, differences = self._judged(decoder, codes, corners, real, targets.long())
        moments, estimation = moment_losses(self.gaps[targets.long()], differences)
        return {
            "regression": weights.regression * F.mse_loss(results, regressed),
            "anchor": weights.anchor * F.mse_loss(colours(codes), colours(inputs)),
            "moments": weights.moments * moments,
            "generator": losses["generator"],
            "discriminator": losses["discriminator"] + estimation,
        }
