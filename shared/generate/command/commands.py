"""Each subcommand: from its flags to the library, and to one line for the user."""

from typing import Any

import numpy as np

from shared import processes
from shared.data.images import find_images
from shared.errors import UserError, require_positive
from shared.generate import editing
from shared.generate.command import outputs
from shared.generate.command.options import Distill, Edit, Interpolate, Invert, Reflow, Sample, Train, Using
from shared.generate.first_flow import train_flow
from shared.generate.opening import KIND, open_pretrained, open_run
from shared.generate.real_images import named_data
from shared.generate.refitting import distill_run, reflow_run
from shared.generate.settings import FlowSettings
from shared.messages import log
from shared.reports.pictures import image_grid
from shared.runs.folder import Run
from shared.stages.model import FlowModel, choose_stage

_ONE_SOURCE = "Give either a run's folder or --from with a pretrained model."


def dispatch(options: Any) -> None:
    training: dict[type, Any] = {Train: train, Reflow: refit, Distill: refit}
    using: dict[type, Any] = {Sample: sample, Invert: invert, Interpolate: interpolate, Edit: edit}
    if type(options) in training or processes.is_main():
        (training | using)[type(options)](options)


def train(options: Train) -> None:
    data = named_data(options.data, options.data_root)
    run = train_flow(options.out, options, data, options.pretrained, options.device)
    log.info("Stage 'flow' is finished in %s.", run.folder)


def refit(options: Reflow | Distill) -> None:
    options.check()
    data, folder = named_data(options.data, options.data_root), options.run or options.out
    if (options.run is None) == (options.pretrained is None):
        raise UserError(_ONE_SOURCE)
    if folder is None:
        raise UserError("With --from, give the new run's folder as --out.")
    if options.pretrained is not None:
        train_flow(folder, FlowSettings(preset=options.preset), data, options.pretrained, options.device)
    work: Any = reflow_run if isinstance(options, Reflow) else distill_run
    stage = work(folder, options, options.out, data, options.device)
    log.info("Stage '%s' is finished in %s.", stage, options.out or folder)


def sample(options: Sample) -> None:
    require_positive(count=options.count)
    generator = _open(options, invertible=options.guesses)
    seeds = range(options.seed, options.seed + options.count)
    grid = outputs.write_samples(generator, seeds, options.out)
    print(f"Wrote {grid}, and each image in samples/ beside it.")
    if options.guesses:
        guesses = image_grid(list(editing.end_guesses(generator, seeds[:8])))
        print(f"Wrote {outputs.write_image(generator, guesses, options.out / 'guesses')}.")


def invert(options: Invert) -> None:
    files = [file for path in options.images for file in find_images(path)]
    if not files:
        raise UserError("Give --images at least one file or folder.")
    table, grid = outputs.write_inversions(_open(options, invertible=True), files, options.out)
    print(
        f"Reconstructed {table['rmse'].count()} of {len(table)} images: RMSE {table['rmse'].mean():.4f}, "
        f"PSNR {table['psnr'].mean():.1f} dB. See {grid} and {grid.stem}.csv."
    )


def interpolate(options: Interpolate) -> None:
    generator = _open(options, invertible=options.images is not None)
    if options.images is None:
        first, second = generator.noise(options.seeds)
    else:
        generator = generator.two_way()
        images = np.stack([outputs.read_fitted(generator, path) for path in options.images])
        first, second = generator.invert(generator.codec.encode(images))
    frames = editing.interpolate(generator, first, second, options.frames)
    print(f"Wrote {outputs.write_image(generator, image_grid([frames]), options.out / 'interpolation')}.")


def edit(options: Edit) -> None:
    if len(options.images) not in (1, 2):
        raise UserError(f"Give --images two files to stitch, or one, not {len(options.images)}.")
    generator = _open(options, invertible=True)
    images = [outputs.read_fitted(generator, path) for path in options.images]
    image = editing.stitch(images[0], images[-1], options.seam, options.split)
    print(f"Wrote {outputs.write_edits(generator, image, options)}, and each edit in edits/ beside it.")


def _open(options: Using, invertible: bool) -> FlowModel:
    require_positive(steps=options.steps)
    if (options.run is None) == (options.pretrained is None):
        raise UserError(_ONE_SOURCE)
    if options.run is not None:
        run = Run.open(options.run, KIND)
        stage = choose_stage(run, options.stage, invertible, options.steps, options.solver)
        log.info("Using stage '%s'.", stage)
        generator = open_run(run.folder, stage, options.device, options.precision)
    elif options.stage is not None:
        raise UserError("A pretrained model has no stages; leave --stage out.")
    else:
        generator = open_pretrained(str(options.pretrained), options.device, options.precision)
    return generator.using(options.steps, options.solver)
