"""The labels that the user gave, which are honoured wherever their rows appear again."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from adapt.features.fit_data import FitData
from adapt.features.matrices import chunks, read
from adapt.labelling.graph import IGNORE_INDEX, OTHER


@dataclass(frozen=True)
class Answers:
    """A row is recognised within a quarter of the way to the nearest other target row.

    That allows for the rounding of another device.
    """

    features: Tensor = field(default_factory=lambda: torch.zeros(0, 0))
    radii: Tensor = field(default_factory=lambda: torch.zeros(0))
    labels: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    """The classifier's class numbers, or `OTHER`."""

    @classmethod
    def of(cls, data: FitData, numbers: Tensor) -> Self:
        """`numbers` are the classifier's for the classes of `data`."""
        given = data.target_sample.take(data.target_sample.labels != IGNORE_INDEX)
        if not len(given.rows):
            return cls()
        features = read(data.target, given.rows)
        rounding, radii = 1e-3 * features.norm(dim=1), features.norm(dim=1)
        for chunk in chunks(data.target, data.target_sample.rows):
            distances = torch.cdist(chunk.double(), features.double()).float()
            radii = radii.minimum(distances.where(distances > rounding, torch.inf).amin(0))
        labels = numbers[given.labels.clamp_min(0)].where(given.labels >= 0, OTHER)
        return cls(features, radii / 4, labels)

    def labels_of(self, x: Tensor, predicted: Tensor) -> Tensor:
        """`predicted`, with the given class wherever a row of `x` has one."""
        given = self.given(x)
        return given.where(given >= 0, predicted)

    def __call__(self, x: Tensor, probabilities: Tensor, unknown: Tensor) -> tuple[Tensor, Tensor]:
        """The class `probabilities` and the `unknown` one, made certain for the rows with an answer."""
        given = self.given(x)
        certain = (given[:, None] == torch.arange(probabilities.shape[1])).float()
        unknown = unknown.where(given == IGNORE_INDEX, (given == OTHER).float())
        return probabilities.where(given[:, None] < 0, certain), unknown

    def given(self, x: Tensor) -> Tensor:
        """The answer for each row of `x`, or `IGNORE_INDEX`."""
        if not len(self.labels):
            return torch.full_like(x[:, 0], IGNORE_INDEX, dtype=torch.long)
        centre = self.features.mean(0)
        known = self.features - centre
        nearest = (2 * (x - centre) @ known.T - known.square().sum(1)).argmax(1)
        is_same = (x - self.features[nearest]).square().sum(1) <= self.radii[nearest].square()
        return self.labels[nearest].where(is_same, IGNORE_INDEX)
