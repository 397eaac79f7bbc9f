"""One-step distillation against a critic on frozen features.

Regression on a flow's pairs returns the mean of the plausible results, which is blurred. A critic
asks only that the result look real, and an anchor keeps it tied to its pair.
"""

import copy
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import spectral_norm

from shared import seeds
from shared.choices import Precision
from shared.devices import autocast, uses_bfloat16
from shared.flow.couplings import Coupling, Sampler
from shared.flow.leash import Leash
from shared.nets.feature_maps import FeatureMaps, split_maps
from shared.nets.inference import for_inference
from shared.training.task import Task

_ENCODING_BATCH = 32
_GAP_RATE = 0.005


@dataclass(frozen=True)
class Eye:
    """A frozen timm model that the critic looks through."""

    backbone: str
    size: int
    """What images are resized to."""
    layers: tuple[int, ...]


@dataclass(frozen=True)
class CriticConfig:
    eyes: tuple[Eye, ...]
    """Networks of different kinds miss different faults, so two do better than one."""
    width: int = 128
    rate_factor: float = 2.0
    """The critic's learning rate, in units of the field's."""
    anchor: float = 2.0
    """The weight of the L1 distance between the 8 × 8 thumbnails of a result and its anchor."""
    moments: float = 20.0
    """The weight of the squared gap between the mean features of results and of real images.
    A hinge critic is content with a few convincing looks; this asks for all of them, in proportion."""
    bank: int = 0
    """Encode this many real views once and reuse them. Zero encodes new ones at every step."""


class Head(nn.Module):
    """A small, spectrally normalised network that scores every position of one feature map."""

    mean: Tensor
    scale: Tensor

    def __init__(self, real: Tensor, width: int, stride: int) -> None:
        super().__init__()
        deviation, mean = torch.std_mean(real.float(), dim=(0, 2, 3), keepdim=True, correction=0)
        self.register_buffer("mean", mean)
        self.register_buffer("scale", 1 / (deviation + 0.1 * deviation.mean() + 1e-6))
        self.layers = nn.Sequential(
            spectral_norm(nn.Conv2d(real.shape[1], width, 1)),
            nn.LeakyReLU(0.2),
            spectral_norm(nn.Conv2d(width, width, 3, stride, padding=1)),
            nn.LeakyReLU(0.2),
            spectral_norm(nn.Conv2d(width, 1, 1)),
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.layers((features - self.mean.to(features)) * self.scale.to(features)).float()


class CriticDistillation(Task):
    """Fit a copy of `field` so that `x0 + v(x0, 0)` looks like `real` and stays near its anchor.

    `pairs` yields (x0, anchor). Field and critic take their steps together, with a hinge loss.
    From step `leash_from`, results may drift no further from their anchors.
    """

    def __init__(
        self,
        field: nn.Module,
        pairs: Coupling,
        real: Sampler,
        config: CriticConfig,
        device: torch.device,
        precision: Precision = "gpu",
        seed: int = 0,
        leash_from: int | None = None,
    ) -> None:
        super().__init__(copy.deepcopy(field).requires_grad_())
        self.pairs, self.real, self.config = pairs, real, config
        reduced = uses_bfloat16(device, precision)
        eyes = [
            for_inference(FeatureMaps(e.backbone, e.size, e.layers), device, reduced) for e in config.eyes
        ]
        self.eyes = nn.ModuleList(eyes)
        self.shapes = [shape for eye in eyes for shape in eye.shapes]

        generator = seeds.generator(seed, "real views")
        encoded = []
        with torch.no_grad(), autocast(device, precision):
            for _ in range(max(1, config.bank // _ENCODING_BATCH)):
                views = _shifted(real(_ENCODING_BATCH, generator), _offsets(_ENCODING_BATCH, generator))
                encoded.append(self._encode(views.to(device)).bfloat16().cpu())
        self.bank = [row for batch in encoded for row in batch] if config.bank else []
        self.leash = Leash(leash_from)
        with seeds.seeded(seed, "critic"):
            self.heads = nn.ModuleList(
                Head(sample, config.width, stride=2 if sample.shape[-1] > 8 else 1)
                for sample in split_maps(torch.cat(encoded[:8]), self.shapes)
            )
        # One batch is too noisy to show the gap of the means, so the optimiser keeps a running estimate.
        self.gap = nn.Parameter(torch.zeros(sum(channels for *_, channels in self.shapes)))

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        return [
            {"params": list(self.model.parameters()), "lr": rate},
            {"params": list(self.heads.parameters()), "lr": rate * self.config.rate_factor},
            {"params": [self.gap], "lr": _GAP_RATE},
        ]

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        if self.bank:
            real = torch.stack(
                [self.bank[i] for i in torch.randint(len(self.bank), (size,), generator=generator)]
            )
        else:
            real = _shifted(self.real(size, generator), _offsets(size, generator))
        return *self.pairs(size, generator), _offsets(size, generator), real

    def forward(self, x0: Tensor, anchor: Tensor, offsets: Tensor, real: Tensor) -> dict[str, Tensor]:
        result = x0 + self.model(x0, x0.new_zeros(len(x0)))
        fake = self._encode(_shifted(result, offsets))
        real = real.to(fake) if self.bank else self._encode(real)
        fooling, judging, gaps = [], [], []
        maps = split_maps(fake, self.shapes), split_maps(real, self.shapes)
        for head, fake_map, real_map in zip(self.heads, *maps, strict=True):
            assert isinstance(head, Head)
            gaps.append((fake_map.mean((2, 3)) - real_map.mean((2, 3))).float() * head.scale.flatten())
            # The critic's weights are constants in the field's loss, and the result is one in the critic's.
            fooling.append(-head.requires_grad_(False)(fake_map).mean())
            with parametrize.cached():
                head.requires_grad_(True)
                judging.append(F.relu(1 + head(fake_map.detach())).mean() + F.relu(1 - head(real_map)).mean())
        gap = torch.cat(gaps, dim=1)
        drift = F.adaptive_avg_pool2d(result - anchor, 8).abs().mean() + F.relu(result.abs() - 1).mean()
        return {
            "field": torch.stack(fooling).mean(),
            "critic": torch.stack(judging).mean() + (self.gap - gap.detach()).square().mean(),
            "moments": self.config.moments * 2 * (self.gap.detach() * gap).mean(),
            "anchor": self.config.anchor * drift,
            "distance": self.leash(result, anchor),
        }

    def observe(self, step: int, losses: dict[str, float]) -> None:
        self.leash.observe(step, losses["distance"])

    def _encode(self, images: Tensor) -> Tensor:
        return torch.cat([eye(images) for eye in self.eyes], dim=1)


def _offsets(size: int, generator: torch.Generator) -> Tensor:
    return torch.rand(size, 2, generator=generator)


def _shifted(images: Tensor, offsets: Tensor) -> Tensor:
    """Move each image by up to 1/16 of its side, so that the result cannot fit the backbone's grid."""
    side = images.shape[-1]
    reach = max(1, side // 16)
    padded = F.pad(images, (reach,) * 4, mode="reflect")
    corners = (offsets * (2 * reach + 1)).long().tolist()
    return torch.stack(
        [image[:, y : y + side, x : x + side] for image, (y, x) in zip(padded, corners, strict=True)]
    )
