"""Where each token of an image should go, found by dense correspondence with images of both sets.

A token moves by its match in the other set less its match in its own, as in Deep Feature Interpolation
(Upchurch et al. 2017). Both matches are averages, so the token keeps whatever is particular to it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from shared.nets.appearance import OPPONENT, appearance, content
from shared.nets.codes import COLOURS

_PLAN_TEMPERATURE = 0.07
_MATCH_TEMPERATURE = 0.04
_PARTNER_TEMPERATURE = 0.15
_DISTRUSTED, _TRUSTED = 0.2, 0.6
"""Cosines between a token and where the round trip through a partner ends."""
_SPREAD_FLOOR = 0.1
"""Added to the variance of colours, so that a few matches that agree by chance give no extreme gain."""


@dataclass(frozen=True)
class Moves:
    """For n images with p partners each in the other set."""

    moves: Tensor
    """float16 (n, p, C, H, W): the change of codes that gives an image its partner's look."""
    looks: Tensor
    """(n, p, 4), standardised: how distinctly of its set the partner is, and its brightness and hue."""


class _Comparison(NamedTuple):
    """An image's T tokens against its p partners. Stacked, every member gains a first axis."""

    move: Tensor
    """(T, C), averaged over the partners."""
    shrinkage: Tensor
    """(T, 3): the further change of colour that narrows its spread to that of the other set."""
    trust: Tensor
    """(T, 1)"""
    deviations: Tensor
    """float16 (p, T, C): each partner's own move less the average."""
    nearest: Tensor
    """(p, T): the best match, as a row of all the other set's tokens."""
    weights: Tensor
    """(p, T, 1), with a sum of 1 over the partners."""


def find_moves(source: Tensor, target: Tensor, partners: int, generator: torch.Generator) -> list[Moves]:
    """The moves of the codes `source` (n, C, H, W) towards the set `target`, and those of the way back."""
    sides = [codes.flatten(2).mT for codes in (source, target)]
    found = [_compare_all(ours, theirs, partners, generator) for ours, theirs in (sides, sides[::-1])]
    return [_settled(forth, back.move, source.shape[2:]) for forth, back in (found, found[::-1])]


def _settled(found: _Comparison, way_back: Tensor, grid: torch.Size) -> Moves:
    """Keep of each move what its matches' own moves undo.

    A horse becomes a zebra, which becomes a horse. The sea may match grass, but grass stays grass.
    """
    undone = -(found.weights * appearance(way_back, -1).flatten(0, 1)[found.nearest]).sum(1)
    wanted = appearance(found.move, -1)
    mutual = ((undone * wanted).sum(-1, keepdim=True) / (wanted.square().sum(-1, keepdim=True) + 1e-6)).clamp(
        0, 1
    )
    # What has no counterpart takes the change that most things undergo: none for a rider, dusk at night.
    common = found.move.flatten(0, 1)[found.trust.flatten() >= found.trust.median()].median(0).values
    mean = common.lerp(found.move, found.trust * mutual)
    lengths = appearance(mean, -1).norm(dim=-1, keepdim=True)
    shares = (lengths / lengths.quantile(0.9).clamp(min=1e-6)).clamp(max=1).square()
    mean[..., -COLOURS:] += shares * found.shrinkage
    deviations = found.deviations.mul_(shares[:, None])
    overall = deviations.mean(2).float()
    distinctness = content(overall, -1) @ content(mean.mean((0, 1)), -1)
    looks = torch.cat([distinctness[..., None], overall[..., -COLOURS:] @ OPPONENT.T], dim=-1)
    looks = looks / (looks.square().mean(1, keepdim=True).sqrt() + 1e-6)
    return Moves(deviations.add_(mean[:, None]).mT.unflatten(-1, grid), looks)


def _compare_all(ours: Tensor, theirs: Tensor, partners: int, generator: torch.Generator) -> _Comparison:
    abroad, at_home = (_partners(ours, side, partners, generator) for side in (theirs, ours))
    rows = zip(ours, abroad, at_home, strict=True)
    found = [_compare(tokens.float(), theirs[a].float(), ours[h].float(), a) for tokens, a, h in rows]
    return _Comparison(*(torch.stack(part) for part in zip(*found, strict=True)))


def _partners(ours: Tensor, theirs: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Rows of `theirs` for each of `ours`, drawn from an entropic plan on the images' mean tokens."""
    means = [content(tokens, -1).mean(1).float() for tokens in (ours, theirs)]
    a, b = (F.normalize(mean - mean.mean(0), dim=1) for mean in means)
    log_plan = a @ b.T / _PLAN_TEMPERATURE
    if ours is theirs:
        log_plan.fill_diagonal_(-1 / _PLAN_TEMPERATURE)
    for _ in range(20):
        log_plan = log_plan.log_softmax(0).log_softmax(1)
    return torch.multinomial(log_plan.exp() + 1e-20, min(count, len(theirs)), generator=generator)


def _compare(tokens: Tensor, abroad: Tensor, at_home: Tensor, rows: Tensor) -> _Comparison:
    """`abroad` are the images `rows` of the other set, and `at_home` other images of its own."""
    matches, trust, weights, nearest = _matches(tokens, abroad)
    own_matches, _, own_weights, _ = _matches(tokens, at_home)
    (there, spread), (here, own_spread) = _moments(matches, weights), _moments(own_matches, own_weights)
    gain = ((spread + _SPREAD_FLOOR) / (own_spread + _SPREAD_FLOOR)).sqrt().clamp(max=1)
    return _Comparison(
        there - here,
        ((gain - 1) * ((tokens - here)[:, -COLOURS:] @ OPPONENT.T)) @ OPPONENT,
        (weights * trust).sum(0),
        (trust * (matches - there)).half(),
        nearest + len(tokens) * rows[:, None],
        weights,
    )


def _matches(tokens: Tensor, partners: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For each partner and token: the soft nearest neighbour, its cycle consistency, weight and place."""
    unit = F.normalize(content(tokens), dim=-1)
    cosines = unit @ F.normalize(content(partners, -1), dim=-1).mT
    logits, (best, nearest) = cosines / _MATCH_TEMPERATURE, cosines.max(2)
    forth = logits.softmax(2)
    home = (F.normalize(forth @ (logits.mT.softmax(2) @ unit), dim=-1) * unit).sum(-1, keepdim=True)
    trust = ((home - _DISTRUSTED) / (_TRUSTED - _DISTRUSTED)).clamp(0, 1)
    weights = (best[..., None] / _PARTNER_TEMPERATURE + (trust + 1e-3).log()).softmax(0)
    return forth @ partners, trust, weights, nearest


def _moments(matches: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Over the partners: the weighted mean of the matches, and the variance of their opponent colours."""
    mean = (weights * matches).sum(0)
    return mean, (weights * ((matches - mean)[..., -COLOURS:] @ OPPONENT.T).square()).sum(0)
