"""Which target rows to label first: greedy facility location."""

import numpy as np
import torch
from torch import Tensor

from adapt.features.fit_data import Sample
from adapt.features.matrices import sample
from adapt.labelling.graph import IGNORE_INDEX, cluster_coordinates
from shared import seeds

CANDIDATES = 4_000
SURE_WEIGHT = 0.5
"""What a certain row counts for, beside a row's chance of being wrong."""


def review_order(target: Sample, confidence: Tensor, classes: int) -> np.ndarray:
    """Positions in `target`. Each stands for the most rows that no earlier or labelled one stands for.

    Any number of the first rows is therefore a good choice. The first labels must find the clusters, of
    which even a confident one may be wrong; after that, doubtful rows count for more.
    """
    answered = target.labels != IGNORE_INDEX
    pool = torch.from_numpy(sample(len(answered), CANDIDATES, seeds.generator("review")))
    pool = pool[~answered[pool]]
    if len(pool) < 3:
        return pool.numpy()
    points = cluster_coordinates(torch.cat([target.points[pool], target.points[answered]]))
    similarity = points[: len(pool)] @ points.T
    covered = torch.nn.functional.pad(similarity[:, len(pool) :], (0, 1)).amax(1)
    similarity = similarity[:, : len(pool)]
    weights = SURE_WEIGHT + 1 - confidence[pool] if answered.any() else torch.ones(len(pool))

    def worth(rows: Tensor | slice) -> Tensor:
        return weights[rows] @ (similarity[rows] - covered[rows, None]).clamp_min_(0)

    gains, order = worth(slice(None)), []
    for _ in range(min(len(pool), max(200, 5 * classes))):
        order.append(best := int(gains.argmax()))
        nearer = (similarity[best] > covered).nonzero()[:, 0]
        gains -= worth(nearer)
        covered[nearer] = similarity[best, nearer]
        gains += worth(nearer)
        gains[best] = -torch.inf
    return pool[order].numpy()
