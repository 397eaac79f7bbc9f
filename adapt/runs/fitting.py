"""Fit a run's adapter on its features and the labels that the user has given."""

import json
import shutil

import numpy as np

from adapt import methods
from adapt.runs import encoder
from adapt.runs.answers import write_answers
from adapt.runs.features import Features
from adapt.runs.local import FITTED_ON
from adapt.runs.own_model import OwnModel
from adapt.settings import Settings
from shared import processes
from shared.data.cache import cache_key
from shared.data.features.large_arrays import array_digest
from shared.messages import log
from shared.runs.atomic import write_text
from shared.runs.folder import Run


def fit_run(
    features: Features, answers: dict[str, str], own: OwnModel | None, settings: Settings, run: Run
) -> None:
    """Leave in the run an adapter for exactly these features and answers."""
    source, target = features.source, features.target
    given = [answers.get(item) for item in target.items] if answers else None
    head, classes = (own.head, own.classes) if own else (None, None)
    weights = [array_digest(part.detach().numpy()) for part in head.parameters()] if head else None
    labels = json.dumps([source.labels, given, classes, weights, methods.FORMAT])
    inputs = cache_key(array_digest(source.matrix), array_digest(target.matrix), labels)
    record = run.folder / FITTED_ON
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
        record.unlink(missing_ok=True)
        if own is not None and not settings.finetune:
            encoder.save_backbone(run.weights(encoder.STAGE), own.backbone)
        methods.save_adapter(adapter, run.folder)
        write_answers(run.folder, answers)
        write_text(record, inputs)
        for finished in checkpoints.parent.glob("adapter-" + "[0-9a-f]" * 8 + "*"):
            shutil.rmtree(finished)

    processes.on_main(save)
