"""Fit the weights of the candidate labellings, and of the cuts between known and unknown rows."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling.candidates import weigh
from adapt.labelling.config import Weights
from evals.calibration.draws import Draw

HARM = 5
"""What a point of accuracy that is lost costs, beyond one that is gained."""
WHOLE_TASKS = 3
"""What a whole task counts for, beside one of the many cuts."""
PENALTY = 0.01
_ROWS = 60


def fit_weighing(draws: Sequence[Draw]) -> Weights:
    """The calibrator's weights are left empty."""
    measures = torch.stack([draw.candidates.measures for draw in draws])
    low, high = measures.quantile(torch.tensor([0.01, 0.99]), dim=0)
    weights = Weights(0 * low, low, high, _fit_cuts(draws), torch.zeros(()), torch.zeros(()))
    return replace(weights, candidates=_fit_candidates(draws, measures, weights))


def _fit_candidates(draws: Sequence[Draw], measures: Tensor, weights: Weights) -> Tensor:
    """Maximise the mixture's gain in accuracy, in a smooth form. The candidates share part of each weight."""
    vetoes = torch.stack([draw.candidates.vetoes for draw in draws])
    disputed = zip(*(_disputed(draw, number) for number, draw in enumerate(draws)), strict=True)
    votes, gains, repeated, owners = map(torch.cat, disputed)
    counts = torch.tensor([WHOLE_TASKS if draw.names["case"] == "task" else 1.0 for draw in draws])
    own = torch.zeros_like(weights.low, requires_grad=True)
    common = torch.zeros(own.shape[1], requires_grad=True)
    clamped = measures.clamp(weights.low, weights.high)
    optimiser = torch.optim.Adam([own, common], 0.08)
    for _ in range(120):
        mix, _ = weigh(measures, vetoes, replace(weights, candidates=_unscaled(own + common / 2, clamped)), 0)
        chosen = (12 * (mix[owners, :, None] * votes).sum(1) - 1e4 * repeated).softmax(1)
        gain = torch.zeros(len(draws)).index_add(0, owners, (chosen * gains).sum(1))
        worth = gain - HARM * F.softplus(-gain - 0.7, beta=3)
        scale = torch.where(worth > 0, 10, -30)  # No single target decides, but a disaster counts.
        worth = scale * (worth / scale).log1p()
        size = own[:, :-1].square().sum() + 0.3 * common[:-1].square().sum()
        optimiser.zero_grad()
        (PENALTY * size - worth @ counts / counts.sum()).backward()
        optimiser.step()
    return _unscaled(own + common / 2, clamped).detach()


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
