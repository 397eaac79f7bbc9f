import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from shared import devices, neighbours
from shared.neighbours import NeighbourIndex, nearest, nearest_others


@pytest.fixture(params=["faiss", "torch"])
def either_library(request, monkeypatch):
    if request.param == "torch":  # as on macOS, where faiss must not even be imported
        monkeypatch.setattr(neighbours, "WITH_FAISS", False)
        monkeypatch.setattr(neighbours, "CHUNK_ROWS", 64)
        monkeypatch.setitem(sys.modules, "faiss", None)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_exact_search_agrees_with_scikit_learn(metric, either_library):
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(200, 8)), rng.normal(size=(30, 8))
    distances, rows = nearest(points, queries, 5, metric)
    expected = NearestNeighbors(n_neighbors=5, metric=metric).fit(points).kneighbors(queries)
    np.testing.assert_allclose(distances, expected[0], atol=1e-4)
    np.testing.assert_array_equal(rows, expected[1])


def test_approximate_search_finds_most_neighbours_and_always_k_of_them(either_library):
    points = np.random.default_rng(0).normal(size=(3000, 6)).astype(np.float32)
    index = NeighbourIndex(points, exact_up_to=100)
    found, exact = index.search(points[:200], 5)[1], nearest(points, points[:200], 5)[1]
    assert (found == exact).mean() > 0.9
    assert index.search(points[:3], 2500)[1].min() >= 0


def test_a_point_is_not_its_own_neighbour_even_among_duplicates(either_library):
    _, rows = nearest_others(np.ones((20, 4)), 3)
    assert rows.shape == (20, 3)
    assert not (rows == np.arange(20)[:, None]).any()
    assert nearest_others(np.ones((1, 4)), 3)[1].shape == (1, 0)


def test_faiss_is_asked_for_a_gpu_only_if_one_was_chosen_that_it_has_kernels_for(monkeypatch):
    faiss = pytest.importorskip("faiss")
    monkeypatch.setattr(faiss, "get_num_gpus", Mock(return_value=1))
    monkeypatch.setattr(faiss, "index_cpu_to_gpus_list", Mock())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    points = np.random.default_rng(0).normal(size=(200, 4))
    devices.choose_device("cpu")
    NeighbourIndex(points, exact_up_to=10)
    faiss.get_num_gpus.assert_not_called()
    monkeypatch.setattr(devices, "_chosen", torch.device("cuda", 1))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    NeighbourIndex(points, exact_up_to=10)
    faiss.get_num_gpus.assert_not_called()
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 0))
    NeighbourIndex(points, exact_up_to=10)
    assert faiss.index_cpu_to_gpus_list.call_args.kwargs == {"gpus": [1]}
