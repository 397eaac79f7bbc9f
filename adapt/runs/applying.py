"""``python -m adapt.apply``: classify later inputs with a finished run, and report on each batch of them."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd

from adapt.runs.model import AdaptedModel
from adapt.settings import ApplySettings
from adapt.watch.batches import batch_report
from adapt.watch.memory import FEWEST_ROWS
from shared import processes
from shared.data.data_root import require_root_used
from shared.data.domain import Domain, merge
from shared.data.images import report_skipped
from shared.data.inputs import listed_files, read_domain
from shared.errors import UserError, require_positive
from shared.reports.spreadsheets import write_csv
from shared.runs.atomic import write_json

BATCHES_SUFFIX = ".batches.json"
_SINGLE = "single images"


def apply_run(settings: ApplySettings) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Write the predictions to ``out``; return that table, and its ``batches``, ``drift`` and scores.

    Beside it go those, as ``<name>.batches.json``, and any inputs left out, as ``<name>.skipped.csv``.
    """
    require_positive(batch_size=settings.batch_size)
    if not settings.inputs:
        raise UserError("Name the images to classify after the run's folder.")
    _check_output(out := settings.out)
    model = AdaptedModel(settings.run, settings.device)
    if settings.fail_on_drift and not (model.watch and model.watch.target):
        raise UserError(
            f"`fail_on_drift` needs a run of this release on {FEWEST_ROWS} or more target images; run the "
            f"adapt.run command of {settings.run} again."
        )
    domains = [read_domain(path, model.classes, settings.data_root) for path in settings.inputs]
    require_root_used(settings.data_root, listed_files(domains))
    domain, batches = _extracted(model, domains)
    report_skipped(domain.skipped)
    verdicts = [model.assess(batch, settings.batch_size) for batch in batches]
    after = model.tabled(domain.items, *verdicts)
    _, scores = model.scored(domain, after)
    if "own_model" in scores and "accuracy" not in scores:  # Its note is about scores.
        del scores["notes"][0]
    if not domain.classes and batches[1:]:  # The batches' names are not meant as classes.
        scores["notes"].clear()
    scores["batches"] = [
        batch_report(*pair, model.adapter, model.watch) for pair in zip(batches, verdicts, strict=True)
    ]
    scores["drift"] = any(batch["looks_like"] == "neither" for batch in scores["batches"])

    left_out = out.with_suffix(".skipped.csv")
    if domain.skipped:
        scores["notes"].append(f"Inputs left out: {len(domain.skipped):,}; {left_out} names each.")
    if processes.is_main():
        write_csv(out, after)
        write_json(out.with_suffix(BATCHES_SUFFIX), {"drift": None, "batches": None} | scores)
        left_out.unlink(missing_ok=True)
        if domain.skipped:
            write_csv(left_out, pd.DataFrame(domain.skipped))
    return after, scores


def _extracted(model: AdaptedModel, domains: list[Domain]) -> tuple[Domain, list[Domain]]:
    """All inputs as one, and in batches: each folder, list or feature file, and single images in a row."""
    if any(domain.files is None for domain in domains):
        batches = [model.extract(domain) for domain in domains]
        return merge(batches), batches
    merged = merge(domains)  # One bad file among many named ones is then only left out.
    names = [_SINGLE if d.files == [Path(d.name)] else d.name for d in domains for _ in d.items]
    batch_of, whole = dict(zip(merged.items, names, strict=True)), model.extract(merged)
    groups = groupby(range(len(whole)), lambda row: batch_of[whole.items[row]])
    return whole, [replace(whole.take(list(rows)), name=name) for name, rows in groups]


def _check_output(out: Path) -> None:
    """Only earlier predictions are ever replaced: never an input, a label file or a run's weights."""
    if out.exists() and not out.is_file():
        raise UserError(f"{out} is not a file; `out` is the CSV to write, such as predictions.csv.")
    if out.is_file() and out.stat().st_size > 0:
        with out.open("rb") as file:
            if file.readline(100).strip().removesuffix(b",unknown") != b"item,prediction,confidence":
                raise UserError(
                    f"{out} exists and holds something other than predictions; choose another `out`."
                )
