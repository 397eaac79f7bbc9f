"""The Translate tab."""

import time
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image, ImageOps

from demos.app.controls import AT_ONCE, follow, steps_slider
from demos.app.examples import EXAMPLES, Example
from demos.app.uploads import read_upload, upload_box
from demos.app.views import friendly, placeholder, render
from evals.metrics.identity import identity_scores
from shared.data.images import printable
from shared.reports.pages import data_uri
from shared.runs.folder import Run
from shared.stages.model import flow_stages
from translate.core.drawing import Translation
from translate.core.photos import cut
from translate.core.record import Record
from translate.core.runs import default_stage
from translate.files import animation
from translate.kinds import kind_of
from translate.model import NoSubject, Translator
from translate.names import parse_box

_MANY_STEPS = 100
_ASSETS = Path(__file__).parent / "assets"
_STAGES = {"flow": "Flow", "reflow": "Reflow", "distill": "Distilled"}
_BESIDE, _ANIMATE = f"One step beside {_MANY_STEPS}", "Animate the path"
_WAITING = "Upload, paste or take a picture, or click an example."


@dataclass(frozen=True)
class Timed:
    stage: str
    translation: Translation
    seconds: float


class Translations:
    """What the tab does. It keeps loaded models and nothing of any visitor."""

    def __init__(self, runs: dict[str, Run], device: str) -> None:
        self.runs = runs
        self.open = cache(lambda name, stage: Translator.open(runs[name], stage, device))

    @friendly
    def translate(
        self,
        upload: Path | None,
        name: str,
        stage: str,
        steps: int,
        direction: str,
        extras: list[str],
        strength: float,
        seed: int,
        box: str,
    ) -> str:
        if upload is None:
            return placeholder(_WAITING)
        run, photo = self.runs[name], read_upload(upload)
        stage = stage if stage in flow_stages(run) else default_stage(run)
        reverse = direction == "reverse" and _has_a_path(run, stage)
        animate = _ANIMATE in extras and _has_a_path(run, stage)
        options: dict[str, Any] = {
            "reverse": reverse,
            "trajectory": animate,
            "strength": strength,
            "seed": int(seed or 0),
        }
        shown = {"photo": photo, "small": ImageOps.contain(photo, (480, 480))}

        @cache
        def solve(stage: str, steps: int) -> Timed:
            translator, started = self.open(name, stage), time.perf_counter()
            taken = None if translator.model.distilled else steps
            translation = translator(photo, taken, box=parse_box(box or ""), **options)
            return Timed(_STAGES.get(stage, stage), translation, time.perf_counter() - started)

        try:
            result = solve(stage, steps)
        except NoSubject:
            return render("translate", "unfound", name=_domains(run)[reverse], **shown)
        frames, flows = result.translation.frames, flow_stages(run, distilled=False)
        beside = []
        if _BESIDE in extras and flows:
            beside = [solve(stage, 1), solve(stage if stage in flows else flows[-1], _MANY_STEPS)]
        output, place = Image.fromarray(result.translation.image), result.translation.box.within(photo)
        first, saving = animation(frames)
        return render(
            "translate",
            "outcome",
            output=data_uri(output, compress_level=1),
            result=result,
            scores=identity_scores(cut(photo, place, 256, 256)[None], cut(output, place, 256, 256)[None]),
            beside=[
                (one, ImageOps.contain(Image.fromarray(one.translation.image), (480, 480))) for one in beside
            ],
            animation=data_uri(first, **saving) if animate else None,
            stem=upload.stem,
            **shown,
        )


