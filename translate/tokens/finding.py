"""Finding subjects in a photo, by fitting their domain's mean token map to the photo's tokens.

A scan of the whole photo proposes poses. Each is cut out, turned upright and fitted again until it rests.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from shared.data.pixels.batches import to_tensor
from shared.devices import autocast
from shared.nets.subject import Subject
from shared.nets.token_encoder import TokenEncoder
from translate.core.photos import Box, cut
from translate.tokens.poses import Pose

# Matches and fits are shares of a typical training image's match.
_CERTAIN = 0.75
_PRESENT = 0.6
_WORTH_A_LOOK = 0.5
_LAYOUT = 0.38
"""A correlation. Faces have 0.5 and more, and a patch of their fur 0.3."""
_MARGIN = 1.2
"""The best fit is framed like the training images, which cut off the ears. A view is this much wider."""
_SCANS = ((16, False), (16, True), (32, False))
"""Tokens along the photo's shorter side, and whether it is turned upside down, where tokens tell little."""
_MOST_TOKENS, _LEAST_PIXELS = 3200, 8
"""The limits of a fine scan: its tokens, and the photo's pixels along one."""
_MOST_SUBJECTS, _MOST_FITS = 12, 4
_ANGLES = torch.arange(12) * math.tau / 12
_UPRIGHT = 0.02
"""What an upright pose has over a sideways one that fits as well."""


@dataclass(frozen=True)
class View:
    """A square of a photo as the model sees it."""

    pose: Pose
    pixels: np.ndarray
    tokens: Tensor
    margin: float = 1.0
    """How much wider it is than a training image."""

    @property
    def tight(self) -> Pose:
        """The subject, framed like the training images."""
        return self.pose._replace(side=self.pose.side / self.margin)


