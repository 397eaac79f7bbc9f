"""Plots as files."""

from pathlib import Path

from matplotlib.figure import Figure

from shared.runs.atomic import atomic_path


def save_figure(path: Path, figure: Figure) -> None:
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=110, bbox_inches="tight")
