"""A trained translator."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from shared import seeds
from shared.choices import Solver
from shared.data.cache import cache_key
from shared.data.images import printable, to_rgb
from shared.data.pixels.batches import to_tensor
from shared.data.pixels.squares import square
from shared.devices import choose_device
from shared.errors import UserError
from shared.flow.field import per_sample
from shared.flow.solvers import Solution
from shared.nets.codes import directed
from shared.runs.folder import Run
from shared.runs.networks import load_network
from shared.runs.tensors import stored_checksum
from shared.stages.codecs import TokenCodec
from shared.stages.model import FlowModel, last_decoder, open_model
from translate.names import stage_name
from translate.photos import Box, Change, cut, inside
from translate.pixels.scenes import scene_change, working_size
from translate.runs import find_run, space_of, usable_stages
from translate.tokens.drawing import start_noise, subject_change
from translate.tokens.finding import Finder, View

FRAMES = 20
"""The steps in which a trajectory is shown, where the solver's own are too few or too many."""
_TOLERANCE = 1e-3


class NoSubject(UserError):
    """A picture shows nothing like what the model translates."""


@dataclass(frozen=True)
class Translation:
    image: np.ndarray
    """uint8 (H, W, 3)."""
    frames: np.ndarray
    """`box` at the model's size, uint8 (T, h, w, 3): the input, any states on the way, and the result."""
    box: Box
    evaluations: int


