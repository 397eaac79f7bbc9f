"""The Adapt tab."""

import random
import shutil
import tempfile
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import gradio as gr
import pandas as pd
from PIL import Image

from adapt.report.data import thumbnail
from adapt.report.page import feature_map
from adapt.runs.answers import REVIEW
from adapt.runs.features import OnProgress
from adapt.runs.fitting import EARLIER
from adapt.runs.model import PREDICTIONS, REPORT_DATA, AdaptedModel
from adapt.runs.pipeline import run_adaptation
from adapt.runs.problem import read_problem
from adapt.settings import Settings
from demos.app.controls import LATEST, ONE_AT_A_TIME, follow, on_request
from demos.app.uploads import read_upload, upload_box
from demos.app.views import friendly, placeholder, problem, render
from shared.data.datasets.digits import digits_root
from shared.data.images import find_images, read_image
from shared.data.labels.answers import NO_CLASS, class_named
from shared.errors import UserError
from shared.reports.spreadsheets import as_text, write_csv
from shared.runs.folder import Run

DIGITS = "The digits example"
QUEUE = 12
_WAITING = "Upload a picture from the new domain to see its prediction before and after the move."


class Adaptations:
    """What the tab does. It keeps loaded models and nothing of any visitor."""

    def __init__(self, runs: dict[str, Run], digits_folder: Path, device: str) -> None:
        self.runs, self.device, self.scratch = runs, device, digits_folder.parent
        self.digits = Settings(out=digits_folder, device=device)
        self.models: dict[str, AdaptedModel] = {}
        self.draw = lru_cache(64)(self._draw)

    def show(self, name: str | None, progress: gr.Progress = gr.Progress()) -> tuple[Any, ...]:  # noqa: B008
        """Open a run. The result is its summary, which parts of the tab apply to it, and its review queue."""
        try:
            model = self._opened(name, progress)
            moved = _moved_pictures(model)
            unknown = [] if moved else _pictured(model, PREDICTIONS, unknown=True)
            results = model.results
            *sources, target = (Path(domain).name for domain in (*results["source"], results["target"]))
            summary = render(
                "adapt",
                "summary",
                sources=sources,
                target=target,
                results=results,
                unknown=unknown,
                moved=moved,
            )
            queue = _pictured(model, REVIEW) if model.adapter.learns_from_labels and not moved else []
        except (UserError, OSError) as error:
            hidden = gr.update(visible=False)
            return problem(error), hidden, gr.skip(), gr.skip(), hidden, *[gr.skip()] * (3 * QUEUE)
        shown = (True, model.takes_images, results["dataset"] == "digits", bool(queue))
        parts = [gr.update(visible=visible) for visible in shown]
        for row in [*queue, *[None] * (QUEUE - len(queue))]:
            answer = gr.update(value=None, choices=[*model.classes, NO_CLASS])
            parts += [gr.update(visible=bool(row)), render("adapt", "queued", row=row) if row else "", answer]
        return summary, *parts

    @friendly
    def features(self, name: str, t: float) -> str:
        return self.draw(name, round(t, 1))

    @friendly
    def explain(self, name: str, upload: Path | None) -> str:
        if upload is None:
            return placeholder(_WAITING)
        model = self._opened(name)
        before, after = model.explain(read_upload(upload))
        return render("adapt", "explanation", before=before, after=after)

    @friendly
    def refit(self, name: str, *labels: str | None) -> str:
        """Fit a copy of the run with the visitor's labels, and compare. The run itself stays as it is."""
        model = self._opened(name)
        if moved := _moved_pictures(model):
            raise UserError(moved)
        meant = [class_named((label or "").strip(), model.classes) for label in labels]
        answers = [(row["item"], label) for row, label in zip(_pictured(model, REVIEW), meant, strict=False)]
        if model.local is None or not any(label for _, label in answers):
            raise UserError("Label one or more of the pictures first.")
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            out, file = Path(folder, "run"), Path(folder, "labels.csv")
            shutil.copytree(model.run.folder, out, ignore=shutil.ignore_patterns(REVIEW, EARLIER, ".*"))
            write_csv(file, pd.DataFrame(answers, columns=["item", "label"]))
            new = run_adaptation(replace(model.local.settings, out=out, labels=file, device=self.device))
            both = _table(model, PREDICTIONS).merge(_table(new, PREDICTIONS), on="item")
            changed = both[both.prediction_x != both.prediction_y]
            target = read_problem(model.local.settings).target
            files = dict(zip(map(as_text, target.items), target.files or (), strict=True))
            shown = [
                row | {"image": thumbnail(files[row["item"]])}
                for row in changed.head(2 * QUEUE).to_dict("records")
            ]
            return render(
                "adapt", "refitted", old=model.results, new=new.results, changed=len(changed), shown=shown
            )

    def target_digit(self, name: str) -> Image.Image:
        """A random image of a digits run's target domain."""
        return read_image(random.choice(find_images(digits_root() / self._opened(name).results["target"])))

    def _opened(self, name: str | None, progress: OnProgress = lambda *_: None) -> AdaptedModel:
        if name is None:
            raise UserError("Run the digits example or open a run first.")
        if name not in self.models and name == DIGITS:
            self.models[name] = run_adaptation(self.digits, progress)
        elif name not in self.models:
            self.models[name] = AdaptedModel(self.runs[name].folder, self.device)
        if not (folder := self.models[name].run.folder).is_dir():
            raise UserError(f"{folder} has moved since it was opened. Move it back, or start the demo again.")
        return self.models[name]

    def _draw(self, name: str, t: float) -> str:
        if not ((model := self._opened(name)).run.folder / REPORT_DATA).exists():
            return placeholder("This run came without its map of the features.")
        return render("adapt", "features", figure=feature_map(model.report_data, t), t=t)


