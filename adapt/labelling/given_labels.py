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
from adapt.labelling.graph import kernel_ridge, neighbour_rows, smooth

INCUMBENT = 0.9
"""The prior of the solution without labels, against that of its parts."""
LEAST_PRIOR = 0.003
"""Of a candidate, even a vetoed one: enough labels overrule anything."""
LABELS_ALONE = 0.01
SURPRISE = 0.2
"""Added to a label's likelihood, so that one hard or mistaken label decides nothing."""
MARGIN = 0.2
"""The lead in probability with which a class replaces the one that a row had without labels."""
SHARPNESS = 6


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
    bases = [mixture, *candidates.probabilities, torch.full_like(mixture, 1 / classes)]
    priors = torch.tensor([INCUMBENT, *((1 - INCUMBENT) * prior + LEAST_PRIOR), LABELS_ALONE])
    before = mixture.argmax(1)
    doubt = _doubt(len(rows), int((before[rows] != given[rows]).sum()), classes)

    kernel, inverse = kernel_ridge(points, rows)
    at_rows = torch.stack([(1 - doubt) * base[rows] + doubt / classes for base in bases])
    duals = inverse @ (answers - at_rows)
    left_out = answers - duals / inverse.diag()[:, None]
    guesses = (SHARPNESS * torch.stack([at_rows, left_out])).softmax(-1)  # (2, bases, labels, classes)
    fits = ((guesses * answers).sum(-1) + SURPRISE).log()
    odds = fits.sum(-1) + priors.log()
    posterior = odds.flatten().softmax(0).view_as(odds)

    probabilities = torch.zeros_like(mixture)
    for corrected, number in (posterior > 1e-3).nonzero().tolist():
        scores = (1 - doubt) * bases[number] + corrected * (kernel @ duals[number])
        probabilities += posterior[corrected, number] * (SHARPNESS * scores).softmax(1)
    neighbours = neighbour_rows(candidates.spaces[0].embed(points), min(7, max(1, len(points) // 40)))
    around = smooth(probabilities.index_copy_(0, rows, answers), neighbours, 1)
    probabilities = probabilities.lerp(around, 0.7 * doubt) + MARGIN * F.one_hot(before, classes)
    probabilities.index_copy_(0, rows, answers)
    # Nor does a label weigh the solutions that are tried on it.
    others = (odds[..., None] - fits).flatten(0, 1).softmax(0)
    right = (others[..., None] * guesses.flatten(0, 1)).sum(0).argmax(1) == given[rows]
    weights = posterior.sum(0)
    return Solution(F.normalize(probabilities, 1), weights[1:] + weights[0] * F.pad(prior, (0, 1)), right)


def _doubt(labels: int, errors: int, classes: int) -> float:
    """How far the candidates yield to their corrections: once all classes have labels, and some disagree."""
    return 0.8 * errors / (errors + 4) * (1 - 1 / (1 + (labels / (2 * classes + 5)) ** 3))
