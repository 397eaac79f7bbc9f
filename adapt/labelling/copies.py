"""Near copies, such as the frames of a video, which are one piece of evidence however many they are."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from shared.neighbours import nearest_others

FEW_DIMENSIONS = 32
"""Below this width, different items are often close by chance, and a row's length carries much."""


def copy_groups(points: Tensor, distance: float, within: float = np.inf) -> np.ndarray:
    """For each of `points` (n, k), the first row of its group, which is within `distance` of it.

    `distance` is a share of that between two typical rows, or between two rows of one class if the
    variance `within` classes is known. Groups do not chain, or a dense class would become one item.
    """
    count, width = points.shape
    firsts = np.arange(count)
    if count < 2:
        return firsts
    values = (points - points.mean(0)).numpy()
    typical = (2 * min(within, np.square(values).sum(1).mean())) ** 0.5
    radius = typical * (distance if width >= FEW_DIMENSIONS else 0.003)
    lengths, rows = nearest_others(values, 10)
    starts, places = np.nonzero(lengths <= radius)
    edges = coo_array((np.ones(len(starts)), (starts, rows[starts, places])), shape=(count, count))
    _, chains = connected_components(edges, directed=False)
    for chain in np.flatnonzero(np.bincount(chains) > 1):
        left = np.flatnonzero(chains == chain)
        while len(left):
            near = np.linalg.norm(values[left] - values[left[0]], axis=1) <= radius
            firsts[left[near]], left = left[0], left[~near]
    return firsts
