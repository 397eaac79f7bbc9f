"""A trained translator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from shared.choices import Solver
from shared.data.cache import cache_key
from shared.data.images import to_rgb
from shared.devices import Device, choose_device
from shared.errors import UserError
from shared.runs.folder import Run
from shared.runs.tensors import stored_checksum
from shared.stages.model import FlowModel, choose_stage, flow_stages, open_model
from translate.core.drawing import Drawing, NoSubject, Request, Translation
from translate.core.photos import Box
from translate.core.record import Record
from translate.core.runs import default_stage, find_run
from translate.kinds import kind_of
from translate.names import stage_name

FRAMES = 20
"""The steps in which a trajectory is shown, where the solver's own are too few or too many."""


class EmptyBox(UserError):
    """A box misses the picture."""


@dataclass(frozen=True)
class Translator:
    """One stage of a run. Images go through one at a time, so no result depends on another."""

    stage: str
    drawing: Drawing

    @classmethod
    def open(cls, name: Run | Path | str, stage: str | None = None, device: Device = "auto") -> Translator:
        """Load `stage` of a run or a bundled model; by default the last one."""
        run = find_run(name)
        stage = choose_stage(run, stage_name(stage) if stage else default_stage(run))
        return cls.assemble(run, stage, choose_device(device), {})

    @classmethod
    def assemble(
        cls, run: Run, stage: str, device: torch.device, live: Mapping[str, nn.Module]
    ) -> Translator:
        """`live` has, by stage, networks that are still in training."""
        model = open_model(run, stage, device, network=live.get(stage))
        return cls(stage, kind_of(run).drawing(run, model, live))

    @property
    def run(self) -> Run:
        return self.drawing.run

    @property
    def record(self) -> Record:
        return self.drawing.record

    @property
    def model(self) -> FlowModel:
        return self.drawing.model

    @cached_property
    def digest(self) -> str:
        """Stands for all of its weights and its direction."""
        others = (stored_checksum(self.run.weights(stage)) for stage in self.drawing.stages)
        return cache_key(self.model.digest, *others, self.record.turned)

    def check(self, steps: int | None, solver: Solver, reverse: bool, trajectory: bool) -> None:
        """Refuse what this stage cannot do."""
        wishes = {
            f"take {steps} steps": steps not in (None, self.model.steps),
            f"use the {solver} solver": solver != "euler",
            "run in reverse": reverse and not self.drawing.two_way,
            "show a trajectory": trajectory and not self.drawing.two_way,
        }
        refused = [wish for wish, asked in wishes.items() if asked]
        if self.model.distilled and refused:
            flows = flow_stages(self.run, distilled=False)
            advice = f"use `stage` {flows[-1]}" if flows else "this model has no other stage"
            raise UserError(f"The distilled stage runs in fixed steps and cannot {refused[0]}; {advice}.")

    def regardless(self, pixels: np.ndarray, *solving: Any, **options: Any) -> Translation:
        """What `translate.apply` makes of `pixels`: where it finds no subject, with the whole as the box."""
        try:
            return self(pixels, *solving, **options)
        except NoSubject:
            return self(pixels, *solving, box=(0, 0, pixels.shape[1], len(pixels)), **options)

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
        all: bool = False,
    ) -> Translation:
        """Translate a picture or a uint8 array (H, W, 3), and return it at its own size.

        A model on tokens finds its subject, or raises `NoSubject`; the others take the whole scene.
        `box` (left, top, right, bottom) names the place instead. `crop` returns the translated square alone.
        `all` changes every subject; the result's box and frames are then those of the best one.
        """
        self.check(steps, solver, reverse, trajectory)
        if not 0 <= strength <= 1:
            raise UserError(f"`strength` must be between 0 and 1, not {strength}.")
        if all and (crop or box is not None):
            raise UserError("`all` changes every subject, and `box` and `crop` are for one.")
        photo = to_rgb(Image.fromarray(image) if isinstance(image, np.ndarray) else image)
        place, model = None if box is None else _checked(Box(*box), photo), self.model.using(steps, solver)
        count = min(model.steps, FRAMES)
        if self.drawing.two_way:
            count, model = FRAMES, replace(model, backwards=model.backwards != reverse)
        times = strength * (torch.arange(1, count + 1) / count if trajectory else torch.ones(1))
        return self.drawing(Request(photo, model, reverse, seed, times, place, crop, all))


def _checked(box: Box, photo: Image.Image) -> Box:
    seen = box.within(photo)
    if not (np.isfinite(box).all() and min(seen.width, seen.height) >= 4):
        raise EmptyBox(
            f"`box` is left, top, right and bottom in pixels, and {' '.join(f'{side:g}' for side in box)} "
            f"holds next to nothing of a picture of {photo.width} × {photo.height}."
        )
    return box.rounded()
