"""How source and target images are drawn and paired."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from shared import seeds
from shared.data.pixels.augment import Augmentation
from shared.data.pixels.batches import image_sampler, thumbnails, to_tensor
from shared.flow import couplings
from shared.flow.plan import likely_partners
from translate.pixels.recipes import PixelRecipe


class PixelPairing:
    """Batches from two sets of training images, each uint8 (N, size, size, 3)."""

    def __init__(self, source: np.ndarray, target: np.ndarray, recipe: PixelRecipe, seed: int) -> None:
        self._source, self._target, self._recipe, self._seed = source, target, recipe, seed
        augment = None if recipe.augment == "none" else recipe.augment
        self._augment = None if augment is None else Augmentation(augment, recipe.size)
        self.source, self.target = image_sampler(source, augment), image_sampler(target, augment)

    def __call__(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """(noisy source image, target image), by the recipe's coupling."""
        options = {
            "independent": couplings.independent(self.source, self.target),
            "minibatch": couplings.minibatch_transport(self.source, self.target),
            "plan": self._planned,
        }
        return couplings.noisy_start(options[self._recipe.flow.coupling], self._recipe.noise)(size, generator)

    def for_critic(self) -> couplings.Coupling:
        """(noisy source image, the same image clean)."""

        def twice(size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
            images = self.source(size, generator)
            return images, images

        return couplings.noisy_start(twice, self._recipe.noise)

    def starts(self, indices: Tensor) -> Tensor:
        """Start i is a fixed view of a source image with fixed noise, so it need not be stored."""
        numbers = indices.tolist()
        rows = self._order[indices % len(self._order)]
        views = self._views(self._source, rows, [seeds.derive(self._seed, "start", i) for i in numbers])
        return views + self._recipe.noise * seeds.noise(self._seed, numbers, views.shape[1:])

    def _planned(self, size: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        partners, weights = self._plan
        rows = torch.randint(len(partners), (size,), generator=generator)
        chosen = partners[rows].gather(1, torch.multinomial(weights[rows], 1, generator=generator))[:, 0]
        views = torch.randint(2**62, (size,), generator=generator).tolist()  # a pair is mirrored together
        return self._views(self._source, rows, views), self._views(self._target, chosen, views)

    @cached_property
    def _plan(self) -> tuple[Tensor, Tensor]:
        small = [thumbnails(images, 8).flatten(1) for images in (self._source, self._target)]
        return likely_partners(small[0], small[1], seeds.generator(self._seed, "plan"))

    @cached_property
    def _order(self) -> Tensor:
        return torch.randperm(len(self._source), generator=seeds.generator(self._seed, "order"))

    def _views(self, images: np.ndarray, rows: Tensor, view_seeds: list[int]) -> Tensor:
        chosen = images[rows.numpy()]
        return to_tensor(chosen if self._augment is None else self._augment(chosen, view_seeds))
