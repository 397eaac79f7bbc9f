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
from shared.nets.appearance import OPPONENT, log_contrast, measured_appearance
from shared.nets.codes import colours, features, joined
from shared.nets.discriminator import FeatureNetwork, ProjectedDiscriminator
from shared.nets.feature_maps import split_maps
from shared.nets.renderer import Renderer, gabor_noise
from shared.training.task import Task
from translate.scenes.anchors import Anchors
from translate.scenes.critic import Clusters, ConditionalHead
from translate.scenes.crops import SceneCrops, viewed

_BANK_BATCH = 4
_GAP_RATE = 0.02
_SQUARE, _TRAITS = 8, 7
"""The critic also sees plain colour and contrast: this many numbers for squares of that many pixels."""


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
    moments: float = 25.0
    """The weight of the squared gap between the mean features of results and of real images, by cluster."""
    overall: float = 21.0
    """That of the same gap over all clusters together. Much more invents things."""
    texture: float = 5.0
    """That of the gap within one crop."""
    anchor: float = 0.4
    """That of the distance from a result's colours to those that the flow asks for."""
    hue: float = 1.5
    """That of the squared distance in hue alone. Without it, shadows get blotches of colour."""
    contrast: float = 0.7
    """That of the distance in contrast, as a ratio, so that a faint pattern on a plain sky counts."""
    structure: float = 0.3
    """That of the loss of structure, as SSIM measures it. It is less where texture is to go."""
    leftover: float = 30.0
    """That of what remains of a pattern that is to go. Without it, wide stripes stay as white patches."""
    reach: float = 1.6
    """Content is asked to go this many moves, since averaged matches fall short."""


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
        self.sides, self.config, self.gate, self.allowed = sides, config, renderer.gate, renderer.allowed
        generator = seeds.generator(seed, "real crops")
        self.clusters = Clusters(
            [s.codes for s in sides], [s.gates for s in sides], config.clusters, generator
        )
        self.backbones = ProjectedDiscriminator(config.networks, device, uses_bfloat16(device, precision))
        self.shapes = [*self.backbones.shapes, (*[config.networks[0].size // _SQUARE] * 2, _TRAITS)]
        self.anchors = Anchors(sides)
        bank, groups = [], []
        for side in [0, 1] * -(-config.bank // _BANK_BATCH):
            photos, codes, moves, views = sides[side](_BANK_BATCH, generator)
            flags = torch.full((_BANK_BATCH,), side)
            groups.append(viewed(self.clusters(codes, self.gate(moves, flags), flags), views, config.crop))
            with torch.no_grad(), autocast(device, precision):
                bank.append(self._features(photos.to(device), views.to(device)).cpu())
        self.bank, self.groups = torch.cat(bank), torch.cat(groups)
        maps = split_maps(self.bank, self.shapes)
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
        results = photos + self.model(photos, codes, moves, backwards, noise)
        gates = self.gate(moves, backwards)
        matte = self.allowed(photos, gates)
        shares = F.adaptive_avg_pool2d(matte, gates.shape[2:]).square()
        # A small subject's moves fall short, so its content and contrast are asked to make a large one.
        whole = moves / (1 - shares * (1 - self.gate.lengths(moves, backwards).clamp(self.gate.high, 1)))
        wanted = codes + config.reach * whole
        groups = viewed(self.clusters(wanted, gates, (~backwards).long()), views, config.crop)
        fake = self._features(results + (results.clamp(-1, 1) - results).detach(), views)
        maps = zip(self.heads, *(split_maps(f, self.shapes) for f in (fake, real)), strict=True)
        judged = [head(ours, groups, theirs, real_groups) for head, ours, theirs in maps]
        losses = {name: torch.stack([each[name] for each in judged]).mean() for name in judged[0]}
        losses |= self.anchors(
            photos, results, codes, shares * joined(features(whole), colours(moves)), backwards, matte
        )
        unweighted = {"critic": losses.pop("critic"), "range": 4 * F.relu(results.abs() - 1).mean()}
        return unweighted | {name: getattr(config, name) * loss for name, loss in losses.items()}

    def _features(self, images: Tensor, views: Tensor) -> Tensor:
        seen = viewed(images, views, self.config.networks[0].size)
        deep = self.backbones.features(seen)
        return torch.cat([deep, _traits(seen).permute(0, 2, 3, 1).flatten(1).to(deep)], dim=1)


def _traits(images: Tensor) -> Tensor:
    """Of each small square: its opponent colours, their saturation and its contrast."""
    with torch.autocast(images.device.type, enabled=False):
        opponent = torch.einsum("kc,bchw->bkhw", OPPONENT.to(images), images)
        saturation = (opponent[:, 1:].square().sum(1, keepdim=True) + 1e-3).sqrt()
        tones = F.avg_pool2d(torch.cat([opponent, saturation], dim=1), _SQUARE)
        return torch.cat([tones, log_contrast(measured_appearance(images, _SQUARE))], dim=1)
