"""What the subjects of two aligned image sets look like, in patch tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.nets.codes import COLOURS, features

_CELLS = 8


@dataclass(frozen=True)
class SubjectConfig:
    width: int
    """The number of channels in the backbone's tokens."""
    channels: int
    """The number of latent channels."""


class Subject(nn.Module):
    """For each side a template, which is its mean token map, and one linear probe for the foreground."""

    templates: Tensor
    typical: Tensor
    probe: Tensor

    def __init__(self, config: SubjectConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("templates", torch.zeros(2, config.width, _CELLS, _CELLS))
        self.register_buffer("typical", torch.ones(2))
        self.register_buffer("probe", torch.zeros(config.channels - COLOURS + 1))

    def fit(self, tokens: Sequence[Tensor], codes: Tensor) -> "Subject":
        """Learn from each side's `tokens` (n, H, W, width), and from the `codes` of them all."""
        for side, maps in enumerate(tokens):
            self.templates[side] = F.adaptive_avg_pool2d(maps.mean(0).permute(2, 0, 1), _CELLS)
            self.typical[side] = torch.cat([self.match(m, side, len(m)) for m in maps]).median()
        self.probe = foreground_probe(_points(codes))
        return self

    def match(self, tokens: Tensor, side: int, cells: int, overhang: int = 0) -> Tensor:
        """The mean cosine of `tokens` (H, W, width) with the template, `cells` wide, at each place.

        It is given as a share of a typical training image's. Parts that overhang the edge cost a little.
        """
        template = F.interpolate(self.templates[side, None], cells, mode="bilinear", antialias=True)
        maps = F.normalize(tokens, dim=-1).permute(2, 0, 1)[None]
        sums = F.conv2d(maps, F.normalize(template, dim=1), padding=overhang)
        seen = F.conv2d(torch.ones_like(maps[:, :1]), torch.ones_like(template[:, :1]), padding=overhang)
        return (sums / seen * (seen / cells**2) ** 0.25)[0, 0] / self.typical[side]

    def layout(self, tokens: Tensor, side: int) -> float:
        """The correlation of how `tokens` (H, W, width) and the template vary from place to place.

        A patch of fur resembles the template everywhere, but has none of its layout.
        """
        maps = F.adaptive_avg_pool2d(tokens.permute(2, 0, 1), _CELLS), self.templates[side]
        a, b = ((m - m.mean((1, 2), keepdim=True)).flatten() for m in maps)
        return float(F.cosine_similarity(a, b, dim=0))

    def foreground(self, codes: Tensor) -> Tensor:
        """(B, 1, H, W): about 1 on the subject and -1 on the background."""
        return (_points(codes) @ self.probe)[:, None]


def foreground_probe(points: Tensor) -> Tensor:
    """Weights that take `points` (N, H, H, n), of centred subjects, to 1 on those and -1 on the background.

    It needs no labels. It starts from the middle against the middle of three edges, which ears leave free,
    and then trains on its own answers, leaning to the foreground.
    """
    side = points.shape[1]
    inner, narrow = slice(side // 4, side - side // 4), slice(side * 3 // 8, side - side * 3 // 8)
    edges = torch.cat([points[:, 0, narrow], points[:, narrow, 0], points[:, narrow, -1]])
    probe, everything = (
        _separator(points[:, inner, inner].flatten(0, 2), edges.flatten(0, 1)),
        points.flatten(0, 2),
    )
    for _ in range(4):
        behind = (scores := everything @ probe) <= scores.quantile(0.02).clamp(min=-0.4)
        probe = _separator(everything[~behind], everything[behind])
    return probe


def _separator(ones: Tensor, minus_ones: Tensor) -> Tensor:
    """Ridge regression, with both classes weighted alike."""
    moments = sum(rows.T @ rows / len(rows) for rows in (ones, minus_ones)) + 0.01 * torch.eye(ones.shape[1])
    return torch.linalg.solve(moments, ones.mean(0) - minus_ones.mean(0))


def _points(codes: Tensor) -> Tensor:
    """(B, H, W, features + 1): each token without its colour, and a 1."""
    return F.pad(features(codes).permute(0, 2, 3, 1), (0, 1), value=1.0)
