"""Precision and recall of generated samples (Kynkäänniemi et al. 2019), on feature vectors (N, d)."""

import numpy as np

from shared.neighbours import NeighbourIndex


def precision_recall(generated: np.ndarray, real: np.ndarray, k: int = 3) -> tuple[float, float]:
    """The share of generated points that lie among the real ones, and of real ones among the generated.

    A point lies among a set if it is no farther from some member than that member's k-th neighbour is.
    """
    return _covered(generated, real, k), _covered(real, generated, k)


def _covered(queries: np.ndarray, members: np.ndarray, k: int) -> float:
    """Each member gets a further coordinate, `sqrt(R² - r²)` for its radius r and the largest radius R.

    A query is then within r of a member just when it is within R of the lifted one: one search decides.
    """
    radii = _exact(members).search(members, k + 1)[0][:, -1]
    largest = radii.max()
    lifted = np.column_stack([members, np.sqrt(largest**2 - radii**2)])
    distances = _exact(lifted).search(np.pad(queries, [(0, 0), (0, 1)]), 1)[0]
    return float((distances <= largest).mean())


def _exact(points: np.ndarray) -> NeighbourIndex:
    return NeighbourIndex(points, exact_up_to=len(points))
