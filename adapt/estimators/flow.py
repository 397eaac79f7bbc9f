"""The default adapter: a rectified flow on class-aware pairs."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.estimators.base import Adapter
from adapt.estimators.transport_maps import ClassFlow, Identity, Transport, on_sphere
from adapt.features.fit_data import FitData
from adapt.features.matrices import chunks
from adapt.features.projection import Projection
from adapt.labelling.decision import Decision
from adapt.labelling.gate import Gate
from adapt.labelling.graph import neighbour_rows, smooth
from adapt.labelling.self_training import PseudoLabels
from adapt.labelling.whitening import class_means
from shared import seeds
from shared.data.features.large_arrays import in_parts
from shared.flow.couplings import noisy_start, stored_pairs
from shared.flow.matching import FlowMatching
from shared.neighbours import nearest
from shared.nets.anchors import AnchorConfig, AnchorField
from shared.runs.settings import plain
from shared.training.schedule import Schedule

STEPS = 150
EULER_STEPS = 4
PARTNERS = 10
NOISE = 1.2
SHARPEN = 3


@dataclass(eq=False, repr=False)
class FlowAdapter(Adapter):
    """Pseudo-labels the target and trains a flow from each target row to source rows of its class.

    It decides from label-free evidence whether to move boldly, cautiously or not at all; `decision_`
    says which, and why. Rows that seem to be of no source class do not steer the labels.
    `pseudo_labels_` holds those of the target's rows `labelled_rows_`, or the classifier's own predictions
    if nothing is moved. `Adapter` describes the arguments.

        adapter = FlowAdapter(my_classifier).fit(X_source, y_source, X_target)
        adapter.predict(X_target)
    """

    needs_source = False
    learns_from_labels = True

    def _fit(self, data: FitData) -> tuple[Transport, Decision]:
        source, target = data.source_sample, data.target_sample
        transport: Transport = Identity()
        self.labelled_rows_ = target.rows
        self.pseudo_labels_ = unmoved = self._predictions(data.target, target.rows, transport)
        log_probs = data.scores.of(data.target, target.rows).log_softmax(1)
        if not data.source_free and data.scores is not getattr(self.classifier_, "scores_", None):
            log_probs += torch.from_numpy(unmoved[:, None] == data.names)  # the user's classifier votes too
        config = self.config.source_free() if data.source_free else self.config
        decision = Decision(config=plain(config))
        gate = Gate(data.statistics, target.points, log_probs, target.labels, config, decision)
        rows = None if data.source_free else (source.points, source.labels)
        if pseudo := gate.choose(rows, seeds.generator(self.seed, "gate")):
            flow = self._flow(data, pseudo)
            wanted = data.names[pseudo.labels.numpy()]
            moved = self._predictions(data.target, target.rows, flow)
            changed, followed = float(np.mean(moved != unmoved)), float(np.mean(moved == wanted))
            sentence = f"The flow changes {changed:.0%} of the predictions; {followed:.0%} match its labels."
            decision.note(sentence, changed=changed, followed=followed)
            if followed < min(self.config.min_followed, np.mean(unmoved == wanted)):
                decision.stay("the classifier does not recognise the moved features")
            else:
                transport, self.pseudo_labels_ = flow, wanted
        decision.shares = {str(name): float(np.mean(self.pseudo_labels_ == name)) for name in data.names}
        return transport, decision

    def _flow(self, data: FitData, pseudo: PseudoLabels) -> ClassFlow:
        source = data.source_sample
        ends = on_sphere(Projection(*pseudo.source_map)(source.points))
        starts = on_sphere(Projection(*pseudo.target_map)(data.target_sample.points))
        if data.outliers is not None and len(data.outliers.rows) > PARTNERS:
            others = on_sphere(Projection(*pseudo.target_map)(data.outliers.points))
            log_probs = data.scores.of(data.target, data.outliers.rows).log_softmax(1)
            starts, pseudo = torch.cat([starts, others]), _with_nearest_classes(pseudo, others, log_probs)
        task = flow_task(ends, source.labels, starts, pseudo, self.seed)
        steps = self.steps or max(STEPS, len(starts) // 40)
        field = self._train(task, Schedule(steps, 256, 3e-3, shape="cosine", precision="float32"))
        decoder = fit_decoder(ends, data.source, source.rows)
        return ClassFlow(data.components.then(*pseudo.target_map), field, *decoder, steps=EULER_STEPS)


def _with_nearest_classes(pseudo: PseudoLabels, points: Tensor, log_probs: Tensor) -> PseudoLabels:
    """Add labels for rows that took no part in the labelling, since some may be of a source class."""
    scores = F.normalize(points) @ pseudo.keys.T + log_probs
    probabilities = torch.cat([pseudo.probabilities, smooth(scores, neighbour_rows(points, 5), 1).softmax(1)])
    return replace(pseudo, probabilities=probabilities, scores=torch.cat([pseudo.scores, scores]))


def flow_task(source: Tensor, y: Tensor, target: Tensor, pseudo: PseudoLabels, seed: int) -> FlowMatching:
    """Flow matching between `target` (m, k) and `source` (n, k), on the sphere of the labelling's space.

    A target row ends at the mean of its nearest source rows of its class, drawn towards the other
    classes as far as its label is in doubt. Source rows, a quarter as many, end within their own class,
    so that a class which the target lacks today is still reachable tomorrow.
    """
    classes, width = pseudo.keys.shape
    anchors = class_means(source, y, classes)
    weights = (SHARPEN * pseudo.probabilities.log()).softmax(1)
    ends = _partners(target, pseudo.labels, source, y) + weights @ anchors - anchors[pseudo.labels]
    own = torch.randint(len(source), (len(target) // 4,), generator=seeds.generator(seed, "own"))
    starts = torch.cat([target, source[own]])
    ends = torch.cat([ends, _partners(source[own], y[own], source, y)])
    with seeds.seeded(seed, "field"):
        field = AnchorField(AnchorConfig(width, classes))
    field.start_from(*_linear_scores(target, pseudo), anchors)
    pairs = stored_pairs(starts.__getitem__, ends.__getitem__, len(starts))
    return FlowMatching(field, noisy_start(pairs, NOISE), times=_half_at_the_start)


def fit_decoder(points: Tensor, features: np.ndarray, rows: np.ndarray) -> tuple[Projection, Tensor, Tensor]:
    """Ridge regression from `points` (n, k) to `rows` of `features`, and each feature's range."""
    centred = points - points.mean(0)
    products, total = torch.zeros(points.shape[1], features.shape[1]), torch.zeros(features.shape[1])
    low, high = total + torch.inf, total - torch.inf
    for z, x in zip(in_parts(centred), chunks(features, rows), strict=True):
        products += z.T @ x
        total += x.sum(0)
        low, high = low.minimum(x.amin(0)), high.maximum(x.amax(0))
    matrix = _ridge(centred, products, penalty=1e-3 * len(points))
    return Projection(matrix, total / len(points) - points.mean(0) @ matrix), low, high


