"""Drawing a scene: the flow moves the codes of a reduced copy, and the renderer changes the photo."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from shared import seeds
from shared.data.pixels.batches import to_pixels, to_tensor
from shared.devices import autocast
from shared.errors import UserError
from shared.nets.appearance import content, scene_codes
from shared.nets.codes import thumbnail
from shared.nets.local_field import LOOKS, with_look, without_look
from shared.nets.renderer import Renderer, gabor_noise
from shared.runs.networks import load_network
from translate.core.drawing import Drawing, Request, Translation
from translate.core.photos import Box, cut
from translate.scenes.enlarging import enlarged

_MOST_AREA = 3
"""The reduced copy of a panorama has at most this many training images' pixels."""


class SceneDrawing(Drawing):
    two_way = True

    @property
    def stages(self) -> list[str]:
        self._require_renderer()
        return ["encoder", "renderer"]

    @cached_property
    def renderer(self) -> Renderer:
        if (live := self.live.get("renderer", self.live.get("sketch"))) is not None:
            assert isinstance(live, Renderer)
            return live
        self._require_renderer()
        return load_network(self.run.weights("renderer"), self.model.device)

    @torch.no_grad()
    def __call__(self, request: Request) -> Translation:
        photo = request.photo
        box = (request.box or Box(0, 0, *photo.size)).within(photo)
        if request.crop:
            box = (request.box.square() if request.box else Box.centred(photo)).rounded()
        cell = self.record.size // self.record.shape[1]
        rows, columns = working_grid(box, self.record.shape[1])
        pixels = cut(photo, box, columns * cell, rows * cell)
        before = to_tensor(pixels[None])
        codes = self._encode(before, (rows, columns))
        start = with_look(codes, request.model.deviation * look_noise(codes, request.seed))
        path, evaluations = request.follow(start, torch.zeros_like(start))
        after = (before + self._changes(before, codes, without_look(path) - codes, request)).clamp(-1, 1)
        frames = np.concatenate([pixels[None], to_pixels(after)])
        if request.crop or pixels.shape[1::-1] == photo.size == (box.width, box.height):
            return Translation(frames[-1], frames, box, evaluations)
        return Translation(enlarged(before, after[-1:], box).blend(photo, box), frames, box, evaluations)

    def _encode(self, images: Tensor, grid: tuple[int, int]) -> Tensor:
        codec: Any = self.model.codec
        there = images.to(self.model.device)
        with autocast(self.model.device, "fastest"):
            codes = codec.encoder(there, codec.encoder.tokens(there, grid))
        return scene_codes(codes.cpu(), images)

    def _changes(self, photo: Tensor, codes: Tensor, moves: Tensor, request: Request) -> Tensor:
        """What to add to the photo at each time. The path is straight, so one drawing serves them all."""
        if list(self.live) == ["flow"] and "renderer" not in self.run.finished():  # the gallery's first row
            return F.interpolate(thumbnail(moves), photo.shape[2:], mode="bilinear")
        if not (strength := float(request.times[-1])):
            return torch.zeros(len(moves), *photo.shape[1:])
        noise = _grain(request.seed, *photo.shape[2:])
        inputs = photo, codes, moves[-1:] / strength, torch.tensor([bool(request.model.backwards)]), noise
        with autocast(self.model.device, "fastest"):
            change = self.renderer(*(tensor.to(self.model.device) for tensor in inputs)).cpu()
        return request.times.view(-1, 1, 1, 1) * ((photo + change).clamp(-1, 1) - photo)

    def _require_renderer(self) -> None:
        if "renderer" not in self.run.finished():
            raise UserError(f"{self.run.folder} has no finished renderer; run its training command again.")


@lru_cache(maxsize=4)
def _grain(seed: int, height: int, width: int) -> Tensor:
    return gabor_noise(1, height, width, seeds.generator(seed, "grain"))


def working_grid(box: Box, grid: int) -> tuple[int, int]:
    """The rows and columns of tokens for `box`, whose shorter side gets `grid` as in training."""
    step = max(min(box.width, box.height), (box.width * box.height / _MOST_AREA) ** 0.5) / grid
    rows, columns = (
        min(max(round(side / step), 1), _MOST_AREA * grid**2) for side in (box.height, box.width)
    )
    return rows, columns


def look_noise(codes: Tensor, seed: int) -> Tensor:
    """Standard normal noise (1, LOOKS) that depends on the seed and, smoothly, on the picture.

    So one seed does not give a whole folder the same look, and a picture saved again keeps its result.
    """
    tokens = content(codes)
    left_less_right = (tokens.mean(2) * torch.linspace(1, -1, tokens.shape[3])).mean(2) + 1e-4
    basis = torch.randn(tokens.shape[1], LOOKS, generator=seeds.generator(seed, "look"))
    return F.normalize(left_less_right, dim=1) @ basis