def _table(model: AdaptedModel, name: str) -> pd.DataFrame:
    text = {"item": str, "prediction": str}
    return pd.read_csv(model.run.folder / name, dtype=text, keep_default_na=False, encoding="utf-8-sig")


def _moved_pictures(model: AdaptedModel) -> str | None:
    """What to say if the run's images are no longer where it found them."""
    gone = [
        Path(file)
        for file in (model.local.pictures if model.local else {}).values()
        if not Path(file).is_file()
    ]
    return (
        f"The run's images have moved: {gone[0]} is missing. Move them back to label them." if gone else None
    )


def _pictured(model: AdaptedModel, name: str, unknown: bool = False) -> list[dict[str, Any]]:
    """The first rows of a run's table whose pictures are on this machine, or the most `unknown` ones."""
    if model.local is None or not (model.run.folder / name).exists():
        return []
    table, items = _table(model, name), {as_text(item): item for item in model.local.pictures}
    if not {"item", "prediction", "confidence", "unknown"} <= set(table):
        return []
    if unknown:
        table = table[table.unknown >= 0.5].sort_values("unknown", ascending=False)
    rows = table[table["item"].isin(items)].head(QUEUE).to_dict("records")
    files = model.local.pictures
    return [row | {"image": thumbnail(Path(files[items[row["item"]]]))} for row in rows]


def build(runs: dict[str, Run], digits_folder: Path, device: str) -> None:
    tab = Adaptations(runs, digits_folder, device)
    gr.HTML(render("adapt", "introduction"))
    with gr.Row(elem_classes="centred"):
        digits = gr.Button("Run the digits example", variant="primary", scale=0, min_width=260)
        run = gr.Dropdown([DIGITS, *runs], value=None, label="Or open a run", filterable=False)
    summary = gr.HTML(placeholder("The results will appear here."), elem_id="adapt-summary")
    with gr.Row(visible=False) as details:
        with gr.Column(min_width=300):
            t = gr.Slider(
                0, 1, 1, step=0.1, label="Time t", info="0 is the new domain as it came; 1 is adapted."
            )
            features = gr.HTML(elem_id="adapt-features")
        with gr.Column(min_width=300) as trial:
            upload = upload_box("A picture from the new domain", "adapt-upload", height=200)
            another = gr.Button("Try a random digit")
            explanation = gr.HTML(placeholder(_WAITING), elem_id="adapt-explanation")
    slots: list[Any] = []
    with gr.Column(visible=False, elem_id="adapt-review") as review:
        gr.HTML(render("adapt", "review"))
        with gr.Row(elem_classes="queue"):
            for number in range(1, QUEUE + 1):
                with gr.Column(min_width=0) as slot:
                    picture, label = gr.HTML(), f"Label of picture {number}"
                    answer = gr.Dropdown(
                        label=label, container=False, allow_custom_value=True, interactive=True
                    )
                    slots += [slot, picture, answer]
        again = gr.Button("Fit again with these labels")
        outcome = gr.HTML(render("adapt", "not_refitted"), elem_id="adapt-refit")

    presses = gr.State(0)  # so that a second press tries again, though the chosen run stays the same
    digits.click(lambda count: (DIGITS, count + 1), presses, [run, presses], show_progress="hidden")
    parts = [summary, details, trial, another, review, *slots]
    options = LATEST | {"show_progress": "full", "show_progress_on": summary}
    gr.on([run.change, presses.change], tab.show, run, parts, **options)
    follow(features, tab.features, [run, t], presses.change)
    follow(explanation, tab.explain, [run, upload], presses.change)
    on_request(outcome, tab.refit, [run, *slots[2::3]], again)
    another.click(tab.target_digit, run, upload, **ONE_AT_A_TIME)
