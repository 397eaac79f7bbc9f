"""The evaluation as JSON and as a page."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from evals.translation.samples import Samples
from evals.translation.scores import nearest_training, rows_of
from shared.metrics.judges import Judge
from shared.reports.pages import write_page
from shared.runs.atomic import write_json

COLUMNS = {
    "gap_closed": ("Gap closed", ".3f"),
    "kid": ("KID", ".2f"),
    "frechet": ("Fréchet", ".0f"),
    "fid": ("FID", ".1f"),
    "anatomy": ("Anatomy %", ".1f"),
    "ssim": ("SSIM", ".3f"),
    "psnr": ("PSNR", ".2f"),
    "l2": ("L2", ".3f"),
    "lpips": ("LPIPS", ".3f"),
    "structure": ("Structure", ".4f"),
    "pose": ("Pose", ".3f"),
    "background": ("Background", ".3f"),
    "reidentification": ("Re-id %", ".1f"),
    "copy_median": ("Copy median", ".3f"),
    "copy_min": ("Copy min", ".3f"),
}
_SHOWN = 8
_BLOCKS = 2


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """`table` as text, under its headings."""
    return pd.DataFrame(
        {
            heading: ["-" if np.isnan(value) else format(value, spec) for value in table[column]]
            for column, (heading, spec) in COLUMNS.items()
            if column in table
        },
        index=table.index,
    )


def write_report(
    out: Path, title: str, samples: Samples, table: pd.DataFrame, notes: list[str], judge: Judge
) -> None:
    """Write `results.json`, where a missing or infinite figure is null, and `gallery.html`."""
    sets = {"inputs": samples.inputs, "real": samples.real, "training": samples.training}
    results = {
        "size": samples.inputs.shape[1],
        "judge": judge.name,
        "images": {name: 0 if images is None else len(images) for name, images in sets.items()},
        "rows": json.loads(table.to_json(orient="index")),
        "notes": notes,
        "skipped": [asdict(entry) for entry in samples.skipped],
    }
    write_json(out / "results.json", results)

    shown = np.linspace(0, len(samples.inputs) - 1, min(_SHOWN * _BLOCKS, len(samples.inputs))).astype(int)
    pictures = {name: images[shown] for name, images in rows_of(samples).items()}
    if samples.training is not None:
        name, outputs = list(samples.outputs.items())[-1]
        rows = nearest_training(outputs, samples.training, judge)[1]
        pictures[f"training image nearest to {name}"] = samples.training[rows[shown]]
    blocks = [
        {
            name: [Image.fromarray(i) for i in images[first : first + _SHOWN]]
            for name, images in pictures.items()
        }
        for first in range(0, len(shown), _SHOWN)
    ]
    values = {"heading": title, "results": results, "table": readable(table), "blocks": blocks}
    write_page(out / "gallery.html", "evals.translation", "evaluation.html", **values)
