"""How often a run agrees with the model that it was given, and its export with the run."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from adapt import AdaptedModel, Settings, export_run, run_adaptation
from adapt.runs.outputs import REPORT
from evals.deployment.models import MODELS, own_predictions, trained
from evals.deployment.options import Agreement
from evals.deployment.samples import listed, shuffled
from shared import seeds
from shared.data.domain import Domain
from shared.data.inputs import read_domain
from shared.messages import log

EXPORT_IMAGES = 200


def agreement(options: Agreement) -> pd.DataFrame:
    """In percent of the target's images. The owner's predictions use none of our code."""
    source, target = (
        shuffled(read_domain(path), options.images) for path in (options.source, options.target)
    )
    old, new = ([Image.open(file).convert("RGB") for file in d.files or ()] for d in (source, target))
    classes, items = source.classes, listed(target, options.out / "target.csv")
    rows = {}
    for name in (
        name for name in [*MODELS, "default backbone"] if any(p in name for p in options.models or [""])
    ):
        out, row = options.out / name.replace(" ", "-"), {}
        if name in MODELS:
            with seeds.seeded(0, name):
                pair = trained(
                    MODELS[name](len(classes), options.image_size), old, [*map(classes.index, source.labels)]
                )
            model = _finished(Settings(model=pair, classes=classes, target=items, out=out), out)
            found = model.predict(model.extract(target), adapted=False).prediction
            row["source only"] = 100 * np.mean(found == np.array(classes)[own_predictions(pair, new)])
        else:
            sources = (listed(source, options.out / "source.csv"),)
            model = _finished(Settings(source=sources, target=items, image_size=112, out=out), out)
        rows[name] = row | _of_export(model, target, new[:EXPORT_IMAGES], out.with_suffix(".onnx"))
        log.info(f"{name}: {pd.Series(rows[name]).round(1).to_dict()}")
    return pd.DataFrame(rows).T


def _finished(settings: Settings, out: Path) -> AdaptedModel:
    """An interrupted measurement goes on with the runs that it has made."""
    return AdaptedModel(out) if (out / REPORT).exists() else run_adaptation(settings)


def runtimes(path: Path, batch: int = 0) -> dict[str, Callable[[np.ndarray], Any]]:
    """Each takes a batch and gives `probabilities` and `unknown`. OpenVINO may have its `batch` fixed."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would report the import.
    import onnxruntime
    import openvino

    onnxruntime.disable_telemetry_events()
    options, threads = onnxruntime.SessionOptions(), {"INFERENCE_NUM_THREADS": torch.get_num_threads()}
    options.intra_op_num_threads = torch.get_num_threads()
    session, core = onnxruntime.InferenceSession(path, options), openvino.Core()
    model = core.read_model(path)
    if batch:
        model.reshape([batch, -1, -1, 3])
    return {
        "onnxruntime": lambda images: session.run(None, {"images": images}),
        "OpenVINO": core.compile_model(model, "CPU", threads),
    }


def _of_export(
    model: AdaptedModel, target: Domain, images: list[Image.Image], path: Path
) -> dict[str, float]:
    if not path.exists():
        export_run(model.run.folder, path)
    expected = model.predict(model.extract(target)).prediction[: len(images)]
    found = {
        name: np.concatenate([run(np.asarray(image)[None])[0] for image in images])
        for name, run in runtimes(path).items()
    }
    row = {name: 100 * np.mean(expected == np.array(model.classes)[p.argmax(1)]) for name, p in found.items()}
    return row | {"largest gap": 100 * np.abs(found["onnxruntime"] - found["OpenVINO"]).max()}
