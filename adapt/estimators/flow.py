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
from adapt.labelling.candidates import CANDIDATES, VETOES, Candidates
from adapt.labelling.decision import Decision
from adapt.labelling.given_labels import Solution, solve
from adapt.labelling.graph import IGNORE_INDEX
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
LEAST_CHANGE = 0.002
"""The share of the predictions that must change for a flow to be worth its own errors."""


@dataclass(eq=False, repr=False)
class FlowAdapter(Adapter):
    """Pseudo-labels the target and trains a flow from each target row to source rows of its class.

    It weighs several labellings by the evidence, and may leave the target where it is; `decision_`
    says what it did, and why. Rows that seem to be of no source class do not steer the labels.
    `pseudo_labels_` holds those of the target's rows `labelled_rows_`, or the classifier's own predictions
    if nothing is moved. `Adapter` describes the arguments.

        adapter = FlowAdapter(my_classifier).fit(X_source, y_source, X_target)
        adapter.predict(X_target)
    """

    needs_source = False
    learns_from_labels = True

    def _fit(self, data: FitData, known: Tensor) -> tuple[Transport, Decision]:
        target, config = data.target_sample, self.config
        unmoved = self._predictions(data.target, target.rows, Identity())
        candidates = self.candidates(data, known)
        prior, vetoed = candidates.weigh(config.fitted(), config.caution)
        solution = solve(candidates, prior, target.points, target.labels)
        decision = _describe(solution, vetoed, Decision(config=plain(config)))
        self.right_on_given_, wanted = solution.right, data.names[solution.probabilities.argmax(1).numpy()]
        self.labelled_rows_, self.pseudo_labels_ = target.rows, unmoved
        transport: Transport = Identity()
        free = (target.labels == IGNORE_INDEX).numpy()
        if (wanted != unmoved)[free].sum() <= LEAST_CHANGE * len(free):
            reason = list(VETOES.values())[vetoed.argmax()]
            decision.stay(reason if vetoed.max() > 0.5 else "the evidence supports no better predictions")
        else:
            space = candidates.spaces[int(solution.weights[2] < 0.5)]
            flow = self._flow(data, replace(space, probabilities=solution.probabilities))
            moved = self._predictions(data.target, target.rows, flow)
            changed, followed = float(np.mean(moved != unmoved)), float(np.mean(moved == wanted))
            sentence = f"The flow changes {changed:.0%} of the predictions; {followed:.0%} match its labels."
            decision.note(sentence, changed=changed, followed=followed)
            if followed <= np.mean(unmoved == wanted):
                decision.stay("the classifier does not recognise the moved features")
            else:
                transport, self.pseudo_labels_ = flow, wanted
        decision.shares = {str(name): float(np.mean(self.pseudo_labels_ == name)) for name in data.names}
        return transport, decision

    def candidates(self, data: FitData, known: Tensor) -> Candidates:
        source, target = data.source_sample, data.target_sample
        log_probs = data.scores.of(data.target, target.rows).log_softmax(1)
        preferred = None
        if not data.source_free and data.scores is not getattr(self.classifier_, "scores_", None):
            own = self._predictions(data.target, target.rows, Identity())
            preferred = torch.from_numpy(own[:, None] == data.names)
        rows = None if data.source_free else (source.points, source.labels)
        return Candidates.of(data.statistics, rows, target.points, log_probs, known, self.config, preferred)

    def _flow(self, data: FitData, pseudo: PseudoLabels) -> ClassFlow:
        source = data.source_sample
        ends = on_sphere(Projection(*pseudo.source_map)(source.points))
        starts = on_sphere(pseudo.embed(data.target_sample.points))
        task = flow_task(ends, source.labels, starts, pseudo, self.seed)
        steps = self.steps or max(STEPS, len(starts) // 40)
        field = self._train(task, Schedule(steps, 256, 1e-3, shape="cosine", precision="float32"))
        decoder = fit_decoder(ends, data.source, source.rows)
        return ClassFlow(data.components.then(*pseudo.target_map), field, *decoder, steps=EULER_STEPS)


def _describe(solution: Solution, vetoed: Tensor, decision: Decision) -> Decision:
    names = CANDIDATES | {"labels": "your labels alone"}
    weights = dict(zip(names, solution.weights.tolist(), strict=True))
    order = sorted(weights, key=weights.__getitem__, reverse=True)
    lead = next(name for name in order if name != "classifier")
    guide = "your labels" if len(solution.right) and weights[lead] < 0.25 else names[lead]
    decision.summary = f"The target was moved, mostly by following {guide}."
    shares = "; ".join(f"{weights[name]:.0%} on {names[name]}" for name in order if weights[name] >= 0.005)
    decision.note(f"Several ways to label the target were weighed. The evidence puts {shares}.", **weights)
    for (name, reason), strength in zip(VETOES.items(), vetoed.tolist(), strict=True):
        decision.figures[name] = strength
        if strength > 0.5 and weights["classifier"] > 0.25:
            decision.note(f"It counts against moving that {reason}.")
    if tried := len(solution.right):
        right = int(solution.right.sum())
        sentence = (
            f"Of the {tried:,} items that you gave a class, {right:,} come out right without their own label."
        )
        decision.note(sentence, right_on_given=right / tried)
    return decision


def flow_task(source: Tensor, y: Tensor, target: Tensor, pseudo: PseudoLabels, seed: int) -> FlowMatching:
    """Flow matching between `target` (m, k) and `source` (n, k), on the sphere of the labelling's space.

    A target row ends at the mean of its nearest source rows of its class, drawn towards the other
    classes as far as its label is in doubt. Source rows, a quarter as many, end within their own class,
    so that a class which the target lacks today is still reachable tomorrow.
    """
    labels = pseudo.probabilities.argmax(1)
    classes, width = pseudo.keys.shape
    anchors = class_means(source, y, classes)
    weights = (SHARPEN * pseudo.probabilities.log()).softmax(1)
    ends = _partners(target, labels, source, y) + weights @ anchors - anchors[labels]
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
    wanted = (pseudo.probabilities + 0.02).log() + F.one_hot(pseudo.probabilities.argmax(1), len(keys))
    missing = wanted - (points @ keys.T).log_softmax(1)
    missing = missing.where(pseudo.probabilities > 0.02, missing.clamp_max(0))  # Any lower score will do.
    centred = points - points.mean(0)
    extra = _ridge(centred, centred.T @ missing, penalty=0.2 * points.shape[1])
    return SHARPEN * (keys + extra.T), SHARPEN * (missing.mean(0) - points.mean(0) @ extra)


def _ridge(inputs: Tensor, products: Tensor, penalty: float) -> Tensor:
    return torch.linalg.solve(inputs.T @ inputs + penalty * torch.eye(inputs.shape[1]), products)


def _half_at_the_start(size: int, generator: torch.Generator) -> Tensor:
    """The class is settled at t = 0. The other half of the times are uniform."""
    return (2 * torch.rand(size, generator=generator) - 1).clamp_min(0)
