"""What the renderer trains on: crops of photos with their codes and the flow's moves."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.data.pixels.batches import to_tensor
from shared.devices import autocast
from shared.nets.codes import one_way
from shared.nets.local_field import LOOKS, with_look, without_look
from shared.nets.token_decoder import crops

_LOOKS_PER_IMAGE = 3
_LEAST_ZOOM = 0.8


class Crops(NamedTuple):
    photos: Tensor
    codes: Tensor
    moves: Tensor
    views: Tensor
    """(B, 2, 3): the zoom, shift and mirror under which the critic sees each crop."""


@dataclass(frozen=True)
class SceneCrops:
    """One side's images, uint8 (n, H, W, 3), with their codes, `flow_moves` and the renderer's gates."""

    images: np.ndarray
    codes: Tensor
    moves: Tensor
    gates: Tensor
    side: int
    """That of a crop, in tokens."""
    mirror: bool

    def __call__(self, size: int, generator: torch.Generator) -> Crops:
        """Crops fall mostly where the gate is open."""
        chosen = torch.multinomial(self._odds.flatten(), size, True, generator=generator)
        rows, *corner = torch.unravel_index(chosen, self._odds.shape)
        corners, cell = torch.stack(corner, dim=1), self.images.shape[1] // self.codes.shape[2]
        looks = torch.randint(self.moves.shape[1], (size,), generator=generator)
        maps = [
            crops(to_tensor(self.images[rows.numpy()]), corners * cell, self.side * cell),
            crops(self.codes[rows], corners, self.side).float(),
            crops(self.moves[rows, looks], corners, self.side).float(),
        ]
        mirrored = self.mirror and torch.rand((), generator=generator) < 0.5
        photos, codes, moves = (each.flip(-1) if mirrored else each for each in maps)
        return Crops(photos, codes, moves, self._views(size, generator))

    @cached_property
    def _odds(self) -> Tensor:
        """An image with a small subject counts for more than its share, or small ones are never learnt."""
        odds = F.avg_pool2d(self.gates, self.side, 1)[:, 0].square() + 1e-4
        return odds / odds.mean((1, 2), keepdim=True) ** 0.75

    def _views(self, size: int, generator: torch.Generator) -> Tensor:
        zoom, across, down, turn = torch.rand(4, size, generator=generator)
        zoom = _LEAST_ZOOM + (1 - _LEAST_ZOOM) * zoom
        across, down = ((1 - zoom) * (2 * shift - 1) for shift in (across, down))
        sign, zero = 1 - 2 * self.mirror * (turn < 0.5), torch.zeros(size)
        return torch.stack([sign * zoom, zero, across, zero, zoom, down], dim=1).view(size, 2, 3)


def viewed(maps: Tensor, views: Tensor, size: int) -> Tensor:
    """`maps` under their `views`, at `size` × `size`. No pattern can then fit the critic's own grid."""
    with torch.autocast(maps.device.type, enabled=False):
        grid = F.affine_grid(views, [len(maps), 1, size, size], align_corners=False)
        return F.grid_sample(maps, grid, align_corners=False)


@torch.no_grad()
def flow_moves(
    field: nn.Module, codes: Tensor, backwards: bool, noise: float, generator: torch.Generator
) -> Tensor:
    """What one Euler step does to each of `codes` under a few looks: float16 (n, looks, C, H, W)."""
    device, velocity, moves = next(field.parameters()).device, one_way(field, backwards), []
    for part in codes.split(8):
        looks = noise * torch.randn(len(part) * _LOOKS_PER_IMAGE, LOOKS, generator=generator)
        starts = with_look(part.float().repeat_interleave(_LOOKS_PER_IMAGE, 0), looks).to(device)
        with autocast(device, "fastest"):
            moved = without_look(velocity(starts, starts.new_zeros(len(starts))))
        moves.append(moved.half().cpu().unflatten(0, (len(part), -1)))
    return torch.cat(moves)
