"""Train a translator, stage by stage, in a run folder."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from shared import processes
from shared.data.cache import cache_key
from shared.data.data_root import require_root_used
from shared.data.datasets.image_sets import ImageSet
from shared.data.images import content_digest
from shared.devices import choose_device
from shared.errors import UserError
from shared.messages import log
from shared.runs.folder import MANIFEST, Run
from shared.runs.settings import plain
from shared.stages.origin import Origin
from shared.stages.pairs import Ends
from shared.stages.runner import Runner
from translate.core.probe import content_of
from translate.core.record import Record, Side
from translate.core.runs import find_run
from translate.core.training import Job, Training
from translate.domains import record_seen
from translate.gallery import Gallery
from translate.kinds import KINDS, choose_space
from translate.names import KIND, STAGES, Space
from translate.recipes import Preset
from translate.timing import announce


def train_translator(
    origin: Origin,
    recipe: Preset,
    out: Path | str,
    *,
    stages: Collection[str] = STAGES,
    steps: int | None = None,
    seed: int = 0,
    checkpoint_every: int | None = None,
    device: str = "auto",
    compile: bool = True,
    space: Space | None = None,
    decoder: str = "auto",
    init: Path | str | None = None,
) -> Run:
    """Run `stages`, and those that they need, in `out`. Finished stages are kept; others resume.

    `steps` caps every stage, for a quick trial. By default the `space` is chosen from the images.
    `decoder` is "auto", "new" or a run to take it from. Training goes on from the run `init`, if given.
    """
    out, sets = Path(out), origin.open()
    require_root_used(origin.root, [images.dataset for images in sets if images.dataset])
    earlier = processes.on_main(lambda: Run.open(out, KIND) if (out / MANIFEST).is_file() else None)
    job = Job(out, choose_device(device), seed, steps, earlier, find_run(init) if init else None, decoder)
    space, training = _prepare(recipe, sets, job, space)
    if unknown := set(stages) - {*STAGES, *(stage.name for stage in training.plan(stages))}:
        raise UserError(f"This run is on {space}, where there is no stage '{min(unknown)}'.")
    record = _record(space, training, sets)

    with Run.start(out, KIND, training.recipe.common, record) as run:
        gallery = Gallery(run, training, sets[0].held_out)
        ends = Ends(lambda indices: training.pairing.starts(indices), str(run.config))
        runner = Runner(run, job.device, lambda _: ends, gallery.update, compile, checkpoint_every)
        todo = runner.pending(training.plan(stages, run.finished()))
        processes.on_main(lambda: training.keep_in(run))
        announce(run, training, todo)
        origin.note_in(run, [entry for pixels in training.pixels for entry in pixels.skipped])
        seen = [pixels.array for pixels in training.seen]
        processes.on_main(lambda: record_seen(run, *seen, inherited=training.teachers))
        processes.on_main(gallery.write)
        runner.train(todo)
        processes.on_main(lambda: shutil.rmtree(run.folder / "pairs", ignore_errors=True))
    return run


def _prepare(
    preset: Preset, sets: Sequence[ImageSet], job: Job, space: Space | None
) -> tuple[Space, Training]:
    """Choose the kind of translator, once."""
    reason = "as was chosen"
    if space is None and (settled := job.earlier or job.init):
        space, reason = Record.of(settled).space, f"like {settled.folder}"
    if space is None:
        size = max(recipe.size for recipe in preset.recipes.values())
        space, reason = choose_space(preset.recipes, lambda: content_of(sets, size, job.device))
    recipe = preset.recipe(space, reason)
    if job.init and Record.of(job.init).space != space:
        raise UserError(f"{job.init.folder} has no flow on {space} to go on from.")
    if job.decoder != "auto" and "decoder" not in recipe.stages:
        raise UserError(f"This run is on {space}, {reason}, where there is no `decoder`.")
    log.info(f"The flow runs on {space}, {reason}, at {recipe.size} px.")
    if not all(images.mirror for images in sets):
        recipe = replace(recipe, augment="none")
    training = KINDS[space].training.prepare(recipe, sets, job)
    common = plain(training.recipe.common)
    if job.init and any(job.init.config.get(name) != common.get(name) for name in ("network", "size")):
        raise UserError(
            f"{job.init.folder} has another network or size; give the `preset` and `size` it had."
        )
    return space, training


def _record(space: Space, training: Training, sets: Sequence[ImageSet]) -> Record:
    job = training.job
    source, target = (
        Side(images.name, len(pixels.files), cache_key(*map(content_digest, pixels.files)))
        for images, pixels in zip(sets, training.pixels, strict=True)
    )
    if source.content == target.content:
        raise UserError("The source and the target are the same images.")
    trial = Record.of(job.earlier).trial if job.earlier else job.cap is not None
    size = training.recipe.size
    return Record(source, target, size, seed=job.seed, space=space, trial=trial, **training.recorded)
