"""Fit a run's adapter on its features and the labels that the user has given."""

import json
import shutil
from itertools import count

import numpy as np

from adapt import methods
from adapt.own.model import OwnModel
from adapt.runs import encoder
from adapt.runs.answers import GivenLabels
from adapt.runs.features import Features
from adapt.runs.local import FITTED_ON, remember_settings
from adapt.runs.model import PREDICTIONS, REPORT_DATA, RESULTS
from adapt.runs.outputs import REPORT
from adapt.settings import Settings
from shared import processes
from shared.data.cache import cache_key
from shared.data.features.large_arrays import array_digest
from shared.messages import log
from shared.runs.atomic import write_text
from shared.runs.folder import Run

EARLIER = "earlier"


def fit_run(
    features: Features, answers: GivenLabels, own: OwnModel | None, settings: Settings, run: Run
) -> None:
    """Leave in the run an adapter for exactly these features and answers."""
    source, target = features.source, features.target
    given = [answers.by_item.get(item) for item in target.items] if answers.by_item else None
    head, classes = (own.head, own.classes) if own else (None, None)
    weights = [array_digest(part.detach().numpy()) for part in head.parameters()] if head else None
    labels = json.dumps([source.labels, given, classes, weights, methods.FORMAT])
    inputs = cache_key(array_digest(source.matrix), array_digest(target.matrix), labels)
    record = run.folder / FITTED_ON
    processes.on_main(lambda: remember_settings(run, settings))
    fitted_on = processes.on_main(lambda: record.exists() and record.read_bytes())
    if fitted_on == inputs.encode() and run.weights("adapter").exists():
        log.info("The adapter is already fitted on these features")
        return

    log.info(f"Fitting {settings.method}: {len(source):,} source and {len(target):,} target items")
    checkpoints = run.folder / "checkpoints" / f"adapter-{inputs[:8]}"  # short, for Windows
    options = {"steps": settings.steps, "checkpoints": checkpoints, "classes": classes}
    adapter = methods.make_adapter(settings.method, head, settings.seed, settings.device, **options)
    adapter.fit(source.matrix if len(source) else None, np.array(source.labels), target.matrix, given)

    def save() -> None:
        if record.exists():
            _keep_earlier(run)
        record.unlink(missing_ok=True)
        if own is not None and not settings.finetune:
            encoder.save_backbone(run.weights(encoder.STAGE), own.backbone)
        methods.save_adapter(adapter, run.folder)
        write_text(record, inputs)
        for finished in checkpoints.parent.glob("adapter-" + "[0-9a-f]" * 8 + "*"):
            shutil.rmtree(finished)

    processes.on_main(save)


def _keep_earlier(run: Run) -> None:
    """Set the present fit aside in earlier/1, earlier/2 and so on, each of which opens as a run."""
    place = next(path for number in count(1) if not (path := run.folder / EARLIER / str(number)).exists())
    partial = place.with_name(".copying")
    partial.mkdir(parents=True, exist_ok=True)
    outputs = [run.folder / name for name in (RESULTS, PREDICTIONS, REPORT, REPORT_DATA)]
    for path in {
        run.folder / FITTED_ON,
        *run.folder.glob("*.json"),
        *run.folder.glob("*.safetensors"),
        *outputs,
    }:
        if path.exists():
            shutil.copyfile(path, partial / path.name)
    partial.rename(place)
    for path in outputs:  # They would describe another adapter if the run stopped before it wrote its own.
        path.unlink(missing_ok=True)
    log.info(f"The earlier fit is kept in {place}")
