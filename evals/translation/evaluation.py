"""Score a run on its held-out images, or any tool's outputs against their inputs."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from evals.metrics.networks import PARTS, Dino, Inception, Parts
from evals.translation.baselines import baselines
from evals.translation.options import Options
from evals.translation.report import write_report
from evals.translation.samples import Samples, from_folders, held_out
from evals.translation.scores import MetricNetworks, score
from shared.devices import choose_device
from shared.errors import UserError, require_positive
from shared.metrics.judges import Clip
from shared.nets.lpips import LPIPS, VGG
from shared.runs.folder import MANIFEST, Run
from shared.stages.origin import Origin
from translate.core.probe import shows_subjects
from translate.core.record import Record
from translate.core.runs import BUNDLED, find_run
from translate.domains import knows_its_images
from translate.model import Translator


def evaluate(options: Options) -> tuple[pd.DataFrame, list[str], Path]:
    """Write the results and the gallery. Return the table, its notes and their folder."""
    require_positive(steps=options.steps, limit=options.limit)
    if options.size < 16:
        raise UserError(f"`size` must be at least 16, not {options.size}.")
    if len(options.what) not in (1, 2):
        raise UserError("Give a run, or two folders: the inputs and the outputs.")
    device, name = choose_device(options.device), Path(options.what[-1]).resolve().name
    run = find_run(options.what[0]) if len(options.what) == 1 else None
    own = run.folder / "evaluation" if run and run.folder.parent != BUNDLED else None
    out = options.out or own or Path("runs", f"evaluation-{name}")
    if (out / MANIFEST).exists():
        raise UserError(f"{out} is a run, whose files this would overwrite; choose another `out`.")
    inception = None if options.inception is None else Inception(options.inception, device)
    if run is not None:
        samples = _samples_of_run(run, options)
    else:
        (inputs, outputs), real = map(Path, options.what), Path(options.target) if options.target else None
        samples = from_folders(inputs, outputs, real, options.training, options.limit, options.size)
    used = trained_against(run) if run else set()
    networks = MetricNetworks(
        Clip(device),
        None if options.quick else Dino(device),
        Parts(device) if shows_subjects([samples.inputs], device) else None,
        None if options.quick or VGG in used else LPIPS(),
        inception,
    )
    table, notes = score(samples, networks), _notes(run, samples, used)
    write_report(out, name, samples, table, notes, networks.judge)
    return table, notes, out


def _samples_of_run(run: Run, options: Options) -> Samples:
    translators = [Translator.open(run, stage, options.device) for stage in options.stage or [None]]
    if all(translator.model.distilled for translator in translators):
        translators[0].check(options.steps, options.solver, reverse=False, trajectory=False)
    moved = Origin(None, options.source, options.target) if options.source or options.target else None
    samples = held_out(run, options.limit, options.data_root, moved, options.size)
    if options.baselines:
        if translators[0].record.space != "tokens" or samples.source is None or samples.training is None:
            raise UserError("`baselines` need a run on tokens, and the images that it was trained on.")
        for name, baseline in baselines(translators[0], samples.source, samples.training).items():
            samples = samples.with_outputs(baseline, None, "euler", options.seed, name)
    for translator in translators:
        way = replace(options, steps=None, solver="euler") if translator.model.distilled else options
        samples = samples.with_outputs(translator, way.steps, way.solver, options.seed)
    return samples


def trained_against(run: Run) -> set[str]:
    """The pretrained networks in the losses of a run on pixels."""
    networks = {run.stages.get("classifier", {}).get("backbone")} - {None}
    if (last := run.stages.get("distill")) and last["loss"] != "l2":
        networks |= {n["backbone"] for n in last["critic"]["networks"]} if last["loss"] == "critic" else {VGG}
    return networks


def _notes(run: Run | None, samples: Samples, used: set[str]) -> list[str]:
    notes, found = [], 0 if samples.training is None else len(samples.training)
    if run is not None and found < (trained := Record.of(run).target.images):
        notes.append(
            f"Only {found:,} of the run's {trained:,} target images were found to check copying against."
        )
    if run is not None and not knows_its_images(run):
        notes.append(
            "A packed run has no record of its images, so the held-out ones were not checked against them."
        )
    if PARTS in used:
        notes.append(f"The model was trained against {PARTS}, on which anatomy and pose are measured.")
    if VGG in used:
        notes.append("LPIPS is left out, because the model was trained against its network.")
    if samples.real is None:
        notes.append("Realism needs real images of the target domain: give `target`.")
    elif min(len(samples.inputs), len(samples.real)) < 100:
        notes.append("With under 100 images, realism figures are noisy; they need at least two.")
    return notes
