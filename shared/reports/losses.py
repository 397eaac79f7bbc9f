"""A run's losses as curves."""

import pandas as pd
from matplotlib.figure import Figure

from shared.runs.folder import Run
from shared.training.loop import read_losses


def loss_curves(run: Run) -> Figure | None:
    """One panel for each stage that has logged anything."""
    logs = {stage: pd.DataFrame(records) for stage in run.stages if (records := read_losses(run.log(stage)))}
    if not logs:
        return None
    figure = Figure(figsize=(3.2 * len(logs), 2.6), layout="constrained")
    for place, (stage, losses) in enumerate(logs.items(), 1):
        axes = figure.add_subplot(1, len(logs), place, title=stage, xlabel="step")
        smooth = losses.set_index("step").rolling(max(1, len(losses) // 50), min_periods=1).mean()
        axes.plot(smooth, label=list(smooth.columns), linewidth=1, marker="." if len(losses) < 20 else "")
        axes.legend(frameon=False, fontsize=8)
    return figure
