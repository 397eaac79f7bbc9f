"""Token merging (after Bolya et al. 2023): DINOv2-S's later blocks on fewer tokens."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.backbones import Backbone

KEPT = {5: 0.78, 7: 0.62, 9: 0.5}
"""The share of the tokens that is left after a block's attention. Merging earlier moves features far more."""


class MergingBlocks(nn.Module):
    """timm's `blocks`, from all tokens (B, N, C) to the class token alone, (B, 1, C)."""

    def __init__(self, blocks: Iterable[nn.Module], kept: Mapping[int, float]) -> None:
        super().__init__()
        self.blocks: Any = nn.ModuleList(blocks)
        self.kept = kept

    def forward(self, x: Tensor) -> Tensor:
        count, sizes = x.shape[1], torch.ones_like(x[..., :1])
        for number, block in enumerate(self.blocks):
            attention = block.attn
            heads = attention.qkv(block.norm1(x)).unflatten(-1, (3, attention.num_heads, -1))
            query, key, value = heads.permute(2, 0, 3, 1, 4)
            if block is self.blocks[-1]:
                x, query = x[:, :1], query[:, :, :1]
            bias = sizes.log().mT[:, None]  # A token counts for as many as it stands for.
            mixed = F.scaled_dot_product_attention(query, key, value, bias if x.shape[1] < count else None)
            x = x + block.ls1(attention.proj(mixed.transpose(1, 2).flatten(2)))
            if number in self.kept:
                cls_attention = (attention.scale * query[:, :, :1] @ key.mT + bias).softmax(-1).mean((1, 2))
                x, sizes = merge(x, sizes, block.norm2(x), cls_attention, round(self.kept[number] * count))
            x = x + block.ls2(block.mlp(block.norm2(x)))
        return x


def merge(
    tokens: Tensor, sizes: Tensor, features: Tensor, cls_attention: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """`count` means of `tokens` (B, N, C), with their `sizes` (B, count, 1). The first token stays alone.

    Those that stay get much class-token attention, `cls_attention` (B, N), and have `features` (B, N, C)
    unlike those of any token that gets more. Each of the others joins the one that it is most like.
    """
    directions = F.normalize(features, dim=-1)
    alike = directions @ directions.mT
    alike[:, :, 0] = -2
    novelty = 1 - alike.masked_fill(cls_attention[:, None] <= cls_attention[:, :, None], -1).amax(-1)
    importance = novelty * cls_attention.sqrt()
    importance[:, 0] = torch.inf
    staying = importance.topk(count).indices
    groups = torch.take_along_dim(alike, staying[:, None], 2).argmax(-1)
    groups.scatter_(1, staying, torch.arange(count).expand_as(staying))
    weighted = torch.cat([tokens * sizes, sizes], dim=-1)
    sums = torch.zeros_like(weighted[:, :count]).scatter_add_(
        1, groups[..., None].expand_as(weighted), weighted
    )
    return sums[..., :-1] / sums[..., -1:], sums[..., -1:]


def with_merging(backbone: Backbone) -> Backbone:
    """A copy that merges tokens, if this is the model for which `KEPT` is known to keep the accuracy."""
    if not can_merge(backbone):
        return backbone
    blocks = backbone.model.blocks
    return copy.deepcopy(backbone, {id(blocks): MergingBlocks(blocks, KEPT)})


def can_merge(backbone: Backbone) -> bool:
    return backbone.name == "vit_small_patch14_dinov2.lvd142m" and backbone.size >= 224
