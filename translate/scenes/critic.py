"""A critic that knows what each place of a picture should show, so that it rewards no lights in the sky.

Each side's tokens fall into clusters. A place is compared with real places of the cluster that its wanted
code is in: by a projection discriminator (Miyato and Koyama 2018), and by the means of frozen features.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from shared.nets.appearance import content
from shared.nets.discriminator import Head

_TEMPERATURE = 0.07
_LEAST_WEIGHT = 0.1
"""That of a place whose gate is shut. An open gate adds 1."""
_SIDES = 2
_LIMIT = 2.0
"""Features count up to this many deviations, or a few glaring spots could make up for a whole mean."""


class Clusters(nn.Module):
    """Spherical k-means of each side's tokens, with most of the clusters where the gate is open."""

    centres: Tensor

    def __init__(
        self, codes: Sequence[Tensor], gates: Sequence[Tensor], count: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        centres = []
        for side, gate in zip(codes, gates, strict=True):
            chosen = torch.multinomial(gate.flatten() + _LEAST_WEIGHT, 10_000, True, generator=generator)
            centres.append(_k_means(content(side).permute(0, 2, 3, 1).flatten(0, 2)[chosen].float(), count))
        self.register_buffer("centres", torch.stack(centres))

    def forward(self, codes: Tensor, gates: Tensor, sides: Tensor) -> Tensor:
        """Each place's weight in each group, (B, groups, h, w): both sides' clusters, then the two sides."""
        cosines = torch.einsum("bchw,bkc->bkhw", F.normalize(content(codes), dim=1), self.centres[sides])
        whole = F.one_hot(sides, _SIDES)[..., None, None] * (_LEAST_WEIGHT + gates)
        shares = (cosines.float() / _TEMPERATURE).softmax(1)
        return torch.cat([(whole[:, :, None] * shares[:, None]).flatten(1, 2), whole], dim=1)


def _k_means(points: Tensor, count: int) -> Tensor:
    points = F.normalize(points, dim=1)
    centres = points[:count]
    for _ in range(15):
        members = F.one_hot((points @ centres.T).argmax(1), count).float()
        centres = F.normalize(centres + members.T @ points, dim=1)
    return centres


class ConditionalHead(nn.Module):
    """The losses on one feature map. `groups` are what `Clusters` says of the same crops."""

    means: Tensor
    """Each group's mean features in real images."""

    def __init__(self, real: Tensor, groups: Tensor, width: int) -> None:
        super().__init__()
        self.head = Head(real[:256], width, outputs=groups.shape[1])
        parts = zip(real.split(64), groups.split(64), strict=True)
        pooled = [_pooled(self.head.scaled(maps.float()), weights) for maps, weights in parts]
        sums, masses = (torch.cat(part).sum(0) for part in zip(*pooled, strict=True))
        self.register_buffer("means", sums / (masses + 1e-6))
        self.mass = float(masses[-_SIDES:].sum()) / len(real)
        """The mean weight of a place. A small subject's moments count for as much as a whole scene's."""
        self.gaps = nn.Parameter(torch.zeros_like(self.means))
        """A running estimate of the results' means less the real ones. One batch is too noisy to show it."""

    def forward(self, fake: Tensor, groups: Tensor, real: Tensor, real_groups: Tensor) -> dict[str, Tensor]:
        """The head and `gaps` are constants in all losses but "critic", and `fake` is one in that."""
        scaled = self.head.scaled(fake)
        fooling, weights = _scores(self.head.requires_grad_(False).layers(scaled), groups)
        with parametrize.cached():
            on_fake, _ = _scores(self.head.requires_grad_(True).layers(scaled.detach()), groups)
            on_real, real_weights = _scores(self.head(real), real_groups)
        hinge = (weights * F.relu(1 + on_fake)).mean() + (real_weights * F.relu(1 - on_real)).mean()
        sums, masses = _pooled(scaled, groups)
        residuals = sums - masses * self.means
        estimation = (masses * self.gaps.square() - 2 * self.gaps * residuals.detach()).sum(1).mean()
        pulls = 2 * (self.gaps.detach() * residuals).mean((0, 2)) / self.mass
        own, mass = residuals[:, :-_SIDES].sum(1), masses[:, -_SIDES:].sum(1)
        return {
            "critic": hinge + estimation,
            "adversarial": -(weights * fooling).mean(),
            "moments": pulls[:-_SIDES].sum(),
            "overall": pulls[-_SIDES:].sum(),
            "texture": (own.square() / (mass + _LEAST_WEIGHT / 2)).mean(),
        }


def _pooled(maps: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """For each crop and group, the means of weight × features (B, groups, C) and of weight (B, groups, 1)."""
    weights = _like(groups, maps).flatten(2)
    return (weights @ (_LIMIT * (maps / _LIMIT).tanh()).flatten(2).mT).float() / weights.shape[
        2
    ], weights.mean(2, keepdim=True)


def _scores(logits: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Each place's score, which is its side's logit plus its clusters', and its weight."""
    groups = _like(groups, logits)
    weights = groups[:, -_SIDES:].sum(1)
    return (logits.float() * groups).sum(1) / (weights + 1e-6), weights


def _like(groups: Tensor, maps: Tensor) -> Tensor:
    return F.interpolate(groups, maps.shape[2:], mode="bilinear")
