"""Sampling and editing against Gaussian images, whose flows have a closed form on every path."""

import math
import os
import tracemalloc

import numpy as np
import pytest
import torch

from shared import seeds
from shared.errors import UserError
from shared.flow.field import per_sample
from shared.flow.paths import named_path
from shared.generate import editing
from shared.stages.model import FlowModel
from shared.stages.pairs import Ends, Pairs, teacher_pairs

SHAPE, DEVIATION = (3, 4, 4), 0.2
IMAGES = np.random.default_rng(0).integers(70, 190, (5, 4, 4, 3), dtype=np.uint8)


class Exact(torch.nn.Module):
    def __init__(self, path):
        super().__init__()
        self.path = path

    def forward(self, x, t):
        alpha, beta, d_alpha, d_beta = (per_sample(c, x) for c in self.path.coefficients(t))
        return x * (d_alpha * alpha * DEVIATION**2 + d_beta * beta) / ((alpha * DEVIATION) ** 2 + beta**2)


def exact(name="straight", steps=50, solver="midpoint"):
    """The flow from noise z to the image `DEVIATION × z`, as a perfectly trained network gives it."""
    path = named_path(name, SHAPE)
    return FlowModel(Exact(path), SHAPE, torch.device("cpu"), steps, solver, path=path)


def assert_same_pictures(first, second):
    assert first.shape == second.shape
    assert np.abs(first.astype(int) - second).max() <= 1


@pytest.mark.parametrize("name", ["straight", "vp", "sub-vp", "ve"])
def test_every_path_generates_the_distribution_and_inverts(name):
    generator = exact(name, steps=200)
    noise = generator.noise(range(3))
    images = generator.generate(noise)
    torch.testing.assert_close(images, DEVIATION * noise, atol=0.005, rtol=0)
    torch.testing.assert_close(generator.invert(images), noise, atol=0.02, rtol=0)


@pytest.mark.parametrize("name", ["vp", "sub-vp", "ve"])
def test_a_network_sees_curved_paths_at_unit_scale(name):
    x0, x1 = torch.randn(2, 5, 4000, generator=seeds.generator(0))
    for scaled in named_path(name, SHAPE).at(x0, x1, torch.linspace(0, 0.999, 5)):
        torch.testing.assert_close(scaled.std(1), torch.ones(5), atol=0.05, rtol=0)


def test_reconstruction_reports_its_error():
    fine, coarse = (editing.reconstruct(g, IMAGES) for g in (exact(), exact(steps=2, solver="euler")))
    assert_same_pictures(fine.images, IMAGES)
    assert fine.errors.max() < 1e-3
    expected = np.sqrt(np.square((coarse.images - IMAGES.astype(float)) / 255).mean((1, 2, 3)))
    np.testing.assert_allclose(coarse.errors, expected, atol=1e-3)


def test_a_round_trip_is_second_order_unless_euler_is_asked_for():
    default, euler = (editing.reconstruct(exact(steps=20, solver=s), IMAGES) for s in (None, "euler"))
    assert default.errors.max() < euler.errors.min() / 10


def test_both_edits_follow_their_formulas():
    generator = exact()
    (same, shrunk), (_, mixed) = editing.edit(generator, IMAGES[0], [1, 0.6], ["shrink", "mix"], seed=3)
    given = generator.codec.encode(IMAGES[:1])
    assert_same_pictures(same, IMAGES[0])
    assert_same_pictures(shrunk, generator.codec.decode(0.6 * given)[0])
    assert_same_pictures(
        mixed, generator.codec.decode(0.6 * given + 0.8 * DEVIATION * generator.noise([3]))[0]
    )
    with pytest.raises(UserError, match="between 0 and 1"):
        editing.edit(generator, IMAGES[0], [1.5])


def test_stitching():
    first, second = IMAGES[:2]
    assert (editing.stitch(first, second, 0.25) == np.hstack([first[:, :1], second[:, 1:]])).all()
    assert (editing.stitch(first, second, 0.75, "top-bottom") == np.vstack([first[:3], second[3:]])).all()


def test_interpolation_keeps_its_ends_and_the_size_of_the_noise():
    generator = exact()
    first, second = torch.eye(48)[:2].reshape(2, *SHAPE) * 4
    arc = torch.stack([first, (first + second) / math.sqrt(2), second])
    assert_same_pictures(
        editing.interpolate(generator, first, second, 3), generator.codec.decode(DEVIATION * arc)
    )
    still = editing.interpolate(generator, first, first, 3)
    assert_same_pictures(still, generator.codec.decode(DEVIATION * first.expand(3, *SHAPE)))


def test_guesses_go_from_the_mean_to_the_sample_unless_the_path_is_straight():
    curved = editing.end_guesses(exact(), [0, 1], frames=5)
    assert_same_pictures(curved[:, 0], np.full((2, 4, 4, 3), 128))
    assert_same_pictures(curved[:, -1], exact().sample([0, 1]))
    straight = FlowModel(lambda x, t: torch.full_like(x, 0.3), SHAPE, torch.device("cpu"), 10)
    strip = editing.end_guesses(straight, [0], frames=5)[0]
    assert_same_pictures(strip, strip[[-1] * 5])


def test_real_and_generated_pairs_are_mixed_and_each_pair_belongs_together(tmp_path):
    generator = exact()
    ends = Ends(lambda rows: generator.noise(rows.tolist()), "key", IMAGES, torch.arange(5))
    pairs = teacher_pairs(generator, Pairs(30, 50, real_share=0.25), ends, tmp_path / "flow.npy")
    noise, images = pairs(400, seeds.generator(0))
    torch.testing.assert_close(images, DEVIATION * noise, atol=2e-3, rtol=0)
    is_real = (images[:, None] == generator.codec.encode(IMAGES)).flatten(2).all(2).any(1)
    assert is_real.float().mean().item() == pytest.approx(0.25, abs=0.07)


def test_four_million_pairs_open_without_being_read(tmp_path):
    count, path = 4_000_000, tmp_path / "flow.npy"
    ends = Ends(
        lambda rows: exact().noise(rows.tolist()) if rows.min() < 1 or len(rows) == 8 else 1 / 0, "key"
    )
    with pytest.raises(ZeroDivisionError):  # after one batch
        teacher_pairs(exact(), Pairs(count, 1), ends, path)
    (file,) = tmp_path.iterdir()
    os.truncate(file, file.stat().st_size + 2 * count * math.prod(SHAPE))
    tracemalloc.start()
    noise, images = teacher_pairs(exact(), Pairs(count, 1), ends, path)(8, seeds.generator(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert noise.any() and not images.any()
    assert peak < 2**20
