import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from shared.nets import merging
from shared.nets.backbones import Backbone


@pytest.fixture(scope="module")
def dinov2():
    return Backbone("vit_small_patch14_dinov2").requires_grad_(False)


@pytest.fixture(scope="module")
def photos(dinov2):
    images = [Image.fromarray(i).convert("RGB") for i in (data.astronaut(), data.chelsea(), data.text())]
    return torch.from_numpy(np.array([*map(dinov2.framing, images)])).permute(0, 3, 1, 2) / 255


def test_with_every_token_kept_the_features_are_timm_s(dinov2, photos, monkeypatch):
    monkeypatch.setattr(merging, "KEPT", {5: 1.0})
    torch.testing.assert_close(merging.with_merging(dinov2)(photos), dinov2(photos), atol=1e-3, rtol=0)


def test_merged_features_are_near_and_the_backbone_is_left_as_it_was(dinov2, photos):
    expected, found = dinov2(photos), merging.with_merging(dinov2)(photos)
    assert 0.98 < torch.cosine_similarity(found, expected).min() < 0.9999
    assert torch.equal(dinov2(photos), expected)


def test_repeated_tokens_merge_with_no_loss(dinov2):
    distinct = torch.randn(2, 11, 384, generator=torch.Generator().manual_seed(0))
    tokens = distinct[:, [*range(11), 3, 3, 3, 7, 7, 1, 2, 9, 10]]
    tokens = tokens + 1e-4 * torch.randn(tokens.shape, generator=torch.Generator().manual_seed(1))
    blocks = dinov2.model.blocks[:3]
    found = merging.MergingBlocks(blocks, {0: 11 / 20})(tokens)
    torch.testing.assert_close(found, blocks(tokens)[:, :1], atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("seed", range(4))
def test_merging_keeps_the_sum_and_the_class_token(seed):
    torch.manual_seed(seed)
    tokens, sizes = seed * torch.randn(3, 30, 8), torch.randint(1, 4, (3, 30, 1)).float()
    merged, counts = merging.merge(tokens, sizes, tokens, torch.rand(3, 30), 2 + 7 * seed)
    torch.testing.assert_close((merged * counts).sum(1), (tokens * sizes).sum(1), atol=1e-3, rtol=0)
    torch.testing.assert_close(merged[:, 0], tokens[:, 0])
    assert torch.equal(counts.sum(1), sizes.sum(1)) and counts.min() >= 1


def test_other_models_and_small_sizes_keep_every_token():
    for other in (Backbone("vit_small_patch14_dinov2", 112), Backbone("deit_tiny_patch16_224")):
        assert merging.with_merging(other) is other
