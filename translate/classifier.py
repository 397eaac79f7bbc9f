"""h, the feature map of Eq. 20: a timm model fine-tuned to tell the two domains apart."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.flow.couplings import Sampler
from shared.nets.feature_maps import FeatureMaps, split_maps
from shared.runs.tensors import load_tensors
from shared.training.task import Task
from translate.recipes import ClassifierStage


class DomainClassifier(nn.Module):
    """Images to the logit of "target domain"."""

    def __init__(self, settings: ClassifierStage) -> None:
        super().__init__()
        self.maps = FeatureMaps(settings.backbone, settings.size, layers=[-1])
        self.head = nn.Linear(self.maps.shapes[0][-1], 1)

    def forward(self, images: Tensor) -> Tensor:
        (last,) = split_maps(self.maps(images), self.maps.shapes)
        return self.head(last.mean((2, 3)))[:, 0]


class TellApart(Task):
    def __init__(self, settings: ClassifierStage, source: Sampler, target: Sampler) -> None:
        super().__init__(DomainClassifier(settings))
        self.source, self.target = source, target

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        half = -(-size // 2)
        images = torch.stack([self.source(half, generator), self.target(half, generator)], dim=1)
        return images.flatten(0, 1)[:size], (torch.arange(size) % 2).float()

    def forward(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"loss": F.binary_cross_entropy_with_logits(self.model(images).float(), labels)}


def feature_map(settings: ClassifierStage, layer: int, weights: Path | None) -> FeatureMaps:
    """The classifier up to `layer`, with the fine-tuned `weights` if they are given."""
    h = FeatureMaps(settings.backbone, settings.size, [layer])
    if weights is not None:
        tuned = load_tensors(weights)[0]
        h.load_state_dict({name: tuned[f"maps.{name}"] for name in h.state_dict()})
    return h
