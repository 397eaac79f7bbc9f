"""Drawing on tokens: the subject is found and drawn anew, and the background stays as it was."""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from shared import seeds
from shared.data.images import printable
from shared.data.pixels.batches import to_tensor
from shared.devices import autocast
from shared.flow.field import per_sample
from shared.nets.subject import Subject
from shared.nets.token_decoder import TokenDecoder
from shared.runs.networks import load_network
from shared.stages.model import last_decoder
from translate.core.drawing import Drawing, NoSubject, Request, Translation
from translate.core.photos import LocalAffine, cut
from translate.tokens.finding import Finder, View
from translate.tokens.pairing import recoloured
from translate.tokens.poses import Pose

_NOISES = 32


class TokenDrawing(Drawing):
    two_way = True

    @property
    def stages(self) -> list[str]:
        return ["encoder", last_decoder(self.run), "subject"]

    @cached_property
    def subject(self) -> Subject:
        return load_network(self.run.weights("subject"), torch.device("cpu"))

    def __call__(self, request: Request) -> Translation:
        codec: Any = self.model.codec
        photo, box = request.photo, request.box
        finder = Finder(codec.encoder, self.subject, self.record.size, int(bool(request.model.backwards)))
        views = [finder.view(photo, Pose.of(box))] if box else finder.find(photo, request.every)
        if not views:
            name = printable((self.record.target if request.reverse else self.record.source).name)
            raise NoSubject(f"Found no subject like those of '{name}'; if there is one, give its `box`.")
        result = self._redrawn(request, views[-1])
        for view in views[-2::-1]:  # the best one last, so that it lies on top
            earlier, result = (
                result,
                self._redrawn(replace(request, photo=Image.fromarray(result.image)), view),
            )
            result = replace(result, evaluations=earlier.evaluations + result.evaluations)
        return result

    def _redrawn(self, request: Request, view: View) -> Translation:
        codec: Any = self.model.codec
        pose, pixels, device = view.pose, view.pixels, self.model.device
        code = codec.encoder(to_tensor(pixels[None]).to(device), view.tokens[None].to(device)).cpu()
        path, evaluations = request.follow(code, request.model.deviation * start_noise(code, request.seed))
        decoder: Any = self.live.get("polish", codec.decoder)
        change = subject_change(decoder, self.subject, torch.cat([code, path]), request.times)
        if pose.angle and not request.crop:
            change = pose.placed(change)
            pixels = cut(request.photo, pose.box, *change.gain.shape[2:])
        return request.composite(change, pose.box, pixels, evaluations)


def start_noise(code: Tensor, seed: int) -> Tensor:
    """Standard normal noise like `code` (1, C, H, W): the seed's, mixed in shares that the picture sets.

    So one seed does not give every cat the same breed, and a picture saved again keeps its result.
    """
    basis = _noises(seed, code.numel())
    shares = basis[0] @ (code - code.flip(-1) + 1e-3).flatten()
    return (F.normalize(shares, dim=0) @ basis[1]).view_as(code)


@lru_cache(maxsize=1)
def _noises(seed: int, size: int) -> Tensor:
    return torch.randn(2, _NOISES, size, generator=seeds.generator(seed, "noise"))


def composite(results: Tensor, inputs: Tensor, subject: Subject) -> Tensor:
    """`results` in the broad colours of `inputs`, and on their background.

    Where the old subject was and the new one is not, the background around it is carried inwards.
    """
    before, after = (((-2 * subject.foreground(codes)) - 0.25).clamp(0, 1) for codes in (inputs, results))
    places = torch.cartesian_prod(*map(torch.arange, inputs.shape[2:])).float()
    weights = (-2 * torch.cdist(places, places)).exp() * before.flatten(1)[:, None] ** 2
    total = weights.sum(-1)[:, None] + 1e-12
    behind = (inputs.flatten(2) @ weights.mT / total).view_as(inputs)
    known = (total / (total + 1e-4)).view_as(before)
    return recoloured(results, inputs).lerp(behind.lerp(inputs, before), known * after)


@torch.no_grad()
def subject_change(decoder: TokenDecoder, subject: Subject, path: Tensor, times: Tensor) -> LocalAffine:
    """The change at each of `times`, of `path` (T + 1, C, H, W), which begins with the picture's own code.

    What the decoder cannot draw of the picture fades out on the way, so time 0 changes nothing.
    """
    first, device = path[:1], next(decoder.parameters()).device
    shares = per_sample(times, path)
    points = path[1:].lerp(composite(path[1:], first, subject), shares)

    def draw(codes: Tensor) -> Tensor:
        with autocast(device, "fastest"):
            images = torch.cat([decoder(part.to(device)).float().cpu() for part in codes.split(4)])
        return _without_grain(images.clamp(-1, 1))

    drawn = draw(points)
    if times.min() < 1:
        drawn = (drawn - (1 - shares) * draw(first)) * (shares > 0)
    mask = _mask(torch.maximum(subject.foreground(first), subject.foreground(points)), drawn.shape[-1])
    return LocalAffine(1 - shares * mask, mask * drawn)


def _without_grain(images: Tensor) -> Tensor:
    """Sub-pixel convolutions leave a grain of single pixels, which training's reduced crops hide."""
    kernel = torch.tensor([1.0, 3.5, 1.0]) / 5.5
    return F.conv2d(
        F.pad(images, (1, 1, 1, 1), mode="replicate"), kernel.outer(kernel).expand(3, 1, 3, 3), groups=3
    )


def _mask(foreground: Tensor, size: int) -> Tensor:
    """Soft and generous, since the tip of an ear that is left behind shows more than redrawn grass."""
    fine = F.interpolate(foreground, scale_factor=4, mode="bilinear")
    soft = F.avg_pool2d(((fine + 0.5) * 2).clamp(0, 1), 3, 1, 1, count_include_pad=False)
    return F.interpolate(soft, size, mode="bilinear")
