"""Training h, the feature map of Eq. 20."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.flow.couplings import Sampler
from shared.training.task import Task


class DomainClassification(Task):
    """Fit `classifier` to the logit of "target domain"."""

    def __init__(self, classifier: nn.Module, source: Sampler, target: Sampler) -> None:
        super().__init__(classifier)
        self.source, self.target = source, target

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        half = -(-size // 2)
        points = torch.stack([self.source(half, generator), self.target(half, generator)], dim=1)
        return points.flatten(0, 1)[:size], (torch.arange(size) % 2).float()

    def forward(self, points: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"loss": F.binary_cross_entropy_with_logits(self.model(points).float(), labels)}
