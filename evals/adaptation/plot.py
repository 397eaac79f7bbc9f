"""Each method's gain over the source classifier, task by task."""

import pandas as pd
from matplotlib.figure import Figure

from evals.adaptation.scoring import ROW_OF, SOURCE_ONLY
from evals.adaptation.tables import MEASURED

_MARKERS = dict(zip(list(ROW_OF.values())[1:], "sDv^o", strict=True))


def gains_figure(table: pd.DataFrame) -> Figure:
    datasets = list(table[table.origin == MEASURED].groupby("dataset", sort=False))
    heights = [1.2 + 0.3 * rows.task.nunique() for _, rows in datasets]
    figure = Figure(figsize=(8.5, sum(heights)), layout="constrained")
    panels = figure.subplots(len(datasets), squeeze=False, height_ratios=heights)[:, 0]
    for panel, (name, rows) in zip(panels, datasets, strict=True):
        before = rows[rows.row == SOURCE_ONLY].set_index("task").accuracy
        places = range(len(before))
        panel.axvline(0, color="0.3", linewidth=1, label=SOURCE_ONLY)
        for colour, (method, marker) in enumerate(_MARKERS.items()):
            scores = rows[rows.row == method].set_index("task").reindex(before.index)
            if scores.accuracy.notna().any():
                gains, errors = scores.accuracy - before, scores.error.fillna(0)
                panel.errorbar(
                    gains, places, xerr=errors, fmt=marker, color=f"C{colour}", alpha=0.85, label=method
                )
        panel.set_yticks(
            places, [f"{task} ({value:.1f}%)" for task, value in before.items()], parse_math=False
        )
        panel.set_ylim(len(before) - 0.5, -0.5)
        panel.grid(axis="y", color="0.9")
        panel.set_xlabel("Points of accuracy gained over source only")
        panel.set_title(f"{name}: {rows.backbone.iloc[0]}, {rows.tuning.iloc[0]}", size=10, parse_math=False)
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure
