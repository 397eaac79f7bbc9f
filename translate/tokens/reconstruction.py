"""Training the decoder: a paired task, from an image's codes back to the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from shared import seeds
from shared.choices import Precision
from shared.data.pixels.batches import to_tensor
from shared.devices import autocast, uses_bfloat16
from shared.nets.codes import colours
from shared.nets.discriminator import FeatureNetwork, ProjectedDiscriminator
from shared.nets.token_decoder import TokenDecoder
from shared.training.task import Task
from translate.core.views import Views


@dataclass(frozen=True)
class ReconstructionConfig:
    networks: tuple[FeatureNetwork, ...]
    """All of one size, to which each crop is resized."""
    crop: float = 7 / 16
    """The least share of the side that a step draws. Small crops teach texture, and large ones faces."""
    noise: float = 0.7
    """The most noise on the codes. It teaches the decoder to forgive a flow's errors (as in RAE)."""
    matching: float = 3.0
    """The weight of the L1 distance between the networks' features."""
    adversarial: float = 0.6
    target_share: float = 0.65
    width: int = 96
    """The number of channels in the discriminator's heads."""
    rate: float = 1e-3
    """Their learning rate."""


class Reconstruction(Task):
    """L1, feature matching and a projected discriminator, on crops of source and target images."""

    prefetch = True

    def __init__(
        self,
        decoder: TokenDecoder,
        sides: Sequence[Views],
        config: ReconstructionConfig,
        device: torch.device,
        precision: Precision,
    ) -> None:
        super().__init__(decoder.requires_grad_())
        self.sides, self.config = sides, config
        self.grid, self.cell = sides[0].encoder.config.grid, 2 ** len(decoder.config.widths)
        self.discriminator = ProjectedDiscriminator(config.networks, device, uses_bfloat16(device, precision))
        images = Reconstruction.draw(self, 32, seeds.generator("real views"))[-1].to(device)
        with torch.no_grad(), autocast(device, precision):
            real = self._features(images)
        self.discriminator.add_heads(real.cpu(), config.width)

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        return [
            {"params": list(self.model.parameters()), "lr": rate},
            {"params": list(self.discriminator.heads.parameters()), "lr": self.config.rate},
        ]

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        chosen = [
            (side, torch.randint(len(side), (count,), generator=generator))
            for side, count in zip(self.sides, self._counts(size, generator), strict=True)
            if count
        ]
        codes = torch.cat([side.codes[views] for side, views in chosen]).float()
        images = [side.array(view) for side, views in chosen for view in views.tolist()]
        levels = self.config.noise * torch.rand(size, 1, 1, 1, generator=generator)
        noise = levels * torch.randn(codes.shape, generator=generator)
        colours(noise).div_(2)
        side = round(self.grid * self.config.crop ** float(torch.rand((), generator=generator)))
        corners = torch.randint(self.grid - side + 1, (size, 2), generator=generator)
        places, length = (corners * self.cell).tolist(), side * self.cell
        real = [image[y : y + length, x : x + length] for image, (y, x) in zip(images, places, strict=True)]
        return codes + noise, corners, to_tensor(np.stack(real))

    def _counts(self, size: int, generator: torch.Generator) -> tuple[int, int]:
        """How many of a batch's rows, which come in this order, are of the source and of the target."""
        targets = int(size * self.config.target_share + torch.rand((), generator=generator))
        return size - targets, targets

    def forward(self, codes: Tensor, corners: Tensor, real: Tensor) -> dict[str, Tensor]:
        _, errors, losses, _ = self._draw_and_judge(codes, corners, real)
        return {name: error.mean() for name, error in errors.items()} | losses

    def _draw_and_judge(
        self, codes: Tensor, corners: Tensor, real: Tensor
    ) -> tuple[Tensor, dict[str, Tensor], dict[str, Tensor], list[Tensor]]:
        """The pictures, each row's paired errors, the adversarial losses and the differences of features."""
        drawn = self.model(codes, corners, real.shape[-1] // self.cell)
        generator, discriminator, differences = self.discriminator(
            self._features(drawn), self._features(real)
        )
        matching = torch.stack([difference.abs().mean((1, 2, 3)).float() for difference in differences]).mean(
            0
        )
        errors = {"L1": (drawn - real).abs().mean((1, 2, 3)), "features": self.config.matching * matching}
        losses = {"generator": self.config.adversarial * generator, "discriminator": discriminator}
        return drawn, errors, losses, differences

    def _features(self, images: Tensor) -> Tensor:
        size = self.config.networks[0].size
        return self.discriminator.features(
            F.interpolate(images.float(), size, mode="bicubic", antialias=True)
        )
