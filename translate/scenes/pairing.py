"""The pairs that the flow learns from, in both directions."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from shared import seeds
from shared.nets.codes import directed
from shared.nets.local_field import LOOKS, with_look
from translate.scenes.correspondence import Moves, find_moves


@dataclass(frozen=True)
class ScenePairing:
    codes: tuple[Tensor, Tensor]
    """Of the source and of the target."""
    partners: int
    lean: float
    seed: int

    def __call__(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """An image's codes, and the same moved to one partner's look.

        The start's noise is that look, so paths from one image do not cross and one step follows them.
        """
        starts, ends = [], []
        for side, count in enumerate((size - size // 2, size // 2)):
            found = self._moves[side]
            rows, partners = (torch.randint(n, (count,), generator=generator) for n in found.looks.shape[:2])
            codes, looks = self.codes[side][rows].float(), found.looks[rows, partners]
            looks[:, 0] -= self.lean
            starts.append(_points(codes, looks, bool(side)))
            ends.append(_points(codes + found.moves[rows, partners], looks, bool(side)))
        return torch.cat(starts), torch.cat(ends)

    def starts(self, indices: Tensor) -> Tensor:
        codes = self.codes[0][indices % len(self.codes[0])].float()
        return _points(codes, seeds.noise(self.seed, indices.tolist(), [LOOKS]), False)

    def independent(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The paper's pairs: any image with any image of the other set, place by place."""
        source, target = (self._any(side, size, generator) for side in (0, 1))
        looks, backwards = torch.zeros(size, LOOKS), torch.arange(size) % 2 == 1
        turned = backwards.view(-1, 1, 1, 1)
        x0, x1 = target.where(turned, source), source.where(turned, target)
        return _points(x0, looks, backwards), _points(x1, looks, backwards)

    def noisy_tokens(self, side: int, size: int, generator: torch.Generator) -> Tensor:
        """Single tokens of one side with noise, (size, C, 1, 1), for h to learn from."""
        codes = self.codes[side].flatten(2).mT
        rows, places = (torch.randint(n, (size,), generator=generator) for n in codes.shape[:2])
        tokens = codes[rows, places].float()
        return (tokens + torch.randn(tokens.shape, generator=generator))[..., None, None]

    def _any(self, side: int, size: int, generator: torch.Generator) -> Tensor:
        return self.codes[side][torch.randint(len(self.codes[side]), (size,), generator=generator)].float()

    @cached_property
    def _moves(self) -> list[Moves]:
        generator = seeds.generator(self.seed, "partners")
        return find_moves(*self.codes, self.partners, generator)


def _points(codes: Tensor, looks: Tensor, backwards: Tensor | bool) -> Tensor:
    return directed(with_look(codes, looks), backwards)
