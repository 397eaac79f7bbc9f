"""What the flow earns over a shift of the mean, Eq. 20 over L2, and many steps over one."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from evals.scenes.bench import SIZE, Bench, translated
from shared import seeds
from shared.data.pixels.batches import thumbnails
from shared.errors import UserError
from shared.nets.appearance import content
from shared.nets.codes import is_backwards
from shared.nets.renderer import Renderer
from shared.training.loop import train
from translate.core.training import Job
from translate.domains import domains_of
from translate.model import Translator
from translate.recipes import PRESETS
from translate.scenes.crops import flow_moves
from translate.scenes.stages import SceneTraining


class MeanShift(nn.Module):
    """The field that moves every token by the difference of the two sets' mean codes."""

    def __init__(self, source: Tensor, target: Tensor) -> None:
        super().__init__()
        self.shift = nn.Parameter(target.float().mean((0, 2, 3)) - source.float().mean((0, 2, 3)), False)

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        shift = F.pad(self.shift, (0, x.shape[1] - len(self.shift)))
        return (torch.where(is_backwards(x)[:, None], -shift, shift))[..., None, None].expand_as(x)


def mean_shift(bench: Bench) -> pd.DataFrame:
    """The shift gets a renderer of its own, trained as the run's was."""
    training = _training(bench)
    field, job = MeanShift(*training.pairing.codes).to(training.job.device), training.job
    with seeds.seeded(job.seed, "weights"):
        renderer: Any = Renderer(training.recipe.renderer_network)
        for name in ("sketch", "renderer"):
            stage = training.recipe.stages[name]
            task = training.rendering(field, stage, renderer.cpu())
            renderer = train(task, stage.schedule, job.device, job.seed, stage=name)
    shift = Translator.assemble(
        bench.translator.run, "flow", job.device, {"flow": field, "renderer": renderer}
    )
    inputs, real = bench.held_out
    rows = {"shift of the mean": shift, "flow": bench.translator}
    return pd.DataFrame(
        {"row": name, **bench.score(inputs, translated(translator, inputs), real)}
        for name, translator in rows.items()
    )


def eq20(bench: Bench) -> pd.DataFrame:
    """New flows with each loss and each kind of pairs, all drawn by the run's renderer at equal strength."""
    training, (inputs, real), rows = _training(bench), bench.held_out, []
    strength, device = _strength(bench.translator.model.network, training), training.job.device
    pairs, losses = {"independent": "the paper's", "plan": "ours"}, {0.0: "L2", 1.0: "Eq. 20"}
    for seed, coupling, share in product(range(bench.options.seeds), pairs, losses):
        settings = replace(training.recipe.flow, coupling=coupling, eq20=share)  # type: ignore[arg-type]
        with seeds.seeded(seed, "weights"):
            field: Any = train(training.matching(settings, training.field()), settings.schedule, device, seed)
        field.last.weight.mul_(strength / _strength(field, training))
        translator = Translator.assemble(bench.translator.run, "flow", device, {"flow": field})
        scores = bench.score(inputs, translated(translator, inputs), real)
        rows.append({"pairs": pairs[coupling], "loss": losses[share], **scores})
    table = pd.DataFrame(rows).groupby(["pairs", "loss"], sort=False).agg(["mean", "std"])
    return table.set_axis([" ".join(names) for names in table.columns], axis=1).reset_index()


def looks(bench: Bench) -> pd.DataFrame:
    """How much the seed changes a result, in one Euler step and in many.

    The spread is the deviation over seeds of the colours of 16 px squares, in levels of 255.
    """
    (inputs, real), translator, rows = bench.held_out, bench.translator, []
    for steps in (1, 16):
        results = np.array(
            [[translator(x, steps, seed=seed).image for x in inputs] for seed in range(bench.options.seeds)]
        )
        colours = torch.stack([127.5 * thumbnails(images, SIZE // 16) for images in results])
        scores = pd.DataFrame(bench.score(inputs, images, real) for images in results).mean()
        rows.append({"steps": steps, "spread": float(colours.var(0).mean().sqrt()), **scores})
    return pd.DataFrame(rows)


def _strength(field: nn.Module, training: SceneTraining) -> float:
    """The share of the way between the two sets' mean tokens that the field goes, on average."""
    source, target = training.pairing.codes
    way = content(MeanShift(source, target).shift, 0)
    moves = flow_moves(field, source[:64], False, training.recipe.noise, seeds.generator("strength"))
    return float(content(moves.float().mean((0, 1, 3, 4)), 0) @ way / way.square().sum())


def _training(bench: Bench) -> SceneTraining:
    run, record, options = bench.translator.run, bench.translator.record, bench.options
    if "classifier" not in run.finished() or record.turned:
        raise UserError(f"{options.run} lacks stages that this needs; give the folder that training wrote.")
    job = Job(run.folder, bench.translator.model.device, record.seed, options.steps)
    recipe = PRESETS[options.preset].recipe("scenes")
    return SceneTraining.prepare(recipe, domains_of(run, options.data_root), job)
