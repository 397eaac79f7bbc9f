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

    def fit(self, tokens: Sequence[Tensor], codes: Tensor) -> Subject:
        """Learn from each side's `tokens` (n, H, W, width), and from the `codes` of them all."""
        for side, maps in enumerate(tokens):
            self.fit_template(maps, side)
        self.probe = foreground_probe(_points(codes))
        return self

    def fit_template(self, tokens: Tensor, side: int) -> None:
        self.templates[side] = F.adaptive_avg_pool2d(tokens.mean(0).permute(2, 0, 1), _CELLS)
        self.typical[side] = 1
        self.typical[side] = torch.tensor([self.match(each, side) for each in tokens]).median()

    def match(self, tokens: Tensor, side: int) -> float:
        """The mean cosine of square `tokens` (H, H, width) with the template, over a training image's."""
        template = F.interpolate(self.templates[side, None], len(tokens), mode="bilinear", antialias=True)[0]
        return float(
            F.cosine_similarity(tokens.permute(2, 0, 1), template, dim=0).mean() / self.typical[side]
        )

    def like_the_middle(self, tokens: Tensor, side: int) -> Tensor:
        """(H, W): each token's cosine with the middle of the template."""
        return F.cosine_similarity(tokens, self.templates[side, :, 3:6, 2:6].mean((1, 2)), dim=-1)

    def fits(self, tokens: Tensor, side: int, poses: Tensor) -> Tensor:
        """As `match`, with the template at each of `poses` (n, 4): x, y and side in tokens, and the angle.

        What sets the template's cells apart counts twice, since that tells the pose. Parts that overhang
        the edge cost a little.
        """
        cells = F.normalize(self.templates[side], dim=0).flatten(1)
        cosines = (F.normalize(tokens, dim=-1) @ (2 * cells - cells.mean(1, keepdim=True))).permute(2, 0, 1)
        along = (torch.arange(_CELLS) + 0.5) / _CELLS - 0.5
        offsets = torch.view_as_complex(torch.cartesian_prod(along, along).flip(1))[:, None]
        places = poses[:, :2] + torch.view_as_real(offsets * torch.polar(poses[:, 2], poses[:, 3]))
        grid = 2 * places[:, None] / torch.tensor(tokens.shape[1::-1]) - 1
        maps = torch.stack([cosines, torch.ones_like(cosines)], dim=1)
        sums, seen = F.grid_sample(maps, grid, align_corners=False).mean(0)[:, 0]
        return sums / seen.clamp(min=1e-3) ** 0.75 / self.typical[side]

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
