"""The Generate and edit tab."""

import time
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import gradio as gr
import numpy as np

from demos.app import limits
from demos.app.controls import AT_ONCE, ONE_AT_A_TIME, on_request, steps_slider
from demos.app.uploads import read_upload, upload_box
from demos.app.views import friendly, placeholder, problem, render
from shared.errors import UserError
from shared.generate.editing import Split, edit, fitted, stitch
from shared.generate.opening import CIFAR10_DDPM, PRETRAINED_STEPS, open_pretrained, open_run
from shared.runs.folder import Run
from shared.stages.model import FlowModel, choose_stage, distilled_steps

PRETRAINED = "CIFAR-10, pretrained"
SAMPLES = 4
_DOWNLOAD = "The pretrained model downloads 143 MB on first use."
_NO_SAMPLES = "Press Generate. Each sample depends on its seed alone."
_NO_EDIT = "Choose two pictures or use two samples, then press Stitch and edit."
_LAST_SEED = 10**9
_SPLITS = [("Left and right", "left-right"), ("Top and bottom", "top-bottom")]


@dataclass(frozen=True)
class Model:
    """An entry of the list of models: a stage of a run or, with neither, the pretrained one."""

    run: Run | None = None
    stage: str | None = None
    steps: int = PRETRAINED_STEPS
    distilled: bool = False


class Generations:
    """What the tab does. It keeps loaded models and nothing of any visitor."""

    def __init__(self, models: dict[str, Model], device: str) -> None:
        self.models, self.open = models, cache(partial(_open, device))

    @friendly
    def generate(self, name: str, seed: int | None, steps: int) -> str:
        generator, seeds = self._sampler(name, steps), _seeds(seed, SAMPLES)
        started = time.perf_counter()
        samples = generator.sample(seeds)
        seconds = time.perf_counter() - started
        return render(
            "generate", "samples", images=samples, seeds=seeds, steps=generator.steps, seconds=seconds
        )

    def two_samples(self, name: str, seed: int | None, steps: int) -> tuple[np.ndarray, ...]:
        try:
            return tuple(self._sampler(name, steps).sample(_seeds(seed, 2)))
        except (UserError, OSError) as error:
            raise gr.Error(problem(error), print_exception=False) from error

    @friendly
    def edit(
        self,
        name: str,
        seed: int | None,
        steps: int,
        first: Path | None,
        second: Path | None,
        split: Split,
        seam: float,
        keep: float,
    ) -> str:
        if first is None or second is None:
            raise UserError("An edit needs two pictures: upload them, or use two samples.")
        model = self.models[name]
        stage = choose_stage(model.run, invertible=True) if model.run and model.distilled else model.stage
        generator = self.open(model.run and model.run.folder, stage)
        steps = min(generator.steps, limits.STEPS) if model.distilled else steps
        generator = generator.using(steps)
        at_least = 2 * max(generator.shape[1:])
        one, other = (fitted(generator, read_upload(path, at_least)) for path in (first, second))
        stitched = stitch(one, other, seam, split)
        shrunk, mixed = edit(generator, stitched, [keep], ["shrink", "mix"], _seeds(seed, 1)[0])[:, 0]
        return render(
            "generate", "edit", stitched=stitched, shrunk=shrunk, mixed=mixed, steps=steps, stage=stage
        )

    def _sampler(self, name: str, steps: int) -> FlowModel:
        model = self.models[name]
        generator = self.open(model.run and model.run.folder, model.stage)
        return generator if model.distilled else generator.using(steps)


def build(runs: dict[str, Run], device: str) -> None:
    models = _models(runs)
    tab, default = Generations(models, device), next(iter(models))
    with gr.Row():
        with gr.Column(scale=2, min_width=300):
            model = gr.Dropdown(list(models), value=default, label="Model", info=_DOWNLOAD, filterable=False)
            seed = gr.Number(0, label="Seed", precision=0)
            steps = _steps(models[default])
            generate = gr.Button("Generate", variant="primary")
        with gr.Column(scale=3, min_width=300):
            samples = gr.HTML(placeholder(_NO_SAMPLES), elem_id="generate-result")
    gr.HTML(render("generate", "editing"))
    with gr.Row():
        with gr.Column(scale=2, min_width=300):
            with gr.Row():
                pictures = [upload_box(name, f"edit-{name.lower()}", 200) for name in ("First", "Second")]
            fill = gr.Button("Use two samples")
            options = [
                gr.Radio(_SPLITS, value="left-right", label="Stitch"),
                gr.Slider(0.1, 0.9, 0.5, step=0.05, label="Seam"),
                gr.Slider(
                    0, 1, 0.95, step=0.01, label="Keep", info="More stays closer to the stitched picture."
                ),
            ]
            stitch_and_edit = gr.Button("Stitch and edit", variant="primary")
        with gr.Column(scale=3, min_width=300):
            edited = gr.HTML(placeholder(_NO_EDIT), elem_id="edit-result")

    sampling = [model, seed, steps]
    model.change(lambda name: _steps(models[name]), model, steps, **AT_ONCE)
    on_request(samples, tab.generate, sampling, generate)
    fill.click(tab.two_samples, sampling, pictures, **ONE_AT_A_TIME)
    on_request(edited, tab.edit, [*sampling, *pictures, *options], stitch_and_edit, pictures)


def _open(device: str, folder: Path | None, stage: str | None) -> FlowModel:
    return open_pretrained(CIFAR10_DDPM, device) if folder is None else open_run(folder, stage, device)


def _models(runs: dict[str, Run]) -> dict[str, Model]:
    """Every finished stage of every run, the last one first, and then the pretrained model."""
    models = {}
    for name, run in runs.items():
        for stage in reversed(run.finished()):
            fixed = distilled_steps(run, stage)
            models[f"{name}: {stage}"] = Model(run, stage, fixed or run.config["sample_steps"], bool(fixed))
    return models | {PRETRAINED: Model()}


def _steps(model: Model) -> gr.Slider:
    info = "This stage is distilled for this number." if model.distilled else "Fewer are quicker and rougher."
    return steps_slider(model.steps, interactive=not model.distilled, info=info)


def _seeds(first: int | None, count: int) -> range:
    if first is None or not 0 <= first <= _LAST_SEED:
        raise UserError(f"The seed must be a whole number from 0 to {_LAST_SEED:,}.")
    return range(first, first + count)
