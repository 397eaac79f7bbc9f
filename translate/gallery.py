"""A run's `gallery.html`: fixed held-out inputs beside each stage's outputs, and the loss curves."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from shared.errors import UserError
from shared.reports.losses import loss_curves
from shared.reports.pages import write_page
from shared.runs.folder import Run
from shared.runs.networks import load_network
from shared.runs.tensors import load_tensors, save_tensors
from shared.stages.codecs import TokenCodec
from shared.stages.model import FlowModel, open_model
from shared.stages.runner import Stage
from translate.model import Translator

SHOWN = 8


class Gallery:
    """Each stage's latest outputs are kept in the run, so a resumed run need not make them again."""

    def __init__(self, run: Run, inputs: np.ndarray, device: torch.device, solver_steps: int) -> None:
        self.run, self.inputs, self.device, self.solver_steps = run, inputs, device, solver_steps
        self.path = run.folder / "gallery.html"
        self._store = run.folder / "gallery.safetensors"
        self._rows: dict[str, torch.Tensor] = {"input": torch.tensor(inputs)}
        self._captions = {"input": "held out"}
        with suppress(UserError):  # missing or damaged
            rows, captions = load_tensors(self._store)
            if torch.equal(rows["input"], self._rows["input"]):
                self._rows, self._captions = rows, captions

    def update(self, stage: Stage, network: Any, updates: int) -> None:
        if stage.name == "decoder":
            codec = TokenCodec(load_network(self.run.weights("encoder"), self.device), network)
            self._keep(stage, codec.decode(codec.encode(self.inputs)), f"redrawn, after {updates:,} updates")
        elif stage.name == "polish":
            model = open_model(self.run, "distill", self.device)
            assert isinstance(model.codec, TokenCodec)
            self._translate(stage, replace(model, codec=replace(model.codec, decoder=network)), updates)
        elif not stage.auxiliary:
            self._translate(stage, open_model(self.run, stage.name, self.device, network=network), updates)
        self.write()

    def _translate(self, stage: Stage, model: FlowModel, updates: int) -> None:
        steps = model.steps if model.distilled else self.solver_steps
        translator = Translator(self.run, stage.name, model)
        results = np.stack([translator.aligned(image, steps).image for image in self.inputs])
        self._keep(stage, results, f"{steps} Euler step{'s' * (steps > 1)}, after {updates:,} updates")

    def _keep(self, stage: Stage, images: np.ndarray, caption: str) -> None:
        self._rows[stage.name], self._captions[stage.name] = torch.tensor(images), caption
        save_tensors(self._store, self._rows, self._captions)

    def write(self) -> None:
        rows = [
            (name, caption, [Image.fromarray(image) for image in self._rows[name].numpy()])
            for name, caption in self._captions.items()
        ]
        write_page(
            self.path, "translate", "gallery.html", run=self.run, rows=rows, curves=loss_curves(self.run)
        )
