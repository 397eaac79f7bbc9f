"""Fit the weights of the candidate labellings, and of the cuts between known and unknown rows."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling.candidates import mixed
from adapt.labelling.config import Weights
from evals.calibration.draws import Draw
from shared import seeds

HARM = 5
"""What a point of accuracy that is lost costs, beyond one that is gained."""
WHOLE_TASKS = 6
"""What a whole task counts for, beside one of the many cuts."""
DAMAGED = 0.3
"""What a target counts for if its cameras were made worse on purpose."""
JITTER = 0.3
"""The noise on each measure, in deviations. It keeps a few rows more or less from tipping a decision."""
REGRESSION = 1.5
"""The weight of asking each candidate's odds to predict its own gain, even where it is not chosen."""
PENALTY = 0.005
_ROWS, _STEPS = 60, 120


def fit_weighing(draws: Sequence[Draw]) -> Weights:
    """The calibrator's weights are left empty."""
    measures = torch.stack([draw.candidates.measures for draw in draws])
    low, high = measures.quantile(torch.tensor([0.003, 0.997]), dim=0)
    weights = Weights(0 * low, low, high, _fit_cuts(draws), torch.zeros(()), torch.zeros(()))
    return replace(weights, candidates=_fit_candidates(draws, measures, weights))


def _fit_candidates(draws: Sequence[Draw], measures: Tensor, weights: Weights) -> Tensor:
    """Maximise the mixture's gain in accuracy, in a smooth form. The candidates share part of each weight."""
    vetoes = torch.stack([draw.candidates.vetoes for draw in draws])
    disputed = zip(*(_disputed(draw, number) for number, draw in enumerate(draws)), strict=True)
    votes, gains, repeated, owners = map(torch.cat, disputed)
    counts, alone = torch.tensor([*map(_importance, draws)]), torch.stack([*map(_gains, draws)])
    own = torch.zeros_like(weights.low, requires_grad=True)
    common = torch.zeros(own.shape[1], requires_grad=True)
    line = torch.tensor([1.0, 0.0], requires_grad=True)
    clamped, generator = measures.clamp(weights.low, weights.high), seeds.generator("jitter")
    optimiser = torch.optim.Adam([own, common, line], 0.08)
    rates = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, 3 - 3 * step / _STEPS))
    for _ in range(_STEPS):
        jittered = clamped + JITTER * clamped.std(0) * torch.randn(clamped.shape, generator=generator)
        odds = (jittered * _unscaled(own + common / 2, clamped)).sum(-1)
        mix, _ = mixed(odds, measures, vetoes, weights)
        chosen = (12 * (mix[owners, :, None] * votes).sum(1) - 1e4 * repeated).softmax(1)
        gain = torch.zeros(len(draws)).index_add(0, owners, (chosen * gains).sum(1))
        worth = gain - HARM * F.softplus(-gain - 0.7, beta=3)
        scale = torch.where(worth > 0, 10, -30)  # No single target decides, but a disaster counts.
        worth = scale * (worth / scale).log1p()
        size = own[:, :-1].square().sum() + 0.3 * common[:-1].square().sum()
        error = F.smooth_l1_loss(line[0] * odds + line[1], (alone / 3).asinh())
        optimiser.zero_grad()
        (PENALTY * size + REGRESSION * error - worth @ counts / counts.sum()).backward()
        optimiser.step()
        rates.step()
    return _unscaled(own + common / 2, clamped).detach()


def _importance(draw: Draw) -> float:
    return (WHOLE_TASKS if draw.names["case"] == "task" else 1.0) * (DAMAGED if draw.is_damaged else 1.0)


def _gains(draw: Draw) -> Tensor:
    """The points that each candidate gains over the classifier by itself."""
    right = (draw.candidates.probabilities.argmax(2) == draw.truth)[:, draw.truth >= 0].float().mean(1)
    return 100 * (right[1:] - right[0])


def _disputed(draw: Draw, number: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Rows on which the candidates differ: each one's probability for each one's label, the points that
    those labels gain, whether a label repeats an earlier one, and the draw's `number`."""
    known = draw.truth >= 0
    probabilities, truth = draw.candidates.probabilities[:, known].transpose(0, 1), draw.truth[known]
    labels = probabilities.argmax(2)
    every = (labels != labels[:, :1]).any(1).nonzero()[:, 0]
    rows = every[: _ROWS * (WHOLE_TASKS if draw.names["case"] == "task" else 1)]
    labels, right = labels[rows], (labels == truth[:, None])[rows].float()
    votes = probabilities[rows].gather(2, labels[:, None].expand(-1, labels.shape[1], -1))
    gains = (right - right[:, :1]) * 100 * len(every) / max(1, len(rows) * len(truth))
    return (
        votes,
        gains,
        (labels[..., None] == labels[:, None]).tril(-1).any(2),
        torch.full((len(rows),), number),
    )


def _fit_cuts(draws: Sequence[Draw]) -> Tensor:
    """A softmax over no cut and all cuts. The best cuts are those that part the truly unknown rows best."""
    measures, wanted = torch.stack([draw.cuts.measures for draw in draws]), []
    for draw in draws:
        below, other = (draw.cuts.unknown[1:-1] > 0.5).float(), draw.truth < 0
        best = (30 * (below[:, other].mean(1) - below[:, ~other].mean(1))).softmax(0)
        wanted.append(F.pad(best, (1, 0)) if 0 < other.sum() < len(other) else torch.eye(len(best) + 1)[0])
    scaled = torch.zeros(measures.shape[2], requires_grad=True)
    optimiser = torch.optim.LBFGS([scaled], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        odds = F.pad(measures @ _unscaled(scaled, measures.flatten(0, 1)), (1, 0))
        value = F.cross_entropy(odds, torch.stack(wanted)) + 3e-4 * scaled[:-1].square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    return _unscaled(scaled, measures.flatten(0, 1)).detach()


def _unscaled(weights: Tensor, measures: Tensor) -> Tensor:
    """The weights for `measures` as they are, from those for standardised ones. The last is the offset."""
    slopes = weights[..., :-1] / measures[..., :-1].std(0).clamp_min(1e-2)
    offset = 2 * weights[..., -1:] - (slopes * measures[..., :-1].mean(0)).sum(-1, keepdim=True)
    return torch.cat([slopes, offset], -1)
