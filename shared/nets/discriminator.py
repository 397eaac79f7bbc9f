"""The discriminator of Projected GAN (Sauer et al. 2021): small heads on frozen, pretrained feature maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import spectral_norm

from shared.nets.feature_maps import FeatureMaps, split_maps
from shared.nets.inference import for_inference

ESTIMATE_RATE = 0.005
"""The learning rate for the estimate of `moment_losses`."""


@dataclass(frozen=True)
class FeatureNetwork:
    """A frozen timm model, and the stages of it that get a head."""

    backbone: str
    size: int
    """What images are resized to."""
    layers: tuple[int, ...]


class Head(nn.Module):
    """A small, spectrally normalised network that scores every position of one feature map."""

    mean: Tensor
    scale: Tensor

    def __init__(self, real: Tensor, width: int, outputs: int = 1) -> None:
        super().__init__()
        deviation, mean = torch.std_mean(real.float(), dim=(0, 2, 3), keepdim=True, correction=0)
        self.register_buffer("mean", mean)
        self.register_buffer("scale", 1 / (deviation + 0.1 * deviation.mean() + 1e-6))
        self.layers = nn.Sequential(
            spectral_norm(nn.Conv2d(real.shape[1], width, 1)),
            nn.LeakyReLU(0.2),
            spectral_norm(nn.Conv2d(width, width, 3, 2 if real.shape[-1] > 8 else 1, padding=1)),
            nn.LeakyReLU(0.2),
            spectral_norm(nn.Conv2d(width, outputs, 1)),
        )

    def scaled(self, features: Tensor) -> Tensor:
        return (features - self.mean.to(features)) * self.scale.to(features)

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(self.scaled(features)).float()


class ProjectedDiscriminator(nn.Module):
    """It has heads once `add_heads` has seen real features."""

    def __init__(self, networks: Sequence[FeatureNetwork], device: torch.device, bfloat16: bool) -> None:
        super().__init__()
        maps = [for_inference(FeatureMaps(n.backbone, n.size, n.layers), device, bfloat16) for n in networks]
        self.networks, self.heads = nn.ModuleList(maps), nn.ModuleList()
        self.shapes = [shape for network in maps for shape in network.shapes]
        self.channels = sum(channels for *_, channels in self.shapes)

    def features(self, images: Tensor) -> Tensor:
        """All the maps of images in [-1, 1], as one vector an image."""
        return torch.cat([network(images) for network in self.networks], dim=1)

    def add_heads(self, real: Tensor, width: int) -> None:
        self.heads.extend(Head(sample, width) for sample in split_maps(real, self.shapes))

    def forward(self, fake: Tensor, real: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """From features: the generator's and discriminator's hinge losses, and scaled differences of maps.

        The heads are constants in the first loss, and `fake` is one in the second.
        """
        generator, discriminator, differences = [], [], []
        maps = split_maps(fake, self.shapes), split_maps(real, self.shapes)
        for head, fake_map, real_map in zip(self.heads, *maps, strict=True):
            assert isinstance(head, Head)
            differences.append((fake_map - real_map) * head.scale.to(fake_map))
            generator.append(-head.requires_grad_(False)(fake_map).mean())
            with parametrize.cached():
                head.requires_grad_(True)
                discriminator.append(
                    F.relu(1 + head(fake_map.detach())).mean() + F.relu(1 - head(real_map)).mean()
                )
        return torch.stack(generator).mean(), torch.stack(discriminator).mean(), differences


def moment_losses(estimate: Tensor, differences: list[Tensor]) -> tuple[Tensor, Tensor]:
    """For the gap between the mean features of results and of real images: the generator's loss, and the
    loss that keeps `estimate` at that gap, which one batch is too noisy to show.
    """
    gap = torch.cat([difference.float().mean((2, 3)) for difference in differences], dim=1)
    return 2 * (estimate.detach() * gap).mean(), (estimate - gap.detach()).square().mean()