def build(runs: dict[str, Run], device: str) -> None:
    first = next(iter(runs))
    with gr.Row():
        with gr.Column(scale=2, min_width=300):
            upload = upload_box("Picture", "translate-upload")
            with gr.Row(elem_classes="examples"):
                examples = [gr.HTML(render("translate", "example", example=e)) for e in EXAMPLES]
            model = gr.Dropdown(list(runs), value=first, label="Model", filterable=False)
            note = gr.HTML(_note(runs[first], "forward"))
            strength = gr.Slider(0, 1, 1, step=0.05, label="Strength")
            another = gr.Button("Another one", variant="primary")
            stage = _stage_control(runs[first])
            steps, direction, extras = _stage_controls(
                runs[first], stage.value, Record.of(runs[first]).sample_steps, "forward", []
            )
            with gr.Row():
                seed = gr.Number(0, label="Seed", precision=0, min_width=80)
                box = gr.Textbox(
                    label="Box",
                    placeholder="left top right bottom",
                    max_lines=1,
                    scale=2,
                    elem_id="translate-box",
                )
        with gr.Column(scale=3, min_width=300):
            script = (_ASSETS / "translate.js").read_text(encoding="utf-8")
            result = gr.HTML(placeholder(_WAITING), elem_id="translate-result", js_on_load=script)

    options = [steps, direction, extras]
    follow(
        result, Translations(runs, device).translate, [upload, model, stage, *options, strength, seed, box]
    )
    for button, example in zip(examples, EXAMPLES, strict=True):
        button.click(partial(_choices_for, example), None, [upload, model, direction], **AT_ONCE)
    another.click(lambda number: (number or 0) + 1, seed, seed, **AT_ONCE)
    upload.change(lambda: "", None, box, **AT_ONCE)
    gr.on(
        [model.change, direction.change],
        lambda name, way: _note(runs[name], way),
        [model, direction],
        note,
        **AT_ONCE,
    )
    fit_options = {
        "fn": lambda name, *chosen: _stage_controls(runs[name], *chosen),
        "inputs": [model, stage, *options],
        "outputs": options,
        **AT_ONCE,
    }
    stage.input(**fit_options)
    model.change(
        lambda name: (_stage_control(runs[name]), Record.of(runs[name]).sample_steps),
        model,
        [stage, steps],
        **AT_ONCE,
    ).then(**fit_options)


def _choices_for(example: Example) -> tuple[Image.Image, str, str]:
    return example.photo, example.model, "forward"


def _note(run: Run, direction: str) -> str:
    source, target = _domains(run)[:: -1 if direction == "reverse" else 1]
    subject, size = Record.of(run).space == "tokens", Record.of(run).size
    return render("translate", "expects", source=source, target=target, subject=subject, size=size)


def _stage_control(run: Run) -> gr.Radio:
    stages = [(_STAGES.get(stage, stage), stage) for stage in flow_stages(run)]
    info = "A distilled stage takes one step. The others take any number."
    return gr.Radio(stages, value=default_stage(run), label="Stage", info=info, visible=len(stages) > 1)


def _stage_controls(
    run: Run, stage: str, steps: int, direction: str, extras: list[str]
) -> tuple[gr.Slider, gr.Radio, gr.CheckboxGroup]:
    """The options that `stage` has, with the visitor's choices kept where they still apply."""
    (source, target), has_a_path = _domains(run), _has_a_path(run, stage)
    directions = [(f"{source} → {target}", "forward"), (f"{target} → {source}", "reverse")]
    offered = [_BESIDE] * bool(flow_stages(run, distilled=False)) + [_ANIMATE] * has_a_path
    kept = [extra for extra in extras if extra in offered]
    return (
        steps_slider(steps, visible=stage != "distill"),
        gr.Radio(
            directions, value=direction if has_a_path else "forward", label="Direction", visible=has_a_path
        ),
        gr.CheckboxGroup(offered, value=kept, label="Also show", visible=bool(offered)),
    )


def _has_a_path(run: Run, stage: str) -> bool:
    """Whether it can run backwards and show the states on the way."""
    return stage != "distill" or kind_of(run).drawing.two_way


def _domains(run: Run) -> tuple[str, str]:
    record = Record.of(run)
    return printable(record.source.name), printable(record.target.name)
