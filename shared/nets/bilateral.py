"""Averages over the places of a picture that look alike, which smooth a map and keep its outlines."""

import torch
import torch.nn.functional as F
from torch import Tensor


def bilateral_mean(
    values: Tensor, traits: Tensor, radius: float, stride: int = 1, wanted: Tensor | None = None
) -> Tensor:
    """At each place, the mean of `values` (B, C, H, W) under a Gaussian kernel on `traits` and on distance.

    Its deviations are 1 and `radius` places. Only every `stride`th row and column counts towards a mean.
    The kernel is attention with one more channel, and attention never holds all pairs of places at once.
    Given a mask `wanted` (H, W), other places are not computed, and keep their values.
    """
    places = torch.stack(torch.meshgrid(*map(torch.arange, traits.shape[2:]), indexing="ij")).to(traits)
    traits = torch.cat([traits, places.expand(len(traits), -1, -1, -1) / radius], dim=1)
    queries = F.pad(traits, (0, 0, 0, 0, 0, 1), value=1.0)
    keys = torch.cat([traits, -traits.square().sum(1, keepdim=True) / 2], dim=1)
    maps = queries, keys[..., ::stride, ::stride], values[..., ::stride, ::stride].float()
    width = max(each.shape[1] for each in maps)  # the fused kernels take one width
    query, key, value = (
        F.pad(each.flatten(2).mT, (0, width - each.shape[1]))[:, None].contiguous() for each in maps
    )
    chosen, means = slice(None) if wanted is None else wanted.flatten(), values.flatten(2).float().clone()
    with torch.autocast(values.device.type, enabled=False):
        found = F.scaled_dot_product_attention(query[:, :, chosen], key, value, scale=1.0)
    means[..., chosen] = found[:, 0, :, : values.shape[1]].mT
    return means.view(values.shape)
