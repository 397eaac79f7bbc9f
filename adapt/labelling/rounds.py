"""Pseudo-labels by self-training."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from shared.neighbours import nearest_others


@dataclass(frozen=True)
class Guess:
    labels: Tensor
    means: Tensor
    source_map: tuple[Tensor, Tensor]
    target_map: tuple[Tensor, Tensor]


def _whitener(covariance: Tensor, shrinkage: float, power: float) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return (
        vectors * (values.clamp_min(0) / values.mean().clamp_min(1e-12) + shrinkage) ** -power
    ) @ vectors.T


def pseudo_label(source: Tensor, labels: Tensor, target: Tensor) -> Guess:
    ws, wt = _whitener(source.T.cov(), 1, 0.25), _whitener(target.T.cov(correction=0), 1, 0.25)
    zs, zt = F.normalize((source - source.mean(0)) @ ws), F.normalize((target - target.mean(0)) @ wt)
    hot = F.one_hot(labels).float()
    means = hot.T @ zs / hot.sum(0)[:, None]
    within = covariance = (zs - means[labels]).T.cov()
    own = means
    for _ in range(8):
        metric = _whitener(covariance, 0.3, 0.5)
        points = F.normalize(zt @ metric)
        scores = (7.5 * points @ (F.normalize(means @ metric) + F.normalize(own @ metric)).T).softmax(1)
        neighbours = torch.from_numpy(nearest_others(points.numpy(), 10)[1])
        guess = (scores + scores[neighbours].sum(1)).argmax(1)
        hot = F.one_hot(guess, len(means)).float()
        own = (hot.T @ zt + 3 * means) / (hot.sum(0)[:, None] + 3)
        covariance = within + 2 * (zt - own[guess]).T.cov(correction=0)
    ws, wt = ws @ metric, wt @ metric
    return Guess(guess, own @ metric, (ws, -source.mean(0) @ ws), (wt, -target.mean(0) @ wt))
