"""Couplings, paths and time distributions."""

from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from shared import seeds
from shared.flow import couplings, paths, plan, times


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 5))
def test_minibatch_transport_is_the_best_permutation(seed, size):
    noise = couplings.gaussian([3])
    x0, x1 = couplings.minibatch_transport(noise, noise)(size, seeds.generator(seed))
    _, drawn = couplings.independent(noise, noise)(size, seeds.generator(seed))
    best = min((x0 - drawn[list(order)]).square().sum() for order in permutations(range(size)))
    assert (x0 - x1).square().sum() == pytest.approx(best)
    assert sorted(x1.tolist()) == sorted(drawn.tolist())


def test_within_class_keeps_the_class_and_reaches_every_row():
    classes0, classes1 = torch.tensor([2, 0, 2]), torch.tensor([0, 2, 1, 2, 0])
    draw = couplings.within_class(torch.arange(3), classes0, torch.arange(5), classes1)
    rows0, rows1 = draw(200, seeds.generator(0))
    assert torch.equal(classes0[rows0], classes1[rows1])
    assert set(rows1.tolist()) == {0, 1, 3, 4}
    with pytest.raises(ValueError, match="Every class"):
        couplings.within_class(torch.arange(1), torch.tensor([3]), torch.arange(5), classes1)


@pytest.mark.parametrize("block", [64, 2048])
def test_the_plan_follows_the_monotone_map_in_one_dimension(monkeypatch, block):
    monkeypatch.setattr(plan, "BLOCK", block)
    x0, x1 = torch.linspace(0, 1, 200)[:, None], torch.linspace(0.3, 1.3, 150)[:, None]
    partners, weights = plan.likely_partners(x0, x1, seeds.generator(0))
    expected = (x1[partners][..., 0] * weights).sum(1) / weights.sum(1)
    assert (expected - (x0[:, 0] + 0.3)).abs().mean() < 0.08
    assert len(partners.unique()) == len(x1)


@pytest.mark.parametrize("path", [paths.STRAIGHT, paths.VP(), paths.SubVP(), paths.VE()])
def test_a_paths_velocity_is_its_derivative(path):
    x0, x1 = torch.randn(2, 9, 4, generator=seeds.generator(0), dtype=torch.float64)
    t = torch.linspace(0.01, 0.99, 9, dtype=torch.float64)
    slope = (path.at(x0, x1, t + 1e-6)[0] - path.at(x0, x1, t - 1e-6)[0]) / 2e-6
    torch.testing.assert_close(path.at(x0, x1, t)[1], slope, rtol=1e-5, atol=1e-6)
    torch.testing.assert_close(path.at(x0, x1, torch.ones_like(t))[0], x1)


def test_u_shaped_time_has_the_cosh_density():
    drawn = times.u_shaped(5000, seeds.generator(0)).numpy()
    assert stats.kstest(drawn, lambda t: (np.sinh(4 * t - 2) + np.sinh(2)) / (2 * np.sinh(2))).pvalue > 0.01


def test_distillation_times_are_the_euler_grid():
    assert set(times.euler_grid(4)(100, seeds.generator(0)).tolist()) == {0, 0.25, 0.5, 0.75}
