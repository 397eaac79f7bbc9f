"""What ties a result to its photo and to the flow: the appearance that is asked for, and the losses on it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.appearance import BANDS, appearance, log_contrast, measured_appearance
from shared.nets.codes import COLOUR_SCALE, colours
from shared.nets.renderer import pattern
from translate.scenes.crops import SceneCrops

_MOST_REACH = 2.0


class Anchors(nn.Module):
    reaches: Tensor
    """For each direction, how many moves it takes to arrive: in light, and in hue."""

    def __init__(self, sides: Sequence[SceneCrops]) -> None:
        super().__init__()
        self.register_buffer("reaches", torch.stack([_reach(*sides), _reach(*sides[::-1])]), persistent=False)

    def asked(self, codes: Tensor, moves: Tensor, backwards: Tensor) -> Tensor:
        """The appearance that `moves` lead to."""
        reaches = self.reaches[backwards.long()][..., None, None, None]
        asked = appearance(codes) + (reaches * _light_and_hue(moves)).sum(1)
        colours(asked).clamp_(-COLOUR_SCALE, COLOUR_SCALE)
        return asked

    def forward(
        self, photos: Tensor, results: Tensor, codes: Tensor, moves: Tensor, backwards: Tensor, matte: Tensor
    ) -> dict[str, Tensor]:
        asked = self.asked(codes, moves, backwards)
        measured = measured_appearance(results, photos.shape[2] // codes.shape[2])
        kept = (
            (log_contrast(asked) - log_contrast(appearance(codes))).mean(1, keepdim=True).exp().clamp(max=1)
        )
        return {
            "anchor": F.smooth_l1_loss(colours(measured), colours(asked), beta=0.5),
            "hue": colours(measured - asked).var(1, correction=0).mean(),
            "contrast": F.smooth_l1_loss(log_contrast(measured), log_contrast(asked), beta=0.3),
            "structure": _structure_lost(photos, results, kept),
            "leftover": _pattern_left(photos, results, 1 - kept, matte),
        }


def _reach(ours: SceneCrops, theirs: SceneCrops) -> Tensor:
    """How many moves take what changes in `ours` to what changes in `theirs`, in light and hue.

    Moves of a horse are averaged with the grass's and go half way, but dusk needs no more than one.
    """

    def mean(maps: Tensor, side: SceneCrops) -> Tensor:
        weights = side.gates.square() + 1e-6
        return (weights[:, None] * _light_and_hue(appearance(maps).float())).sum((0, 3, 4)) / weights.sum()

    way, move = mean(theirs.codes, theirs) - mean(ours.codes, ours), mean(ours.moves.mean(1), ours)
    return ((way * move).sum(1) / (move.square().sum(1) + 1e-9)).clamp(1, _MOST_REACH)


def _light_and_hue(codes: Tensor) -> Tensor:
    """Two parts that add up to the appearance, (B, 2, APPEARANCE, H, W). Light is brightness and contrast."""
    hue = F.pad(colours(codes) - colours(codes).mean(1, keepdim=True), (0, 0, 0, 0, BANDS, 0))
    return torch.stack([appearance(codes) - hue, hue], dim=1)


def _pattern_left(before: Tensor, after: Tensor, weights: Tensor, matte: Tensor) -> Tensor:
    """How much of the photo's bold pattern is still there, where `weights` ask for it to go."""
    weights, matte = (F.interpolate(maps, before.shape[2:], mode="bilinear") for maps in (weights, matte))
    old, new = (pattern(images.mean(1, keepdim=True), matte) for images in (before, after))
    return (weights * matte * F.relu(old * new).square()).mean()


def _structure_lost(before: Tensor, after: Tensor, weights: Tensor) -> Tensor:
    """One less SSIM's term for contrast and structure, in windows of 8 px. Brightness is free."""
    a, b = (images.mean(1, keepdim=True) for images in (before, after))
    mean_a, mean_b, squares, product = F.avg_pool2d(torch.cat([a, b, a * a + b * b, a * b], 1), 8, 4).unbind(
        1
    )
    steady = 0.06**2
    alike = (2 * (product - mean_a * mean_b) + steady) / (squares - mean_a**2 - mean_b**2 + steady)
    return (F.interpolate(weights, alike.shape[1:], mode="bilinear")[:, 0] * (1 - alike)).mean()
