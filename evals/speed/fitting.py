"""Fitting and predicting: our adapters beside the paper's recipe and skada's adapters."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from adapt.estimators.baselines import PAPER_STEPS
from adapt.features.classifier import SourceClassifier
from adapt.methods import make_adapter
from adapt.runs.features import extract
from adapt.runs.problem import read_problem
from adapt.settings import Settings
from evals.adaptation.other_methods import Skada, find_method
from evals.adaptation.scoring import ROW_OF, accuracy
from evals.speed.options import Options
from evals.speed.timing import timed
from shared.errors import UserError
from shared.messages import log


def measure(options: Options) -> pd.DataFrame:
    """Seconds include training the source classifier. By default the task is digits, plain to ink."""
    settings = Settings(device=options.device)
    if options.features is not None:
        settings = replace(settings, source=(str(options.features[0]),), target=str(options.features[1]))
    features = extract(read_problem(settings))
    source, target = features.source, features.target
    if not target.classes:
        raise UserError("`features` takes two .npz files with features and labels.")
    data = source.matrix.astype(np.float32), np.array(source.labels), target.matrix.astype(np.float32)

    def ours(method: str, steps: int | None = None) -> np.ndarray:
        return make_adapter(method, device=options.device, steps=steps).fit(*data).predict(data[2])

    def row(name: str, *work: Any) -> dict[str, Any]:
        seconds, predictions = timed(*work)
        return {"method": name, "seconds": seconds, "accuracy": accuracy(predictions, target.labels)}

    ours("flow", steps=1)  # loads the libraries
    rows = [row(ROW_OF[name], ours, name) for name in ("none", "flow", "mean", "coral", "ot")]
    if find_spec("skada") is None:
        log.info("skada is not installed, so its adapters are left out")
    else:
        for name in ("CORALAdapter", "LinearOTMappingAdapter", "SubspaceAlignmentAdapter"):
            rows.append(row(f"skada {name}", _skada, name, *data))
    rows.append(row("paper", ours, "paper") if options.full_paper else _paper_estimate(options, *data))
    table = pd.DataFrame(rows)
    return table.assign(times_faster_than_paper=rows[-1]["seconds"] / table.seconds)


def _paper_estimate(
    options: Options, source: np.ndarray, labels: np.ndarray, target: np.ndarray
) -> dict[str, Any]:
    """Every step costs the same, so a short fit gives the time of the long one, though not its accuracy."""
    steps, rows = (20, target[:8]) if options.quick else (2_000, target)
    fixed, classifier = timed(SourceClassifier().fit, source, labels)
    adapter = make_adapter("paper", classifier, device=options.device, steps=steps)
    training, predicting = timed(adapter.fit, source, labels, target)[0], timed(adapter.predict, rows)[0]
    seconds = fixed + training * PAPER_STEPS / steps + predicting * len(target) / len(rows)
    return {"method": f"paper (scaled up from {steps:,} steps)", "seconds": seconds}


def _skada(name: str, source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> np.ndarray:
    settings: dict[str, dict[str, Any]] = {
        "SubspaceAlignmentAdapter": {"n_components": min(128, *source.shape, len(target))},
        # Its default ridge gives NaN with fewer rows than features.
        "LinearOTMappingAdapter": {"reg": float(source.var(axis=0).mean())},
    }
    return Skada(find_method(name)(**settings.get(name, {}))).fit(source, labels, target).predict(target)
