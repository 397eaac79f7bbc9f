"""SHOT (Liang et al. 2020) and MCC (Jin et al. 2020) on fixed features.

Both papers also fine-tune the backbone. Here only their bottleneck learns, so they compare with the other
rows of a table and not with the published figures.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adapt.features.matrices import chunks, read
from shared import seeds

BATCH = 64
BOTTLENECK = 256


@dataclass
class _Network(ABC):
    seed: int = 0
    steps: int = 500

    def fit(self, X_source: np.ndarray, y_source: np.ndarray, X_target: np.ndarray) -> Self:
        """Train on the source, then adapt for as many steps."""
        self.classes_, numbers = np.unique(y_source, return_inverse=True)
        labels = torch.from_numpy(numbers)

        def source_loss(step: int) -> Tensor:
            rows = _batch(X_source)
            return F.cross_entropy(self._logits(X_source, rows), labels[rows], label_smoothing=0.1)

        with seeds.seeded(self.seed, type(self).__name__):
            self.bottleneck = nn.Sequential(
                nn.Linear(X_source.shape[1], BOTTLENECK), nn.BatchNorm1d(BOTTLENECK)
            )
            self.head = nn.utils.parametrizations.weight_norm(nn.Linear(BOTTLENECK, len(self.classes_)))
            self._descend([*self.bottleneck.parameters(), *self.head.parameters()], source_loss)
            self._adapt(source_loss, X_target)
        return self

    @torch.no_grad()
    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self.head(self._embedded(X)).argmax(1).numpy()]

    @abstractmethod
    def _adapt(self, source_loss: Callable[[int], Tensor], target: np.ndarray) -> None:
        """The method itself, on a network that knows the source."""

    def _logits(self, features: np.ndarray, rows: np.ndarray) -> Tensor:
        return self.head(self.bottleneck.train()(read(features, rows)))

    def _embedded(self, features: np.ndarray) -> Tensor:
        return torch.cat([self.bottleneck.eval()(chunk) for chunk in chunks(features)])

    def _descend(self, parameters: Iterable[Tensor], loss: Callable[[int], Tensor]) -> None:
        """Both papers' optimiser and decay."""
        optimiser = torch.optim.SGD(parameters, 1e-2, momentum=0.9, weight_decay=1e-3, nesterov=True)
        for step in range(self.steps):
            optimiser.param_groups[0]["lr"] = 1e-2 * (1 + 10 * step / self.steps) ** -0.75
            optimiser.zero_grad()
            loss(step).backward()
            optimiser.step()


class SHOT(_Network):
    """With the head frozen: information maximisation, and pseudo-labels from the nearest class centroid."""

    def _adapt(self, source_loss: Callable[[int], Tensor], target: np.ndarray) -> None:
        labels = torch.zeros(len(target), dtype=torch.long)

        def loss(step: int) -> Tensor:
            if step % max(1, self.steps // 15) == 0:
                labels.copy_(self._nearest_centroids(target))
            logits = self._logits(target, rows := _batch(target))
            p = logits.softmax(1)
            return _entropy(p).mean() - _entropy(p.mean(0)) + 0.3 * F.cross_entropy(logits, labels[rows])

        self._descend(self.bottleneck.parameters(), loss)

    @torch.no_grad()
    def _nearest_centroids(self, target: np.ndarray) -> Tensor:
        embedded = self._embedded(target)
        points, weights = F.normalize(F.pad(embedded, (0, 1), value=1)), self.head(embedded).softmax(1)
        for _ in range(2):
            labels = (points @ F.normalize(weights.T @ points).T).argmax(1)
            weights = F.one_hot(labels, len(self.classes_)).float()
        return labels


class MCC(_Network):
    """The source's loss plus the confusion between classes on the target, at a temperature of 2.5."""

    def _adapt(self, source_loss: Callable[[int], Tensor], target: np.ndarray) -> None:
        def loss(step: int) -> Tensor:
            p = (self._logits(target, _batch(target)) / 2.5).softmax(1)
            confusion = F.normalize((p.T * (1 + (-_entropy(p.detach())).exp())) @ p, p=1)
            return source_loss(step) + (confusion.sum() - confusion.trace()) / len(confusion)

        self._descend([*self.bottleneck.parameters(), *self.head.parameters()], loss)


def _batch(features: np.ndarray) -> np.ndarray:
    return torch.randint(len(features), (BATCH,)).numpy()


def _entropy(p: Tensor) -> Tensor:
    return -(p * (p + 1e-5).log()).sum(-1)
