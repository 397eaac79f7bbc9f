from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torch import nn

from shared.data.features.extraction import Extractor, fastest_arithmetic
from shared.devices import has_int8
from shared.nets import int8
from shared.nets.backbones import Backbone

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not has_int8(CPU), reason="needs an x86 CPU with AVX2")


@pytest.fixture(scope="module")
def dinov2():
    return Backbone("vit_small_patch14_dinov2", 112)


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_a_layer_is_accurate_despite_huge_channels_huge_tokens_and_blank_ones(seed):
    torch.manual_seed(seed)
    channels, linear = torch.ones(64).index_fill(0, torch.tensor([3]), 100), nn.Linear(64, 48, bias=seed > 0)
    linear.weight /= channels
    x = torch.randn(2, 20, 64) * channels * torch.logspace(-3, 3, 20)[:, None]
    x[1, 5] = 0
    found, expected = int8.Int8Linear(linear, channels)(x), linear(x)
    assert ((found - expected).norm(dim=-1) <= 0.03 * expected.norm(dim=-1) + 1e-12).all()
    torch.testing.assert_close(found[:, 0], expected[:, 0])


@torch.no_grad()
def test_the_largest_products_do_not_overflow():
    linear, x = nn.Linear(64, 16), torch.ones(8, 64).index_fill(1, torch.tensor([0]), 0)
    linear.weight.fill_(1)
    torch.testing.assert_close(int8.Int8Linear(linear, torch.ones(64))(x), linear(x))


def test_features_are_near_to_those_in_float32_and_ignore_the_other_images(dinov2):
    images = [Image.fromarray(i).convert("RGB") for i in (data.astronaut(), data.chelsea(), data.text())]
    extractor = Extractor(dinov2, CPU, "int8")
    found, expected = extractor.of_images(images), Extractor(dinov2, CPU, "float32").of_images(images)
    cosines = torch.cosine_similarity(torch.tensor(found).float(), torch.tensor(expected).float())
    assert cosines.min() > 0.985 and not np.array_equal(found, expected)
    assert np.array_equal(extractor.of_images(images[2:]), found[2:])


def test_a_backbone_whose_features_would_suffer_stays_in_float32(dinov2, monkeypatch):
    monkeypatch.setattr(int8, "_WEIGHT_LEVELS", 2)
    assert int8.quantised(dinov2) is dinov2
    assert not any(isinstance(layer, int8.Int8Linear) for layer in dinov2.modules())


def test_a_cpu_without_bfloat16_gets_int8(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    monkeypatch.setattr("shared.data.features.extraction.has_bfloat16", lambda device: False)
    assert fastest_arithmetic(CPU) == "int8"


@pytest.mark.parametrize(
    "operators", [{}, {"qlinear_prepack": Mock(), "qlinear_pointwise": Mock(side_effect=RuntimeError)}]
)
def test_missing_or_changed_operators_leave_float32(dinov2, monkeypatch, operators):
    monkeypatch.setattr(torch.ops, "onednn", SimpleNamespace(**operators))
    assert int8.quantised(dinov2) is dinov2
