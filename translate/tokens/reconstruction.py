"""Training the decoder: a paired task, from an image's codes back to the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared import seeds
from shared.choices import Precision
from shared.data.pixels.batches import to_tensor
from shared.devices import autocast, uses_bfloat16
from shared.nets.codes import colours
from shared.nets.discriminator import FeatureNetwork, ProjectedDiscriminator
from shared.nets.token_decoder import TokenDecoder, without_grain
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
    filtered: bool = False
    """Whether the losses see pictures after the filter for grain. A critic at half the size sees no grain."""


class JudgedCrops(Task):
    """Training `model` against a projected discriminator, on crops of source and target images."""

    replayable = True

    def __init__(
        self,
        model: nn.Module,
        decoder: TokenDecoder,
        sides: Sequence[Views],
        config: ReconstructionConfig,
        device: torch.device,
        precision: Precision,
        classes: int = 1,
    ) -> None:
        super().__init__(model)
        self.sides, self.config = sides, config
        self.grid, self.cell = sides[0].encoder.config.grid, 2 ** len(decoder.config.widths)
        self.discriminator = ProjectedDiscriminator(config.networks, device, uses_bfloat16(device, precision))
        images = JudgedCrops.draw(self, 32, seeds.generator("real views"))[-1].to(device)
        with torch.no_grad(), autocast(device, precision):
            real = self._features(images)
        self.discriminator.add_heads(real.cpu(), config.width, classes)

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        return [
            {"params": list(self.model.parameters()), "lr": rate},
            {"params": list(self.discriminator.heads.parameters()), "lr": self.config.rate},
        ]

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        """Noisy codes, the corners of their crops, and those crops of the real images."""
        targets = int(self._targets(size, generator).sum())
        chosen = [
            (side, torch.randint(len(side), (count,), generator=generator))
            for side, count in zip(self.sides, (size - targets, targets), strict=True)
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

    def _targets(self, size: int, generator: torch.Generator) -> Tensor:
        """Whether each of a batch's rows is of the target. Those of the source come first."""
        targets = int(size * self.config.target_share + torch.rand((), generator=generator))
        return torch.arange(size) >= size - targets

    def _judged(
        self, decoder: nn.Module, codes: Tensor, corners: Tensor, real: Tensor, classes: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor], list[Tensor]]:
        """The drawn crops, the adversarial losses and the differences of features."""
        drawn = decoder(codes, corners, real.shape[-1] // self.cell)
        drawn = without_grain(drawn.float()) if self.config.filtered else drawn
        generator, discriminator, differences = self.discriminator(
            self._features(drawn), self._features(real), classes
        )
        losses = {"generator": self.config.adversarial * generator, "discriminator": discriminator}
        return drawn, losses, differences

    def _features(self, images: Tensor) -> Tensor:
        size = self.config.networks[0].size
        return self.discriminator.features(
            F.interpolate(images.float(), size, mode="bicubic", antialias=True)
        )


class Reconstruction(JudgedCrops):
    """The decoder learns from L1, feature matching and the discriminator."""

    def __init__(
        self,
        decoder: TokenDecoder,
        sides: Sequence[Views],
        config: ReconstructionConfig,
        device: torch.device,
        precision: Precision,
    ) -> None:
        super().__init__(decoder.requires_grad_(), decoder, sides, config, device, precision)

    def forward(self, codes: Tensor, corners: Tensor, real: Tensor) -> dict[str, Tensor]:
        drawn, losses, differences = self._judged(self.model, codes, corners, real)
        return {name: error.mean() for name, error in self._errors(drawn, real, differences).items()} | losses

    def _errors(self, drawn: Tensor, real: Tensor, differences: list[Tensor]) -> dict[str, Tensor]:
        """Those of each row."""
        matching = torch.stack([each.abs().mean((1, 2, 3)).float() for each in differences]).mean(0)
        return {"L1": (drawn - real).abs().mean((1, 2, 3)), "features": self.config.matching * matching}
