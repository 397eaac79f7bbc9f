"""Finding a subject in a photo, by sliding its domain's mean token map over the photo's tokens."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor

from shared.data.pixels.batches import to_tensor
from shared.devices import autocast
from shared.nets.subject import Subject
from shared.nets.token_encoder import TokenEncoder
from translate.core.photos import Box, cut

# Matches are shares of a typical training image's.
_FRAMED = 0.82
_PRESENT = 0.68
_LAYOUT = 0.38
"""A correlation. Faces have 0.5 and more, and a patch of their fur 0.3."""
_MARGIN = 1.2
"""The best match is this much tighter than the training images' framing, and cuts off the ears."""
_GRIDS = (10, 20, 40)
"""Tokens along the photo's shorter side. Each finds subjects of half the size, down to 0.15 of that side."""
_MOST_TOKENS = 3200
_LEAST_PIXELS = 4
"""Those of the photo along one token."""


@dataclass(frozen=True)
class View:
    """A square of a photo as the model sees it."""

    box: Box
    pixels: np.ndarray
    tokens: Tensor


@dataclass(frozen=True)
class Finder:
    encoder: TokenEncoder
    subject: Subject
    size: int

    def view(self, photo: Image.Image, box: Box) -> View:
        pixels = cut(photo, box, self.size, self.size)
        return View(box, pixels, self._tokens(pixels))

    def find(self, photo: Image.Image, side: int) -> View | None:
        """The best match for the source (0) or the target (1), if it is good enough."""
        is_square = max(photo.size) < 1.1 * min(photo.size)
        framed = self.view(photo, Box.centred(photo).rounded()) if is_square else None
        views = [framed] if framed and self._shows(framed, side) else []
        for grid in _GRIDS:
            if any(self._match(view, side) >= _FRAMED for view in views):
                break
            if grid == _GRIDS[0] or min(photo.size) >= _LEAST_PIXELS * grid:
                box, match = self._slide(photo, Box(0, 0, *photo.size), grid, range(6, 14), side)
                if match > 0.7 * _PRESENT:
                    box, _ = self._slide(photo, box.square(1.5), 18, range(9, 17), side)
                    views += [view] if self._shows(view := self.view(photo, box.rounded()), side) else []
        best = max(views, key=lambda view: self._match(view, side), default=None)
        return (
            best if best is None or best is framed else self.view(photo, best.box.square(_MARGIN).rounded())
        )

    def _match(self, view: View, side: int) -> float:
        return float(self.subject.match(view.tokens, side, len(view.tokens)))

    def _shows(self, view: View, side: int) -> bool:
        """Whether it matches, has the layout, and is not clearly of the other domain."""
        match, other = self._match(view, side), self._match(view, 1 - side)
        rivalled = other * self.subject.typical[1 - side] * 0.92 > match * self.subject.typical[side]
        return match >= _PRESENT and not rivalled and self.subject.layout(view.tokens, side) > _LAYOUT

    def _slide(self, photo: Image.Image, area: Box, grid: int, sizes: range, side: int) -> tuple[Box, float]:
        """The best square in `area`, which gets `grid` tokens along its shorter side."""
        cell = max(min(area.width, area.height) / grid, (area.width * area.height / _MOST_TOKENS) ** 0.5)
        rows, columns = (max(1, round(length / cell)) for length in (area.height, area.width))
        patch, found = self.encoder.config.patch, []
        tokens = self._tokens(cut(photo, area, columns * patch, rows * patch), (rows, columns))
        for cells in sizes:
            overhang = max(cells // 4, -((min(rows, columns) - cells) // 2))
            matches = self.subject.match(tokens, side, cells, overhang)
            row, column = divmod(int(matches.argmax()), matches.shape[1])
            x = area.left + (column - overhang + cells / 2) * area.width / columns
            y = area.top + (row - overhang + cells / 2) * area.height / rows
            found.append((Box.around(x, y, cells * cell), float(matches.max())))
        return max(found, key=lambda candidate: candidate[1])

    def _tokens(self, pixels: np.ndarray, grid: tuple[int, int] | None = None) -> Tensor:
        device = self.encoder.mean.device
        with autocast(device, "fastest"):
            return self.encoder.tokens(to_tensor(pixels[None]).to(device), grid)[0].cpu()