def _partners(points: Tensor, classes: Tensor, source: Tensor, labels: Tensor) -> Tensor:
    """For each point, the mean of the nearest source rows of its class."""
    means = torch.empty_like(points)
    for label in classes.unique():
        pool, these = source[labels == label], classes == label
        rows = nearest(pool.numpy(), points[these].numpy(), PARTNERS)[1]
        means[these] = F.embedding_bag(torch.from_numpy(rows), pool, mode="mean")
    return means


def _linear_scores(points: Tensor, pseudo: PseudoLabels) -> tuple[Tensor, Tensor]:
    """Weights (classes, k) and biases whose scores are close to the pseudo-labels', sharpened."""
    keys = pseudo.keys / points.shape[1] ** 0.5
    missing = pseudo.scores - points @ keys.T
    centred = points - points.mean(0)
    extra = _ridge(centred, centred.T @ missing, penalty=points.shape[1])
    return SHARPEN * (keys + extra.T), SHARPEN * (missing.mean(0) - points.mean(0) @ extra)


def _ridge(inputs: Tensor, products: Tensor, penalty: float) -> Tensor:
    return torch.linalg.solve(inputs.T @ inputs + penalty * torch.eye(inputs.shape[1]), products)


def _half_at_the_start(size: int, generator: torch.Generator) -> Tensor:
    """The class is settled at t = 0. The other half of the times are uniform."""
    return (2 * torch.rand(size, generator=generator) - 1).clamp_min(0)
