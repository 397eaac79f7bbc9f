"""The adapters that ignore the classes: no change, a shift of the mean, CORAL, and two flows."""

import numpy as np
import torch
from sklearn.covariance import ledoit_wolf
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from adapt.estimators.base import Adapter
from adapt.estimators.transport_maps import Affine, GridFlow, Identity, SubspaceFlow, Transport, as_grid
from adapt.features.fit_data import FitData
from adapt.features.matrices import read, sample, some_of_both
from adapt.features.projection import principal_components
from adapt.labelling.decision import Decision
from shared import seeds
from shared.data.features.large_arrays import in_parts
from shared.flow.couplings import Sampler, independent, minibatch_transport, rows
from shared.flow.matching import FlowMatching
from shared.nets.grid import GridConfig, GridField
from shared.nets.mlp import MLP, MLPConfig
from shared.training.schedule import Schedule

ROWS_FOR_COVARIANCE = 30_000
PAPER_STEPS = 50_000
_UNCHECKED = "This method ignores the classes and does not check itself: it can lower accuracy."


class SourceOnly(Adapter):
    """Leaves the features as they are."""

    needs_source = False

    def _fit(self, data: FitData, known: Tensor) -> tuple[Transport, Decision]:
        return Identity(), Decision("Nothing was moved: this is the source classifier alone.")


class MeanShiftAdapter(Adapter):
    """Gives the target the source's mean."""

    def _fit(self, data: FitData, known: Tensor) -> tuple[Transport, Decision]:
        summary = "The target was given the source's mean, which assumes equal class shares in both."
        return Affine(_mean(data.source) - _mean(data.target)), Decision(summary)


class CoralAdapter(Adapter):
    """CORAL (Sun et al. 2016) from target to source: `(x - μt) Ct^(-1/2) Cs^(1/2) + μs`.

    The covariances are shrunk as skada shrinks them: by Ledoit and Wolf's rule, on standardised features.
    """

    def _fit(self, data: FitData, known: Tensor) -> tuple[Transport, Decision]:
        source, target = data.source, data.target
        matrix = (_power(_covariance(target), -0.5) @ _power(_covariance(source), 0.5)).float()
        summary = "The target was given the source's mean and covariance, which assumes equal class shares."
        return Affine(_mean(source) - _mean(target) @ matrix, matrix), Decision(summary)


def _mean(features: np.ndarray) -> Tensor:
    total = sum(part.sum(0, dtype=np.float64) for part in in_parts(features))
    return torch.tensor(total / len(features)).float()


def _covariance(features: np.ndarray) -> Tensor:
    rows = read(features, sample(len(features), ROWS_FOR_COVARIANCE, seeds.generator("covariance"))).double()
    scaler = StandardScaler().fit(rows)
    correlation = ledoit_wolf(scaler.transform(rows))[0] if len(rows) > 2 else np.eye(rows.shape[1])
    return torch.from_numpy(scaler.scale_[:, None] * correlation * scaler.scale_)


def _power(covariance: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * values.clamp_min(1e-12 * values.max().item() or 1.0) ** exponent) @ vectors.T


class PaperAdapter(Adapter):
    """The paper's recipe: independent pairs, a convolutional field, AdamW with OneCycle, 100 Euler steps.

    The paper does not say how a vector enters its U-Net. Here it is an 8 × 8 picture, and the field is
    small enough for the 50,000 steps to take minutes on a CPU.
    """

    def _fit(self, data: FitData, known: Tensor) -> tuple[Transport, Decision]:
        source, target = data.source, data.target
        some = some_of_both(source, target, 2_500, seeds.generator(self.seed, "sample"))
        scale = some.square().mean().sqrt().item() or 1.0
        with seeds.seeded(self.seed, "field"):
            field = GridField(GridConfig(channels=as_grid(some[:1]).shape[1]))
        task = FlowMatching(field, independent(_grids(target, scale), _grids(source, scale)))
        steps = self.steps or PAPER_STEPS
        schedule = Schedule(steps, batch=16, rate=1e-4, weight_decay=0.1, shape="one_cycle", average=0)
        summary = f"A flow was trained for {steps:,} steps on random pairs of target and source features."
        return GridFlow(scale, self._train(task, schedule), steps=100), Decision(summary, (_UNCHECKED,))


class TransportAdapter(Adapter):
    """A flow on pairs matched by optimal transport within each batch, in 256 principal components."""

    def _fit(self, data: FitData, known: Tensor) -> tuple[Transport, Decision]:
        source, target = data.source, data.target
        some = some_of_both(source, target, 2_500, seeds.generator(self.seed, "sample"))
        components = principal_components(some, 256, self.seed)
        width = components.matrix.shape[1]
        components = components.then(width**0.5 * torch.eye(width), torch.zeros(width))
        with seeds.seeded(self.seed, "field"):
            field = MLP(MLPConfig(width, width=256, blocks=1))
        coupling = minibatch_transport(rows(components.of(target)), rows(components.of(source)))
        schedule = Schedule(self.steps or 300, batch=256, rate=2e-3, shape="cosine", warmup=20)
        trained = self._train(FlowMatching(field, coupling), schedule)
        summary = "A flow was trained on pairs matched by optimal transport within each batch."
        return SubspaceFlow(components, trained, steps=10), Decision(summary, (_UNCHECKED,))


def _grids(features: np.ndarray, scale: float) -> Sampler:
    numbers = rows(torch.arange(len(features)))
    return lambda size, generator: as_grid(read(features, numbers(size, generator).numpy()) / scale)
