"""Train a translator, stage by stage, in a run folder."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from shared import processes
from shared.data.cache import cache_key
from shared.data.data_root import require_root_used
from shared.data.datasets.image_sets import ImageSet
from shared.data.images import content_digest
from shared.data.pixels.squares import Pixels, load_pixels
from shared.devices import choose_device
from shared.errors import UserError
from shared.messages import log
from shared.runs.folder import MANIFEST, Run
from shared.runs.settings import members, plain
from shared.runs.tensors import stored_checksum
from shared.stages.origin import Origin
from shared.stages.pairs import Ends
from shared.stages.runner import Runner
from translate.domains import record_seen, spread
from translate.gallery import SHOWN, Gallery
from translate.names import FLOW_STEPS, KIND, STAGES, Space
from translate.pixels.pairing import Pairing
from translate.pixels.stages import PixelStages
from translate.recipes import Recipe
from translate.runs import find_run, space_of, usable_stages
from translate.settings import capped
from translate.spaces import choose_space, content_of
from translate.timing import announce
from translate.tokens.donors import choose_donor
from translate.tokens.stages import TokenStages
from translate.tokens.survey import Survey


def train_translator(
    origin: Origin,
    recipe: Recipe,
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
    chosen, out, sets = choose_device(device), Path(out), origin.open()
    require_root_used(origin.root, [images.dataset for images in sets if images.dataset])
    earlier = processes.on_main(lambda: Run.open(out, KIND) if (out / MANIFEST).is_file() else None)
    start = None if init is None else find_run(init)
    if settled := earlier or start:
        space = space or space_of(settled)
    content = cache(lambda: content_of(sets, chosen))
    space, reason = choose_space(content, recipe, space)
    weights = None if start is None else _starting_weights(start, space)
    builder: PixelStages | TokenStages
    if space == "tokens":
        wish = str(init) if init and decoder == "auto" else decoder
        builder, pixels, config = _on_tokens(sets, recipe, steps, chosen, seed, weights, (wish, earlier, out))
    else:
        builder, pixels, config = _on_pixels(sets, recipe, steps, chosen, seed, weights)
        config["scenes"] = earlier.config.get("scenes") if earlier else content() == "whole scenes"
    log.info(f"The flow runs on {space}, {reason}, at {config['size']} px.")
    if start and (start.config["network"], start.config["size"]) != (
        plain(config["network"]),
        config["size"],
    ):
        raise UserError(f"{init} has another network or size; give the `preset` and `size` that it had.")
    config |= {"source": _describe(sets[0], pixels[0]), "target": _describe(sets[1], pixels[1]), "seed": seed}
    config |= {"init": weights and stored_checksum(weights)}
    config |= {"trial": earlier.config.get("trial") if earlier else steps is not None}
    if config["source"]["content"] == config["target"]["content"]:
        raise UserError("The source and the target are the same images.")
    held_out = load_pixels(spread(sets[0].held_out, min(SHOWN, steps or SHOWN)), config["size"]).array

    with Run.start(out, KIND, config) as run:
        builder = replace(builder, run=run)
        gallery = Gallery(run, np.array(held_out), chosen, min(16, builder.recipe.reflow.pairs.solver_steps))
        ends = Ends(lambda indices: builder.pairing.starts(indices), str(config))
        runner = Runner(run, chosen, lambda _: ends, gallery.update, compile, checkpoint_every)
        todo = runner.pending(builder.plan(stages, run.finished()))
        announce(run, builder, todo)
        origin.note_in(run, pixels[0].skipped + pixels[1].skipped)
        teachers = [other for other in (start, getattr(builder, "donor", None)) if other]
        processes.on_main(lambda: record_seen(run, pixels[0].array, pixels[1].array, inherited=teachers))
        processes.on_main(gallery.write)
        runner.train(todo)
        processes.on_main(lambda: shutil.rmtree(run.folder / "pairs", ignore_errors=True))
    return run


def _on_pixels(
    sets: Sequence[ImageSet],
    recipe: Recipe,
    cap: int | None,
    device: torch.device,
    seed: int,
    init: Path | None,
) -> tuple[PixelStages, list[Pixels], dict[str, Any]]:
    size = recipe.size
    if size % recipe.network.stride or size < 16:
        raise UserError(f"The size must be a multiple of {recipe.network.stride}, not {size}.")
    source, target = pixels = [load_pixels(images.train, size) for images in sets]
    recipe = recipe.resolved(len(source.files), cap)
    if not all(images.mirror for images in sets):
        recipe = replace(recipe, augment="none")
    builder = PixelStages(recipe, Pairing(source.array, target.array, recipe, seed), device, seed, init)
    if recipe.flow.eq20 > 0:  # refuse an unknown backbone or layer before the folder is made
        builder.feature_map()
    return builder, pixels, _shared_settings(recipe) | {"shape": (3, size, size), "sample_steps": FLOW_STEPS}


def _on_tokens(
    sets: Sequence[ImageSet],
    preset: Recipe,
    cap: int | None,
    device: torch.device,
    seed: int,
    init: Path | None,
    decoder: tuple[str, Run | None, Path],
) -> tuple[TokenStages, list[Pixels], dict[str, Any]]:
    assert preset.tokens is not None
    recipe = preset.tokens.fitted()
    if cap is not None:
        recipe = replace(capped(recipe, cap), images=min(recipe.images, 4 * cap))
    if not all(images.mirror for images in sets):
        recipe = replace(recipe, augment="none")
    source, target = pixels = [
        load_pixels(spread(images.train, recipe.images), recipe.size) for images in sets
    ]
    survey = Survey([source.files, target.files], recipe.size, recipe.encoder, device)
    donor = processes.on_main(lambda: choose_donor(*decoder, recipe, survey))
    network = recipe.network
    config = {"space": "tokens", "shape": (network.channels, network.grid, network.grid), "sample_steps": 16}
    config |= {"noise": recipe.noise * recipe.truncation}
    builder = TokenStages(recipe, (source, target), survey, device, seed, donor, init)
    return builder, pixels, _shared_settings(recipe) | config


def _shared_settings(recipe: Any) -> dict[str, Any]:
    """Those that belong to no one stage."""
    return {
        name: value
        for name, value in members(recipe).items()
        if name not in (*STAGES, "decoder", "polish", "tokens")
    }


def _starting_weights(run: Run, space: Space) -> Path:
    """On tokens the first flow, which the later stages only copy. On pixels the critic adds the most."""
    stages = usable_stages(run)
    if not stages or space_of(run) != space:
        raise UserError(f"{run.folder} has no finished flow on {space} to go on from.")
    return run.weights(stages[0 if space == "tokens" else -1])


def _describe(images: ImageSet, pixels: Pixels) -> dict[str, object]:
    content = cache_key(*map(content_digest, pixels.files))
    return {"name": images.name, "images": len(pixels.files), "content": content}
