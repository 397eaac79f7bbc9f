"""The Translate tab."""

import base64
import shutil
import time
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image, ImageOps

from demos.app.controls import AT_ONCE, follow, steps_slider
from demos.app.examples import EXAMPLES, Example
from demos.app.uploads import upload_box, within_limits
from demos.app.views import friendly, placeholder, render
from evals.metrics.identity import identity_scores
from shared.data.images import printable, read_photo
from shared.reports.encoding import encoded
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
_BESIDE, _ANIMATE, _ALL = f"One step beside {_MANY_STEPS}", "Animate the path", "Change every subject"
_SMALL, _LARGE = (480, 480), (1600, 1600)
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
        run, (photo, stored) = self.runs[name], within_limits(read_photo, upload)
        stage = stage if stage in flow_stages(run) else default_stage(run)
        reverse = direction == "reverse" and _has_a_path(run, stage)
        animate = _ANIMATE in extras and _has_a_path(run, stage)
        options: dict[str, Any] = {
            "reverse": reverse,
            "trajectory": animate,
            "strength": strength,
            "seed": int(seed or 0),
            "all": _ALL in extras and not box,
        }
        shown = {"photo": photo, "small": ImageOps.contain(photo, _SMALL)}

        @cache
        def solve(stage: str, steps: int) -> Timed:
            translator, started = self.open(name, stage), time.perf_counter()
            taken = steps if stage in _stepped(run) else None
            translation = translator(photo, taken, box=parse_box(box or ""), **options)
            return Timed(_STAGES.get(stage, stage), translation, time.perf_counter() - started)

        try:
            result = solve(stage, steps)
        except NoSubject:
            return render("translate", "unfound", name=_domains(run)[reverse], **shown)
        frames, flows = result.translation.frames, _stepped(run)
        beside = []
        if _BESIDE in extras and flows:
            beside = [solve(stage, 1), solve(stage if stage in flows else flows[-1], _MANY_STEPS)]
        output, place = Image.fromarray(result.translation.image), result.translation.box.within(photo)
        content, extension = encoded(stored.changed(np.asarray(photo), result.translation.image), "the demo")
        first, saving = animation(frames)
        return render(
            "translate",
            "outcome",
            large=_reduced(photo),
            output=_reduced(output),
            file={
                "uri": f"data:image/{extension[1:]};base64,{base64.b64encode(content).decode()}",
                "extension": extension,
            },
            result=result,
            scores=identity_scores(cut(photo, place, 256, 256)[None], cut(output, place, 256, 256)[None]),
            beside=[
                (one, ImageOps.contain(Image.fromarray(one.translation.image), _SMALL)) for one in beside
            ],
            animation=data_uri(first, **saving) if animate else None,
            stem=upload.stem,
            **shown,
        )


def build(runs: dict[str, Run], device: str) -> None:
    first = next(iter(runs))
    with gr.Row(elem_classes="translate"):
        with gr.Column(min_width=0, elem_classes="picture"):
            upload = upload_box("Picture", "translate-upload")
            with gr.Row(elem_classes="examples"):
                examples = [gr.HTML(render("translate", "example", example=e)) for e in EXAMPLES]
        with gr.Column(min_width=0, elem_classes="result"):
            script = (_ASSETS / "translate.js").read_text(encoding="utf-8")
            result = gr.HTML(placeholder(_WAITING), elem_id="translate-result", js_on_load=script)
        with gr.Column(min_width=0, elem_classes="controls"):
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

    # `photo` changes in one step with the box, so that no box meets a later photo.
    options, photo = [steps, direction, extras], gr.State()
    follow(result, Translations(runs, device).translate, [photo, model, stage, *options, strength, seed, box])
    upload.change(
        lambda path: (path, ""), upload, [photo, box], show_progress="hidden", trigger_mode="always_last"
    )
    result.select(_drawn_box, None, box, **AT_ONCE)
    for button, example in zip(examples, EXAMPLES, strict=True):
        choices = partial(_choices_for, example, Path(upload.GRADIO_CACHE))
        button.click(choices, None, [upload, model, direction], **AT_ONCE)
    another.click(lambda number: (number or 0) + 1, seed, seed, **AT_ONCE)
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
    model.change(lambda name: _defaults_of(runs[name]), model, [stage, steps, direction], **AT_ONCE).then(
        **fit_options
    )


def _drawn_box(event: gr.EventData) -> str:
    return event.box


def _reduced(image: Image.Image) -> Image.Image:
    return ImageOps.contain(image, _LARGE) if max(image.size) > max(_LARGE) else image


def _choices_for(example: Example, served: Path) -> tuple[str, str, str]:
    served.mkdir(exist_ok=True)
    return shutil.copy(example.path, str(served)), example.model, "forward"


def _defaults_of(run: Run) -> tuple[gr.Radio, int, str]:
    return _stage_control(run), Record.of(run).sample_steps, "forward"


def _note(run: Run, direction: str) -> str:
    source, target = _domains(run)[:: -1 if direction == "reverse" else 1]
    record = Record.of(run)
    return render("translate", "expects", source=source, target=target, space=record.space, size=record.size)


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
    offered = [_BESIDE] * bool(_stepped(run)) + [_ANIMATE] * has_a_path
    offered += [_ALL] * (Record.of(run).space == "tokens")
    kept = [extra for extra in extras if extra in offered]
    return (
        steps_slider(steps, visible=stage in _stepped(run)),
        gr.Radio(
            directions, value=direction if has_a_path else "forward", label="Direction", visible=has_a_path
        ),
        gr.CheckboxGroup(offered, value=kept, label="Also", visible=bool(offered)),
    )


def _has_a_path(run: Run, stage: str) -> bool:
    """Whether it can run backwards and show the states on the way."""
    return stage != "distill" or kind_of(run).drawing.two_way


def _stepped(run: Run) -> list[str]:
    """The stages that are meant for any number of steps."""
    return flow_stages(run, distilled=False) if Record.of(run).sample_steps > 1 else []


def _domains(run: Run) -> tuple[str, str]:
    record = Record.of(run)
    return printable(record.source.name), printable(record.target.name)
