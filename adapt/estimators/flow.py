"""The default adapter: a one-step rectified flow on class-aware pairs."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.estimators.anchor_field import AnchorConfig, AnchorField
from adapt.estimators.base import Adapter
from adapt.estimators.decision import Decision
from adapt.estimators.matrices import chunks, read, sample, sample_by_class
from adapt.estimators.movers import Mover, OneStepFlow, on_sphere
from adapt.estimators.projection import Projection, component_count, principal_components
from adapt.labelling.rounds import pseudo_label
from shared import seeds
from shared.flow.couplings import noisy_start, stored_pairs
from shared.flow.matching import FlowMatching
from shared.neighbours import nearest
from shared.training.schedule import Schedule


class FlowAdapter(Adapter):
    """Guesses the target's labels, and trains a flow from each target row to source rows of its class."""

    def _fit(self, source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> tuple[Mover, Decision]:
        classes, numbers = np.unique(labels, return_inverse=True)
        generator = seeds.generator(self.seed, "sample")
        some = torch.cat([read(side, sample(len(side), 3000, generator)) for side in (source, target)])
        components = principal_components(some, component_count(len(classes)), self.seed, True, True)
        rows = sample_by_class(numbers, 50_000, generator)
        zs, ys = components.of(source, rows), torch.from_numpy(numbers[rows])
        zt = components.of(target, sample(len(target), 50_000, generator))
        guess = pseudo_label(zs, ys, zt)
        embedding = components.then(*guess.target_map)
        x0, x1 = (
            on_sphere(zt @ guess.target_map[0] + guess.target_map[1]),
            on_sphere(zs @ guess.source_map[0] + guess.source_map[1]),
        )
        ends = torch.empty_like(x0)
        for c in guess.labels.unique():
            pool = x1[ys == c]
            ends[guess.labels == c] = pool[nearest(pool.numpy(), x0[guess.labels == c].numpy(), 10)[1]].mean(
                1
            )
        anchors = torch.stack([x1[ys == c].mean(0) for c in range(len(classes))])
        with seeds.seeded(self.seed, "field"):
            field = AnchorField(AnchorConfig(x0.shape[1], len(classes)))
        field.start_from(30 * F.normalize(guess.means) / x0.shape[1] ** 0.5, anchors)
        task = FlowMatching(
            field, noisy_start(stored_pairs(x0.__getitem__, ends.__getitem__, len(x0)), 0.7), times=_times
        )
        trained = self._train(task, Schedule(self.steps or 200, 256, 3e-3, shape="cosine"))
        raw = torch.cat(list(chunks(source, rows)))
        centred = x1 - x1.mean(0)
        matrix = torch.linalg.solve(centred.T @ centred + torch.eye(x1.shape[1]), centred.T @ raw)
        decoder = Projection(matrix, raw.mean(0) - x1.mean(0) @ matrix)
        shares = torch.bincount(guess.labels, minlength=len(classes)) / len(x0)
        decision = Decision(
            "The target was moved onto the source.",
            (),
            dict(zip(map(str, classes), shares.tolist(), strict=True)),
        )
        return OneStepFlow(embedding, trained, decoder, raw.amin(0), raw.amax(0)), decision


def _times(size: int, generator: torch.Generator) -> Tensor:
    return (2 * torch.rand(size, generator=generator) - 1).clamp_min(0)
