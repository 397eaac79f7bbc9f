import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from shared.neighbours import NeighbourIndex, nearest, nearest_others


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_exact_search_agrees_with_scikit_learn(metric):
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(200, 8)), rng.normal(size=(30, 8))
    distances, rows = nearest(points, queries, 5, metric)
    expected = NearestNeighbors(n_neighbors=5, metric=metric).fit(points).kneighbors(queries)
    np.testing.assert_allclose(distances, expected[0], atol=1e-4)
    np.testing.assert_array_equal(rows, expected[1])


def test_approximate_search_finds_most_neighbours_and_always_k_of_them():
    points = np.random.default_rng(0).normal(size=(3000, 6)).astype(np.float32)
    index = NeighbourIndex(points, exact_up_to=100)
    found, exact = index.search(points[:200], 5)[1], nearest(points, points[:200], 5)[1]
    assert (found == exact).mean() > 0.9
    assert index.search(points[:3], 2500)[1].min() >= 0


def test_a_point_is_not_its_own_neighbour_even_among_duplicates():
    _, rows = nearest_others(np.ones((20, 4)), 3)
    assert rows.shape == (20, 3)
    assert not (rows == np.arange(20)[:, None]).any()
    assert nearest_others(np.ones((1, 4)), 3)[1].shape == (1, 0)
