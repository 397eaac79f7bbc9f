"""A run's `gallery.html`: fixed held-out inputs beside each stage's outputs, and the loss curves."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

from shared.data.pixels.batches import spread
from shared.data.pixels.squares import load_pixels
from shared.errors import UserError
from shared.reports.losses import loss_curves
from shared.reports.pages import write_page
from shared.runs.folder import Run
from shared.runs.tensors import load_tensors, save_tensors
from shared.stages.runner import Stage
from translate.core.probe import typical_side
from translate.core.record import Record
from translate.core.training import Training
from translate.model import Translator

_SHOWN, _SIDE, _MOST_STEPS = 8, 256, 16


class Gallery:
    """Each stage's latest outputs are kept in the run, so a resumed run need not make them again."""

    def __init__(self, run: Run, training: Training, held_out: list[Path]) -> None:
        self.run, self.training, cap = run, training, training.job.cap or _MOST_STEPS
        self.most_steps = min(_MOST_STEPS, cap)
        side = max(training.recipe.size, min(_SIDE, typical_side(held_out)))
        self.inputs = inputs = np.array(load_pixels(spread(held_out, min(_SHOWN, cap)), side).array)
        self.path = run.folder / "gallery.html"
        self._store = run.folder / "gallery.safetensors"
        self._rows: dict[str, torch.Tensor] = {"input": torch.tensor(inputs)}
        self._captions = {"input": "held out"}
        with suppress(UserError):  # missing or damaged
            rows, captions = load_tensors(self._store)
            if torch.equal(rows["input"], self._rows["input"]):
                self._rows, self._captions = rows, captions

    def update(self, stage: Stage, network: nn.Module, updates: int) -> None:
        """A stage that is no flow itself is shown with the flow that it builds on, if any."""
        if flow := stage.parent if stage.auxiliary else stage.name:
            translator = Translator.assemble(self.run, flow, self.training.job.device, {stage.name: network})
            steps = translator.model.steps
            steps = steps if translator.model.distilled else min(steps, self.most_steps)
            results = np.stack([translator.regardless(image, steps).image for image in self.inputs])
            self._keep(stage, results, f"{steps} Euler step{'s' * (steps > 1)}, after {updates:,} updates")
        elif (redrawn := self.training.redraw(stage.name, network, self.inputs)) is not None:
            self._keep(stage, redrawn, f"redrawn, after {updates:,} updates")
        self.write()

    def _keep(self, stage: Stage, images: np.ndarray, caption: str) -> None:
        self._rows[stage.name], self._captions[stage.name] = torch.tensor(images), caption
        save_tensors(self._store, self._rows, self._captions)

    def write(self) -> None:
        rows = [
            (name, caption, [Image.fromarray(image) for image in self._rows[name].numpy()])
            for name, caption in self._captions.items()
        ]
        values = {"record": Record.of(self.run), "rows": rows, "curves": loss_curves(self.run)}
        write_page(self.path, "translate", "gallery.html", **values)
