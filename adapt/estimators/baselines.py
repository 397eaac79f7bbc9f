"""Adapters that train nothing: no change, a shift of the mean, and CORAL."""

import numpy as np
import torch
from torch import Tensor

from adapt.estimators.base import Adapter
from adapt.estimators.decision import Decision
from adapt.estimators.matrices import chunks
from adapt.estimators.movers import Affine, Mover, Stay


class SourceOnly(Adapter):
    """Leaves the features as they are."""

    def _fit(self, source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> tuple[Mover, Decision]:
        return Stay(), Decision("Nothing was moved: this is the source classifier alone.")


class MeanShiftAdapter(Adapter):
    """Gives the target the source's mean."""

    def _fit(self, source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> tuple[Mover, Decision]:
        summary = "The target was given the source's mean, which assumes equal class shares in both."
        return Affine(_mean(source) - _mean(target)), Decision(summary)


class CoralAdapter(Adapter):
    """CORAL (Sun et al. 2016) from target to source: `(x - μt) Ct^(-1/2) Cs^(1/2) + μs`.

    The covariances are shrunk as skada shrinks them: by Ledoit and Wolf's rule, on standardised features.
    """

    def _fit(self, source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> tuple[Mover, Decision]:
        matrix = (_power(_covariance(target), -0.5) @ _power(_covariance(source), 0.5)).float()
        summary = "The target was given the source's mean and covariance, which assumes equal class shares."
        return Affine(_mean(source) - _mean(target) @ matrix, matrix), Decision(summary)


def _mean(features: np.ndarray) -> Tensor:
    return (torch.stack([chunk.double().sum(0) for chunk in chunks(features)]).sum(0) / len(features)).float()


def _covariance(features: np.ndarray) -> Tensor:
    """The shrunk covariance (d, d), in float64, gathered in chunks so that memory does not grow with n."""
    count, width = features.shape
    mean = _mean(features)
    deviation = (torch.stack([(x - mean).square().sum(0) for x in chunks(features)]).sum(0) / count).sqrt()
    deviation[deviation <= 1e-6 * deviation.max()] = 1
    correlation, fourth = torch.zeros(width, width, dtype=torch.float64), 0.0
    for chunk in chunks(features):
        z = (chunk - mean) / deviation
        correlation += z.T @ z / count
        fourth += z.square().sum(1).square().sum().item() / count
    prior = torch.eye(width) * (correlation.trace().item() / width or 1.0)
    noise = (fourth - correlation.square().sum().item()) / count
    distance = (correlation - prior).square().sum().item()
    shrinkage = noise / distance if count > 2 and 0 < noise < distance else 1.0
    return deviation[:, None] * correlation.lerp(prior.double(), shrinkage) * deviation


def _power(covariance: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * values.clamp_min(1e-12 * values.max()) ** exponent) @ vectors.T