@dataclass(frozen=True)
class Finder:
    encoder: TokenEncoder
    subject: Subject
    size: int
    side: int
    """Whether it looks for the source's subjects (0) or the target's (1)."""
    takes_whole: bool = True
    """Whether a square photo that looks like a training image is taken as it is, with no search."""

    def view(self, photo: Image.Image, pose: Pose) -> View:
        pixels = pose.cut(photo, self.size)
        return View(pose, pixels, self._tokens(pixels))

    def find(self, photo: Image.Image, every: bool = False) -> list[View]:
        """The best subject or `every` one, the best first."""
        found: list[tuple[float, View]] = []
        for match, view in self._candidates(photo, _MOST_SUBJECTS if every else 1, found):
            found.append((match, view))
            if match >= _CERTAIN and not every:
                break
        views: list[View] = []
        for _, view in sorted(found, key=lambda entry: -entry[0]):
            views += [view] * all(not kept.pose.overlaps(view.pose) for kept in views)
        return views if every else views[:1]

    def first(self, photo: Image.Image) -> Pose | None:
        """The first subject that the search meets, in the template's own framing."""
        return next((view.tight for _, view in self._candidates(photo, 1, [])), None)

    def guess(self, photo: Image.Image) -> Pose:
        """Where the template fits best, however poorly, in its own framing."""
        return self._refined(photo, next(self._scan(photo, *_SCANS[0], 1, -math.inf)), -math.inf).tight

    def _candidates(
        self, photo: Image.Image, most: int, found: list[tuple[float, View]]
    ) -> Iterator[tuple[float, View]]:
        """Subjects and their matches, the cheap ones first. What is `found` for certain is passed over."""
        if self.takes_whole and max(photo.size) < 1.1 * min(photo.size):
            view = self.view(photo, Pose.of(Box.centred(photo)))
            whole = torch.tensor([float(len(view.tokens))])
            is_upright = self._fit(view.tokens, whole.expand(1, 2) / 2, whole, _ANGLES)[1].argmax() == 0
            if is_upright and (match := self._match(view.tokens)) >= _CERTAIN:
                yield match, view
        for grid, inverted in _SCANS:
            if grid == _SCANS[0][0] or min(photo.size) >= _LEAST_PIXELS * grid:
                for pose in self._scan(photo, grid, inverted, most):
                    if not any(match >= _CERTAIN and view.pose.overlaps(pose) for match, view in found):
                        view = self._refined(photo, pose)
                        rim = len(view.tokens) // 16  # the margin
                        if match := self._match(view.tokens[rim : -rim or None, rim : -rim or None]):
                            yield match, view

    def _match(self, tokens: Tensor) -> float:
        """Zero unless `tokens` match, have the layout, and are not clearly of the other domain."""
        subject, side = self.subject, self.side
        match, other = subject.match(tokens, side), subject.match(tokens, 1 - side)
        rivalled = other * subject.typical[1 - side] * 0.92 > match * subject.typical[side]
        return match if match >= _PRESENT and not rivalled and subject.layout(tokens, side) > _LAYOUT else 0.0

    def _scan(
        self, photo: Image.Image, grid: int, inverted: bool, most: int, least: float = _WORTH_A_LOOK
    ) -> Iterator[Pose]:
        """The best poses that lie apart, with `grid` tokens along the photo's shorter side."""
        cell = max(min(photo.size) / grid, (photo.width * photo.height / _MOST_TOKENS) ** 0.5)
        columns, rows = (max(1, round(length / cell)) for length in photo.size)
        patch = self.encoder.config.patch
        pixels = cut(photo, Box(0, 0, *photo.size), columns * patch, rows * patch)
        tokens = self._tokens(np.rot90(pixels, 2 * inverted), (rows, columns))
        middles = F.avg_pool2d(self.subject.like_the_middle(tokens, self.side)[None], 3, 1, 1)[0].flatten()
        places = middles.topk(min(len(middles), 64 * min(most, 6))).indices
        centres, sides = (
            torch.stack([places % columns, places // columns], 1) + 0.5,
            3.2 * 1.25 ** torch.arange(9),
        )
        poses, fits = self._fit(tokens, centres, sides, _ANGLES)
        for _ in range(most):
            if fits.max() < least:
                return
            x, y, side, angle = (best := poses[fits.argmax()]).tolist()
            fits[(poses[:, :2] - best[:2]).norm(dim=1) < 0.5 * poses[:, 2].clamp(min=side)] = 0
            x, y = (columns - x, rows - y) if inverted else (x, y)
            angle = math.remainder(angle + math.pi * inverted, math.tau)
            yield Pose(x * photo.width / columns, y * photo.height / rows, _MARGIN * side * cell, angle)

    def _refined(self, photo: Image.Image, pose: Pose, least: float = _PRESENT) -> View:
        for _ in range(_MOST_FITS):
            view = self.view(photo, pose)
            inner, fit = self._best_within(view)
            rests = (
                math.hypot(inner.x, inner.y) < 0.07
                and abs(math.log(inner.side)) < 0.13
                and abs(inner.angle) < 0.15
            )
            if rests or fit < least:
                break
            pose = pose.within(inner)
        return replace(view, margin=_MARGIN)

    def _best_within(self, view: View) -> tuple[Pose, float]:
        """The view that would frame the subject best, in sides of `view` from its centre, and its fit."""
        grid = len(view.tokens)
        best = torch.tensor([grid / 2, grid / 2, grid / _MARGIN, 0])
        coarse = torch.arange(-3, 4) / 16, 1.2 ** torch.arange(-2, 3), _ANGLES
        fine = torch.arange(-1, 2) / 32, 1.08 ** torch.arange(-1, 2), torch.arange(-3, 4) * math.radians(6)
        for shifts, scales, angles in (coarse, fine):
            centres = best[:2] + grid * torch.cartesian_prod(shifts, shifts)
            poses, fits = self._fit(view.tokens, centres, best[2] * scales, best[3] + angles, view.pose.angle)
            best = poses[fits.argmax()]
        x, y, side, angle = best.tolist()
        inner = Pose(x / grid - 0.5, y / grid - 0.5, _MARGIN * side / grid, math.remainder(angle, math.tau))
        return inner, float(fits.max())

    def _fit(
        self, tokens: Tensor, centres: Tensor, sides: Tensor, angles: Tensor, turned: float = 0.0
    ) -> tuple[Tensor, Tensor]:
        """Every pose (n, 4) of these parts, in tokens that are `turned` against the photo, and its fit."""
        rows, side, angle = torch.cartesian_prod(torch.arange(len(centres)).float(), sides, angles).T
        poses = torch.column_stack([centres[rows.long()], side, angle])
        return poses, self.subject.fits(tokens, self.side, poses) + _UPRIGHT * (angle + turned).cos()

    def _tokens(self, pixels: np.ndarray, grid: tuple[int, int] | None = None) -> Tensor:
        device = self.encoder.mean.device
        with autocast(device, "fastest"):
            return self.encoder.tokens(to_tensor(pixels[None]).to(device), grid)[0].cpu()
