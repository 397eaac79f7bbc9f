"""Training the renderer on the flow's own moves, in both directions at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared import seeds
from shared.choices import Precision
from shared.devices import autocast, uses_bfloat16
from shared.nets.appearance import BANDS, appearance, measured_appearance
from shared.nets.codes import colours
from shared.nets.discriminator import FeatureNetwork, ProjectedDiscriminator
from shared.nets.feature_maps import split_maps
from shared.nets.renderer import Renderer, gabor_noise
from shared.training.task import Task
from translate.scenes.critic import Clusters, ConditionalHead
from translate.scenes.crops import SceneCrops, viewed

_BANK_BATCH = 4
_GAP_RATE = 0.02


@dataclass(frozen=True)
class RenderingConfig:
    networks: tuple[FeatureNetwork, ...]
    """All of one size, at which the critic sees each crop."""
    crop: int = 8
    """The side of a crop, in tokens."""
    bank: int = 400
    """The real crops of each side whose features are computed once and kept."""
    clusters: int = 16
    width: int = 64
    """That of the critic's heads."""
    rate: float = 2e-3
    """Their learning rate."""
    adversarial: float = 1.0
    moments: float = 30.0
    """The weight of the squared gap between the mean features of results and of real images, by cluster."""
    overall: float = 20.0
    """That of the same gap over all clusters together. Much more invents things."""
    texture: float = 5.0
    """That of the gap within one crop."""
    anchor: float = 0.4
    """That of the distance from a result's colours to those that the flow asks for."""
    contrast: float = 0.7
    """The same for its contrast, as a ratio, so that a faint pattern on a plain sky counts."""
    structure: float = 0.3
    """That of the loss of structure, as SSIM measures it."""
    reach: float = 1.6
    """Content and contrast are asked to go this many moves, since averaged matches fall short."""


class Rendering(Task):
    """Results have no picture to match. They must look real where they change, and keep the photo."""

    def __init__(
        self,
        renderer: Renderer,
        sides: Sequence[SceneCrops],
        config: RenderingConfig,
        device: torch.device,
        precision: Precision,
        seed: int,
    ) -> None:
        super().__init__(renderer.requires_grad_())
        self.sides, self.config, self.gate, self.cell = sides, config, renderer.gate, renderer.config.cell
        generator = seeds.generator(seed, "real crops")
        self.clusters = Clusters(
            [s.codes for s in sides], [s.gates for s in sides], config.clusters, generator
        )
        self.backbones = ProjectedDiscriminator(config.networks, device, uses_bfloat16(device, precision))
        features, groups = [], []
        for side in [0, 1] * -(-config.bank // _BANK_BATCH):
            photos, codes, moves, views = sides[side](_BANK_BATCH, generator)
            flags = torch.full((_BANK_BATCH,), side)
            groups.append(viewed(self.clusters(codes, self.gate(moves, flags), flags), views, config.crop))
            with torch.no_grad(), autocast(device, precision):
                features.append(self._features(photos.to(device), views.to(device)).cpu())
        self.bank, self.groups = torch.cat(features), torch.cat(groups)
        maps = split_maps(self.bank, self.backbones.shapes)
        self.heads = nn.ModuleList(ConditionalHead(real, self.groups, config.width) for real in maps)

    def parameter_groups(self, rate: float) -> list[dict[str, Any]]:
        weights = dict(self.heads.named_parameters())
        gaps = [weights.pop(name) for name in list(weights) if name.endswith("gaps")]
        return [
            {"params": list(self.model.parameters()), "lr": rate},
            {"params": list(weights.values()), "lr": self.config.rate, "betas": (0.0, 0.99)},
            {"params": gaps, "lr": _GAP_RATE, "betas": (0.0, 0.99)},
        ]

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        forth = int(size / 2 + torch.rand((), generator=generator))
        backwards, counts = torch.arange(size) >= forth, (forth, size - forth)
        drawn = [side(count, generator) for side, count in zip(self.sides, counts, strict=True) if count]
        photos, codes, moves, views = (torch.cat(part) for part in zip(*drawn, strict=True))
        noise = gabor_noise(size, photos.shape[2], photos.shape[3], generator)
        by_side = torch.arange(len(self.bank)).view(-1, 2, _BANK_BATCH).transpose(0, 1).flatten(1)
        real = by_side[(~backwards).long(), torch.randint(by_side.shape[1], (size,), generator=generator)]
        return photos, codes, moves, backwards, noise, views, self.bank[real], self.groups[real]

    def forward(self, *batch: Tensor) -> dict[str, Tensor]:
        (photos, codes, moves, backwards, noise, views, real, real_groups), config = batch, self.config
        results, gates = (
            photos + self.model(photos, codes, moves, backwards, noise),
            self.gate(moves, backwards),
        )
        wanted = codes + config.reach * moves
        groups = viewed(self.clusters(wanted, gates, (~backwards).long()), views, config.crop)
        fake = self._features(results + (results.clamp(-1, 1) - results).detach(), views)
        maps = zip(self.heads, *(split_maps(f, self.backbones.shapes) for f in (fake, real)), strict=True)
        judged = [head(ours, groups, theirs, real_groups) for head, ours, theirs in maps]
        losses = {name: torch.stack([each[name] for each in judged]).mean() for name in judged[0]}
        measured = measured_appearance(results, self.cell)
        losses |= {
            "anchor": F.smooth_l1_loss(colours(measured), colours(codes + gates * moves), beta=0.5),
            "contrast": F.smooth_l1_loss(
                _log_contrast(measured), _log_contrast(appearance(codes.lerp(wanted, gates))), beta=0.3
            ),
            "structure": _structure_lost(photos, results),
        }
        unweighted = {"critic": losses.pop("critic"), "range": 4 * F.relu(results.abs() - 1).mean()}
        return unweighted | {name: getattr(config, name) * loss for name, loss in losses.items()}

    def _features(self, images: Tensor, views: Tensor) -> Tensor:
        return self.backbones.features(viewed(images, views, self.config.networks[0].size))


def _log_contrast(looks: Tensor) -> Tensor:
    return (looks[:, :BANDS].clamp(min=0.1) + 0.1).log()


def _structure_lost(before: Tensor, after: Tensor) -> Tensor:
    """One less SSIM's term for contrast and structure, in windows of 8 px. Brightness is free."""
    a, b = (images.mean(1, keepdim=True) for images in (before, after))
    mean_a, mean_b, squares, product = F.avg_pool2d(torch.cat([a, b, a * a + b * b, a * b], 1), 8, 4).unbind(
        1
    )
    steady = 0.06**2
    return (
        1 - ((2 * (product - mean_a * mean_b) + steady) / (squares - mean_a**2 - mean_b**2 + steady)).mean()
    )
