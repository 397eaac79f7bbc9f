"""The tables, results and report of a fitted run. Only the report holds pictures, and none a local path."""

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adapt.report.data import ReportData, reference_rows
from adapt.report.page import write_report
from adapt.runs.answers import ANSWERS, GivenLabels
from adapt.runs.features import Features
from adapt.runs.local import LocalInputs
from adapt.runs.model import PREDICTIONS, REPORT_DATA, RESULTS, AdaptedModel
from adapt.runs.review import write_review
from adapt.runs.wording import advice
from adapt.settings import Settings
from shared.data.cache import cache_folder
from shared.reports.spreadsheets import write_csv
from shared.runs.atomic import write_json

RESULTS_FORMAT = 2
REPORT = "report.html"
_LISTED_CONFLICTS = 200
_PICTURES = 24


def write_outputs(model: AdaptedModel, features: Features, answers: GivenLabels, settings: Settings) -> None:
    folder, source, target = model.run.folder, features.source, features.target
    before, after, scores = model.evaluate(target, also_in_source=features.also_in_source)
    review = after.iloc[model.adapter.review_order_]
    unknown = after[after.unknown >= 0.5].sort_values("unknown", ascending=False, kind="stable")
    skipped = source.skipped + target.skipped
    counts = {
        "source": len(source),
        "target": len(target),
        "skipped": len(skipped),
        "changed": int((before.prediction != after.prediction).sum()),
        "unknown": len(unknown),
        "labelled": sum(item in answers.by_item for item in target.items),
        "also_in_source": len(features.also_in_source),
        "conflicting_labels": len(features.conflicts),
    }
    scores["notes"] += _notes(model, features, answers, counts)
    shares = after.prediction.value_counts(normalize=True)
    if "accuracy" not in scores and shares.iloc[0] >= 0.75:
        scores["notes"].append(
            f"{shares.iloc[0]:.0%} of the predictions are {shares.index[0]}, so the accuracy says little "
            "about the other classes."
        )
    scores["notes"] += write_review(folder, review, target, answers, model.classes)
    estimate = model.adapter.estimated_accuracy_
    assert estimate is not None
    accuracy = scores.get("accuracy", {}).get(settings.method, estimate["value"])
    found = {
        "skipped": [asdict(entry) for entry in skipped],
        "conflicting_labels": features.conflicts[:_LISTED_CONFLICTS],
        "notes": scores["notes"],
    }
    results = {
        "format": RESULTS_FORMAT,
        **model.run.config,
        "estimated_accuracy": estimate,
        "advice": advice(accuracy, counts, len(model.classes), model.adapter.learns_from_labels),
        "classes": model.classes,
        "counts": counts,
        **scores,
        "decision": asdict(model.adapter.decision_),
        **_without_folders(found, _folders(settings)),
    }
    write_csv(folder / PREDICTIONS, after.iloc[np.argsort(features.order)])
    ReportData.of(source, target, model.adapter).save(folder / REPORT_DATA)
    write_json(folder / RESULTS, results)

    shown = pd.concat([review.head(_PICTURES), unknown.head(_PICTURES)]).index
    pictures = {target.items[row]: str(target.files[row].absolute()) for row in shown} if target.files else {}
    references = [str(source.files[row].absolute()) for row in reference_rows(source)] if source.files else []
    LocalInputs(settings, references, pictures).save(model.run)
    write_report(folder / REPORT, model, target, before, after)


def _notes(
    model: AdaptedModel, features: Features, answers: GivenLabels, counts: dict[str, int]
) -> list[str]:
    notes = []
    if answers.absent:
        notes.append(
            f"Labelled images that are no longer in the target: {len(answers.absent):,}, such as "
            f"{answers.absent[0]}. {ANSWERS} keeps their labels in case they return."
        )
    if features.conflicts:
        example = " and ".join(f"{label} ({item})" for item, label in features.conflicts[0].items())
        notes.append(f"Images with two labels: {len(features.conflicts):,}, such as {example}.")
    if model.adapter.own_probabilities_:
        notes.append("Since nothing was moved, the confidences are your own model's probabilities.")
    if counts["skipped"]:
        notes.append(f"Inputs left out: {counts['skipped']:,}; {RESULTS} names each.")
    if model.run.config["dataset"] == "digits":
        notes.append("This shift is made, not natural: half of the digits were restyled.")
    return notes


def _folders(settings: Settings) -> list[str]:
    """The folders above the inputs, deepest first."""
    inputs = [settings.dataset, *settings.source, settings.target, settings.data_root, cache_folder() / "x"]
    paths = [Path(path) for path in inputs if path and Path(path).is_absolute()]
    above = {str(parent) for path in [*paths, Path.cwd() / "x"] for parent in path.parents[:-1]}
    return sorted(above, key=len, reverse=True)


def _without_folders(value: Any, folders: list[str]) -> Any:
    """`value` with every absolute path in its text made relative to the deepest of `folders` above it."""
    if isinstance(value, dict):
        return dict(
            zip(*(_without_folders(list(part), folders) for part in (value, value.values())), strict=True)
        )
    if isinstance(value, list):
        return [_without_folders(member, folders) for member in value]
    for folder in folders:
        value = re.sub(rf"(?<![\w.]){re.escape(folder + os.sep)}", "", value)
    return value
