"""The page that a person reads after a run, and its picture of the features moving."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.interpolate import make_interp_spline

from adapt.report.data import TIMES, ReportData, thumbnail
from adapt.settings import backbone_names
from shared.data.domain import Domain
from shared.reports.pages import write_page

_EXAMPLES = 12
_QUEUED = 24
_NAMED_CLASSES = 13
_LISTED_SKIPPED = 200


def write_report(path: Path, model: Any, target: Domain, before: pd.DataFrame, after: pd.DataFrame) -> None:
    """``model`` is an ``AdaptedModel``. ``before`` and ``after`` predict ``target``, unmoved and moved."""
    results = model.results
    changed = (before.prediction != after.prediction).to_numpy()
    sizes = {name: row["count"] for name, row in results.get("per_class", {}).items()}
    uneven = results.get("uneven")
    write_page(
        path,
        "adapt.report",
        "report.html",
        results=results,
        sources=results["source"] or [results.get("weights") or results["backbone"]],
        target=results["target"],
        backbone=" + ".join(backbone_names(results["backbone"])),
        maps={t: feature_map(model.report_data, t) for t in (0.0, 0.5, 1.0)},
        classes=sorted(
            sorted({*model.classes, *sizes}), key=lambda name: sizes.get(name, np.inf) if uneven else 0
        ),
        predicted_before=before.prediction.value_counts().to_dict(),
        predicted_after=after.prediction.value_counts().to_dict(),
        examples=_examples(model, target, changed),
        review=_rows(after.iloc[model.adapter.review_order_[:_QUEUED]], target),
        unknown=_rows(after[after.unknown >= 0.5].sample(frac=1, random_state=0).head(_QUEUED), target),
        references=len(model.report_data.references),
        skipped=results["skipped"][:_LISTED_SKIPPED],
    )


def _rows(table: pd.DataFrame, target: Domain) -> list[dict[str, Any]]:
    """Predictions with their pictures, if there are any."""
    files = target.files
    return [row | {"image": files and thumbnail(files[at])} for at, row in table.to_dict("index").items()]


def _examples(model: Any, target: Domain, changed: np.ndarray) -> list[dict[str, Any]]:
    """Target images picked at random without regard to labels; up to two thirds changed their prediction."""
    if target.files is None:
        return []
    shuffled = np.random.default_rng(0).permutation(len(target))
    rows = [*shuffled[changed[shuffled]][: 2 * _EXAMPLES // 3], *shuffled[~changed[shuffled]]][:_EXAMPLES]
    return [
        {
            "item": target.items[row],
            "label": target.labels[row] if "accuracy" in model.results else "",
            "image": thumbnail(target.files[row]),
            "explanation": model.explain(target.matrix[row]),
        }
        for row in rows
    ]


def feature_map(data: ReportData, t: float) -> Figure:
    """The map at time ``t`` in [0, 1], with the trail that each target feature has left.

    Pale discs are source features, coloured by class. Outlined dots are target features, coloured by
    their label if the source has it, else by their prediction.
    """
    classes = sorted({*data.source_labels, *data.target_predictions})
    if len(classes) <= 20:
        palette = np.array(colormaps["tab20"](np.r_[0:20:2, 1:20:2]))
    else:
        palette = colormaps["turbo"](np.arange(len(classes)) * 0.381966 % 1)  # Neighbours far apart.
    colour = dict(zip(classes, palette, strict=False))
    pairs = zip(data.target_labels, data.target_predictions, strict=True)
    target_colours = [colour.get(label, colour[prediction]) for label, prediction in pairs]
    travelled = make_interp_spline(TIMES, data.target_paths, k=1)(np.minimum(TIMES, t))

    figure = Figure(figsize=(4.6, 5.6))
    axes = figure.add_axes((0, 0.18, 1, 0.82))
    source_colours = [colour[label] for label in data.source_labels]
    x, y = data.source_points.T
    axes.scatter(x, y, s=70, c=source_colours, alpha=0.22, linewidths=0)
    trails = list(travelled.transpose(1, 0, 2))
    axes.add_collection(LineCollection(trails, colors=target_colours, linewidths=0.5, alpha=0.25))
    x, y = travelled[-1].T
    axes.scatter(x, y, s=16, c=target_colours, edgecolors="#1c2330", linewidths=0.5, zorder=3)
    axes.update_datalim(data.target_paths.reshape(-1, 2))  # The same frame at every time.
    axes.autoscale_view()
    axes.set_axis_off()
    keys = [Line2D([], [], ls="", marker="o", mfc="white", mec="#1c2330", ms=4, label="target")]
    if data.source_labels:
        keys.append(Line2D([], [], ls="", marker="o", color="grey", alpha=0.3, ms=8, label="source"))
    named = [name for name, _ in Counter(data.target_predictions).most_common(_NAMED_CLASSES)]
    for name in sorted(classes if len(classes) <= _NAMED_CLASSES else named):
        keys.append(Line2D([], [], ls="", marker="s", color=colour[name], label=f" {name[:15]}"))
    if len(classes) > _NAMED_CLASSES:
        keys.append(Line2D([], [], ls="", label=f"and {len(classes) - len(named)} more"))
    legend = figure.legend(
        handles=keys,
        loc="lower center",
        ncols=4,
        frameon=False,
        fontsize=9,
        columnspacing=0.6,
        handletextpad=0.1,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # A class may have dollar signs in its name.
    return figure
