"""Learn from the labels that the user gave, each of which is evidence about every candidate.

A candidate may also be corrected: kernel ridge regression spreads its errors on the labelled rows to
similar rows. Its leave-one-out predictions have a closed form, so no label judges a correction that has
seen it. Labels that agree with the present solution change next to nothing.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.labelling.candidates import Candidates
from adapt.labelling.graph import neighbour_rows, smooth

INCUMBENT = 0.9
"""The prior of the solution without labels, against that of its parts."""
LEAST_PRIOR = 0.003
"""Of a candidate, even a vetoed one: enough labels overrule anything."""
LABELS_ALONE = 0.02
CORRECTED = 0.5
"""The prior of a correction, over that of what it corrects."""
SURPRISE = 0.3
"""Added to a label's likelihood, so that one hard or mistaken label decides nothing."""
SHARPNESS = 8
NOISES = (0.2, 0.1)


@dataclass(frozen=True)
class Solution:
    probabilities: Tensor
    """(n, classes)"""
    weights: Tensor
    """Of the candidates, and last of the labels alone."""
    right: Tensor
    """For each labelled row, whether the solution gets it right without its own label."""


def solve(candidates: Candidates, prior: Tensor, points: Tensor, given: Tensor) -> Solution:
    """Mix the `candidates` for `points` (n, k) by their `prior`, and by the classes that are `given` (n,)."""
    mixture, rows = torch.tensordot(prior, candidates.probabilities, 1), (given >= 0).nonzero()[:, 0]
    if not len(rows):
        return Solution(mixture, F.pad(prior, (0, 1)), torch.zeros(0, dtype=torch.bool))
    classes = mixture.shape[1]
    answers = F.one_hot(given[rows], classes).float()
    bases = [mixture, *candidates.probabilities, torch.zeros_like(mixture)]
    priors = torch.tensor([INCUMBENT, *((1 - INCUMBENT) * prior + LEAST_PRIOR), LABELS_ALONE])
    firmness = 0.4 + 0.6 / (1 + (len(rows) / (2 * classes + 5)) ** 3)  # falls once all classes have labels

    kernels = _kernels(candidates, points, rows)
    inverses = [(k[rows] + n * torch.eye(len(rows))).inverse() for k, n in zip(kernels, NOISES, strict=True)]
    at_rows = torch.stack([firmness * base[rows] + (1 - firmness) / classes for base in bases])
    at_rows[-1] = 1 / classes
    duals = [inverse @ (answers - at_rows) for inverse in inverses]
    left_out = [
        answers - dual / inverse.diag()[:, None] for dual, inverse in zip(duals, inverses, strict=True)
    ]
    guesses = (SHARPNESS * torch.stack([at_rows, *left_out])).softmax(-1)  # (3, bases, labels, classes)
    fits = ((guesses * answers).sum(-1) + SURPRISE).log().sum(-1)
    odds = fits + (torch.tensor([[1], [CORRECTED], [CORRECTED]]) * priors).log()
    posterior = odds.flatten().softmax(0).view_as(odds)

    probabilities = torch.zeros_like(mixture)
    for kind, number in (posterior > 1e-3).nonzero().tolist():
        correction = kernels[kind - 1] @ duals[kind - 1][number] if kind else 0
        scores = SHARPNESS * (firmness * bases[number] + correction)
        probabilities += posterior[kind, number] * scores.softmax(1)
    probabilities[rows] = answers
    # Nor does a label weigh the solutions that are tried on it.
    others = (odds[..., None] - ((guesses * answers).sum(-1) + SURPRISE).log()).flatten(0, 1).softmax(0)
    right = (others[..., None] * guesses.flatten(0, 1)).sum(0).argmax(1) == given[rows]
    weights = posterior.sum(0)
    return Solution(F.normalize(probabilities, 1), weights[1:] + weights[0] * F.pad(prior, (0, 1)), right)


def _kernels(candidates: Candidates, points: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Similarities (n, len(rows)): by the clusters that self-training found, and by the plain features."""
    clusters, plain = candidates.spaces[0].embed(points), F.normalize(points - points.mean(0))
    neighbours = neighbour_rows(clusters, min(7, max(1, len(points) // 40)))
    clusters = F.normalize(smooth(clusters, neighbours, 3))
    return (2 * (clusters @ clusters[rows].T - 1)).exp(), plain @ plain[rows].T + 0.1
