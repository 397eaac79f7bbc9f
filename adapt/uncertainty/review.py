"""Which target rows to label first: greedy facility location."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adapt.features.fit_data import Sample
from adapt.features.matrices import sample_by_class
from adapt.labelling.graph import IGNORE_INDEX, cluster_coordinates
from shared import seeds

CANDIDATES = 4_000
SURE_WEIGHT = 0.5
"""What a certain row counts for, beside a row's chance of being wrong."""
SUSPECTS = 4


def review_order(target: Sample, probabilities: Tensor, unknown: Tensor) -> np.ndarray:
    """Positions in `target`. Each stands for the most rows that no earlier or labelled one stands for.

    Any number of the first rows is therefore a good choice. Three interests take turns: all rows, those
    of rare classes, and at first those that may be `unknown`. The first labels must find the clusters, of
    which even a confident one may be wrong; after that, doubtful rows count for more.
    """
    answered, (confidence, predicted) = target.labels != IGNORE_INDEX, probabilities.max(1)
    pool = torch.from_numpy(sample_by_class(predicted.numpy(), CANDIDATES, seeds.generator("review")))
    pool = pool[~answered[pool]]
    if len(pool) < 3:
        return pool.numpy()
    points = cluster_coordinates(torch.cat([target.points[pool], target.points[answered]]))
    similarity = points[: len(pool)] @ points.T
    covered = F.pad(similarity[:, len(pool) :], (0, 1)).amax(1)
    similarity = similarity[:, : len(pool)]
    everyone = SURE_WEIGHT + 1 - confidence if answered.any() else torch.ones(len(answered))
    rarity = probabilities.square() @ (probabilities.mean(0) + 0.01) ** -2
    interests = torch.stack([everyone, everyone * rarity, (unknown * (1 - unknown)).square()])[:, pool]
    interests = F.normalize(interests, torch.inf, eps=1e-30)
    eligible = torch.cat([torch.ones(1, len(pool)), interests[1:].sqrt()])

    def worth(rows: Tensor | slice) -> Tensor:
        return interests[:, rows] @ (similarity[rows] - covered[rows, None]).clamp_min_(0)

    gains = worth(slice(None))
    order: list[int] = []
    for step in range(min(len(pool), max(200, 5 * probabilities.shape[1]))):
        turn = step % 3 if step < 3 * SUSPECTS else step % 3 % 2
        scores = (gains[turn] * eligible[turn]).index_fill(0, torch.tensor(order).long(), -torch.inf)
        order.append(best := int(scores.argmax()))
        nearer = (similarity[best] > covered).nonzero()[:, 0]
        gains -= worth(nearer)
        covered[nearer] = similarity[best, nearer]
        gains += worth(nearer)
    return pool[order].numpy()