@dataclass(frozen=True)
class Translator:
    """One stage of a run. Images go through one at a time, so no result depends on another."""

    run: Run
    stage: str
    model: FlowModel

    @classmethod
    def open(cls, name: Run | Path | str, stage: str | None = None, device: str = "auto") -> "Translator":
        """Load `stage` of a run or a bundled model; by default the last one."""
        run = name if isinstance(name, Run) else find_run(name)
        stages = usable_stages(run)
        if not stages:
            raise UserError(f"{name} has no finished stage that translates; run its training command again.")
        stage = stages[-1] if stage is None else stage_name(stage)
        if stage not in stages:
            raise UserError(f"{name} cannot translate with stage '{stage}'; it has {', '.join(stages)}.")
        return cls(run, stage, open_model(run, stage, choose_device(device)))

    @property
    def size(self) -> int:
        return self.run.config["size"]

    @property
    def on_tokens(self) -> bool:
        return space_of(self.run) == "tokens"

    @cached_property
    def digest(self) -> str:
        """Stands for all of its weights and its direction."""
        decoder = self.on_tokens and stored_checksum(self.run.weights(last_decoder(self.run)))
        return cache_key(self.model.digest, decoder, self.run.config.get("turned"))

    @cached_property
    def finder(self) -> Finder:
        assert isinstance(self.model.codec, TokenCodec)
        subject = load_network(self.run.weights("subject"), torch.device("cpu"))
        return Finder(self.model.codec.encoder, subject, self.size)

    def prepare(self, image: Image.Image) -> np.ndarray:
        """`image` as training would take it: its centred square, uint8 (size, size, 3)."""
        return square(to_rgb(image), self.size)

    def check(self, steps: int | None, solver: Solver, reverse: bool, trajectory: bool) -> None:
        """Refuse what this stage cannot do."""
        wishes = {
            f"take {steps} steps": steps not in (None, self.model.steps),
            f"use the {solver} solver": solver != "euler",
            "run in reverse": reverse and not self.on_tokens,
            "show a trajectory": trajectory and not self.on_tokens,
        }
        refused = [wish for wish, asked in wishes.items() if asked]
        if self.model.distilled and refused:
            flows = usable_stages(self.run)[:-1]
            advice = f"use `stage` {flows[-1]}" if flows else "this model has no other stage"
            raise UserError(f"The distilled stage runs in fixed steps and cannot {refused[0]}; {advice}.")

    def aligned(self, pixels: np.ndarray, *solving: Any, **options: Any) -> Translation:
        """Translate a square that is framed like the training images, with no search for its subject."""
        return self(pixels, *solving, box=(0, 0, len(pixels), len(pixels)), crop=True, **options)

    def __call__(
        self,
        image: Image.Image | np.ndarray,
        steps: int | None = None,
        solver: Solver = "euler",
        *,
        reverse: bool = False,
        trajectory: bool = False,
        seed: int = 0,
        strength: float = 1.0,
        box: Sequence[float] | None = None,
        crop: bool = False,
    ) -> Translation:
        """Translate a picture or a uint8 array (H, W, 3), and return it at its own size.

        A model on tokens finds its subject, or raises `NoSubject`; one on pixels takes the whole scene.
        `box` (left, top, right, bottom) names the place instead. `crop` returns the translated square alone.
        """
        self.check(steps, solver, reverse, trajectory)
        if not 0 <= strength <= 1:
            raise UserError(f"`strength` must be between 0 and 1, not {strength}.")
        photo = to_rgb(Image.fromarray(image) if isinstance(image, np.ndarray) else image)
        place, model = None if box is None else _checked(Box(*box), photo), self.model.using(steps, solver)
        count = 1 if not trajectory else FRAMES if self.on_tokens else min(model.steps, FRAMES)
        times = strength * torch.arange(1, count + 1) / count
        if self.on_tokens:
            backwards = reverse != bool(self.run.config.get("turned"))
            view = (
                self._find(photo, backwards, reverse)
                if place is None
                else self.finder.view(photo, place.square().rounded())
            )
            place, pixels = view.box, view.pixels
            change, solution = self._redraw(model, view, backwards, seed, times)
        else:
            whole = Box.centred(photo) if crop else Box(0, 0, *photo.size)
            place = whole if place is None else place.square() if crop else place.within(photo)
            pixels = cut(photo, place, *working_size(place, self.size, model.network.config.stride))  # type: ignore[arg-type]
            tones_only = bool(self.run.config.get("scenes")) and not crop
            change, solution = _repaint(model, pixels, reverse, seed, times, tones_only)
        frames = np.concatenate([pixels[None], change.on(pixels)])
        if crop:
            return Translation(frames[-1], frames, place, solution.evaluations)
        return Translation(
            change.blend(photo, place), inside(frames, place, photo), place, solution.evaluations
        )

    def _find(self, photo: Image.Image, backwards: bool, reverse: bool) -> View:
        if (view := self.finder.find(photo, int(backwards))) is None:
            name = printable(self.run.config["target" if reverse else "source"]["name"])
            raise NoSubject(f"Found no subject like those of '{name}'; if there is one, give its `box`.")
        return view

    def _redraw(
        self, model: FlowModel, view: View, backwards: bool, seed: int, times: Tensor
    ) -> tuple[Change, Solution]:
        assert isinstance(codec := model.codec, TokenCodec)
        code = codec.encoder(
            to_tensor(view.pixels[None]).to(model.device), view.tokens[None].to(model.device)
        ).cpu()
        noise = model.deviation * start_noise(code, seed)
        solution = model.follow(directed(code + noise, backwards), keep=True, tolerance=_TOLERANCE)
        path = torch.cat([code, _denoised(solution.states[:, 0, :-1].cpu(), noise, times)])
        return subject_change(codec.decoder, self.finder.subject, path, times), solution


def _repaint(
    model: FlowModel, pixels: np.ndarray, reverse: bool, seed: int, times: Tensor, tones_only: bool
) -> tuple[Change, Solution]:
    before = to_tensor(pixels[None])
    noise = (0 if reverse else model.deviation) * seeds.noise(seed, [0], before.shape[1:])
    solution = model.follow(before + noise, reverse, keep=True, tolerance=_TOLERANCE)
    after = _denoised(solution.states[:, 0].cpu(), noise, times).clamp(-1, 1)
    return scene_change(before, after, tones_only), solution


def _denoised(states: Tensor, noise: Tensor, times: Tensor) -> Tensor:
    """The path through `states` at `times`, less the start's noise as a straight path would hold it."""
    position = times * (len(states) - 1)
    below = position.long().clamp(max=len(states) - 2)
    points = states[below].lerp(states[below + 1], per_sample(position - below, states))
    return points - per_sample(1 - times, states) * noise


def _checked(box: Box, photo: Image.Image) -> Box:
    seen = box.within(photo)
    if not (np.isfinite(box).all() and min(seen.width, seen.height) >= 4):
        raise UserError(
            f"`box` is left, top, right and bottom in pixels, and {' '.join(f'{side:g}' for side in box)} "
            f"holds next to nothing of a picture of {photo.width} × {photo.height}."
        )
    return box.rounded()
