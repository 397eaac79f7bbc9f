"""An adaptation run from start to end: read, extract, fit, predict, report."""

import json
import re
from collections import Counter
from pathlib import Path

from adapt.own import record
from adapt.own.model import OwnModel
from adapt.runs.answers import read_answers, take_answers
from adapt.runs.features import Features, OnProgress, extract
from adapt.runs.fitting import fit_run
from adapt.runs.local import completed
from adapt.runs.model import KIND, AdaptedModel
from adapt.runs.outputs import write_outputs
from adapt.runs.problem import Problem, read_problem
from adapt.settings import Settings
from adapt.watch.storage import save_watch
from adapt.watch.watch import Watch
from shared import processes
from shared.data.cache import cache_key
from shared.devices import choose_device
from shared.messages import log
from shared.runs.atomic import write_json
from shared.runs.folder import Run


def run_adaptation(settings: Settings, on_progress: OnProgress = lambda done, what: None) -> AdaptedModel:
    """Do what ``python -m adapt.run`` does, and return the finished run.

    The same settings again resume the run, or refit it if the images or the given labels have changed.
    """
    on_progress(0.0, "Reading the data")
    given, settings = settings, completed(settings)
    problem = read_problem(settings, own=None if settings is given else _stored_model(settings))
    settings, config, own, classes = problem.settings, problem.config, problem.own, problem.classes
    choose_device(settings.device)
    names = [config["dataset"], *config["source"][:3], "to", config["target"], config["method"]]
    folder = settings.out or Path("runs", folder_name(names, problem.identity))
    read_answers(folder, settings.labels, problem.target, classes)  # bad labels leave no folder behind
    log.info(_describe(problem))
    with Run.start(folder, KIND, config) as run:
        answers = take_answers(folder, settings.labels, problem.target, classes)
        features = extract(problem, run, on_progress)
        del problem  # its features would stay in memory beside their copies
        on_progress(0.6, "Fitting")
        fit_run(features, answers, own, settings, run)
        on_progress(0.85, "Writing the report")
        model = AdaptedModel(run.folder, settings.device)
        processes.on_main(lambda: _prepare_for_service(model, features, own))
        processes.on_main(lambda: write_outputs(model, features, answers, settings))
    on_progress(1.0, "Done")
    return model


def folder_name(names: list[str | None], settings: object) -> str:
    """Readable ``names`` and a digest of the ``settings``, so that other settings get another folder."""
    words = [re.sub(r"\W+", "_", Path(name).stem)[:12] for name in names if name]
    return "-".join([*words, cache_key(json.dumps(settings, default=str))[:6]])


def _prepare_for_service(model: AdaptedModel, features: Features, own: OwnModel | None) -> None:
    """Add the watch, and what is known of the user's model."""
    save_watch(model.run, Watch.of(model.adapter, features.source, features.target, features.textures))
    if own is not None and own.head is not None:
        write_json(model.run.folder / record.FILE, own.record)


def _stored_model(settings: Settings) -> OwnModel | None:
    """A refit that repeats no settings takes the user's model from the run, and runs none of their code."""
    assert settings.out is not None
    return AdaptedModel(settings.out, settings.device).own if (settings.out / record.FILE).exists() else None


def _describe(problem: Problem) -> str:
    """What was read from where, for the user to check before the long work."""
    lines = []
    for domain in problem.domains:
        counts = Counter(label or "no label" for label in sorted(domain.labels))
        listed = ", ".join(f"{name} {count:,}" for name, count in counts.most_common()[:40])
        more = f", and {len(counts) - 40:,} more" if len(counts) > 40 else ""
        place = f"{domain.name} in {problem.root}" if problem.root else domain.name
        role = "Source" if any(domain is source for source in problem.sources) else "Target"
        lines.append(f"{role} {place}: {len(domain):,} items, {len(domain.classes)} classes ({listed}{more})")
    if (own := problem.own) is not None:
        head = f"a head for {', '.join(own.classes[:40])}" if own.classes else "no head"
        lines.append(f"{own.backbone.name} has {head}. Images are {own.backbone.preprocessing}")
    return "\n".join(lines)
