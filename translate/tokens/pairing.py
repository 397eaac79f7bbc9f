"""How the codes of source and target images are drawn and paired, in both directions."""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from shared import seeds
from shared.flow.couplings import transport_order
from shared.flow.plan import likely_partners
from shared.nets.codes import colours, directed, features, joined
from translate.tokens.recipes import TokenRecipe

_PARTNERS = 96
_COLOUR_WEIGHT = 0.7
_COLOUR_CELLS = 5


def recoloured(codes: Tensor, like: Tensor, cells: int = _COLOUR_CELLS) -> Tensor:
    """`codes` with the broad colours of `like`, as `cells` × `cells` patches show them."""
    coarse = F.interpolate(colours(like) - colours(codes), cells, mode="bilinear", antialias=True)
    change = F.interpolate(coarse, codes.shape[2:], mode="bicubic")
    return joined(features(codes), colours(codes) + change)


def pose_and_colour(codes: Tensor) -> Tensor:
    """What partners should share. Tokens that are centred by position and by image leave the pose."""
    small = torch.cat([F.avg_pool2d(part.float(), 2) for part in codes.split(512)])
    small -= small.mean(0)
    pose, colour = features(small) - features(small).mean((2, 3), keepdim=True), colours(small)
    pose, colour = (part.flatten(1) / (part.flatten(1).norm(dim=1).mean() + 1e-9) for part in (pose, colour))
    return torch.cat([pose, _COLOUR_WEIGHT * colour], dim=1)


@dataclass(frozen=True)
class TokenPairing:
    codes: tuple[Tensor, Tensor]
    """Of the source and of the target."""
    recipe: TokenRecipe
    seed: int

    def __call__(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """(noisy start, end). A start takes its end's broad colours, so the flow learns to keep them."""
        back = int(size * self.recipe.backwards + torch.rand((), generator=generator))
        starts, ends = [], []
        for side, count in enumerate((size - back, back)):
            rows = torch.randint(len(self.codes[side]), (count,), generator=generator)
            starts.append(self.codes[side][rows])
            ends.append(self.codes[1 - side][self._partners(side, rows, generator)])
        x0, x1, backwards = (
            torch.cat(starts).float(),
            torch.cat(ends).float(),
            torch.arange(size) >= size - back,
        )
        x0 = recoloured(x0, x1) + self.recipe.noise * torch.randn(x0.shape, generator=generator)
        return directed(x0, backwards), directed(x1, backwards)

    def noisy(self, side: int, size: int, generator: torch.Generator) -> Tensor:
        """Codes of one side with as much noise as the flow meets, for h to learn from."""
        codes = self.codes[side][torch.randint(len(self.codes[side]), (size,), generator=generator)].float()
        levels = self.recipe.noise * torch.rand(size, 1, 1, 1, generator=generator)
        return codes + levels * torch.randn(codes.shape, generator=generator)

    def starts(self, indices: Tensor) -> Tensor:
        """Start i is a fixed view with fixed noise, so it need not be stored."""
        starts = []
        for index in indices.tolist():
            generator = seeds.generator(self.seed, "start", index)
            back = bool(torch.rand((), generator=generator) < self.recipe.backwards)
            code = self.codes[back][torch.randint(len(self.codes[back]), (1,), generator=generator)].float()
            noise = self.recipe.noise * self.recipe.truncation * torch.randn(code.shape, generator=generator)
            starts.append(directed(code + noise, back))
        return torch.cat(starts)

    def _partners(self, side: int, rows: Tensor, generator: torch.Generator) -> Tensor:
        if self.recipe.flow.coupling == "plan":
            partners, weights = (table[rows] for table in self._plans[side])
            return partners.gather(1, torch.multinomial(weights, 1, generator=generator))[:, 0]
        others = torch.randint(len(self.codes[1 - side]), rows.shape, generator=generator)
        if self.recipe.flow.coupling == "independent":
            return others
        return others[transport_order(self._traits[side][rows], self._traits[1 - side][others])]

    @cached_property
    def _traits(self) -> list[Tensor]:
        return [pose_and_colour(codes) for codes in self.codes]

    @cached_property
    def _plans(self) -> list[tuple[Tensor, Tensor]]:
        generator, (source, target) = seeds.generator(self.seed, "plan"), self._traits
        return [likely_partners(a, b, generator, _PARTNERS) for a, b in ((source, target), (target, source))]
