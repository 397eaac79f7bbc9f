"""What each part of the recipe on pixels earns, in the cpu preset at equal training time."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pandas as pd

from evals.metrics.identity import identity_scores, reidentification
from evals.metrics.realism import realism_scorer
from evals.records import open_records
from evals.speed.eq20 import trainer_on_random_images
from evals.translation.samples import Samples, held_out
from shared.data.cache import cache_key
from shared.data.images import content_digest
from shared.devices import choose_device
from shared.metrics.judges import Clip
from shared.runs.settings import plain
from translate.domains import Origin
from translate.model import Translator
from translate.pipeline import train_translator
from translate.pixels.recipes import PixelRecipe
from translate.recipes import PRESETS, Preset
from translate.timing import quickest

SHARES = {"flow": 0.3, "reflow": 0.1, "distill": 0.6}
"""How a whole recipe's time is divided. Training h and making reflow's pairs come on top."""
_STRAIGHTNESS_IMAGES = 16


@dataclass(frozen=True)
class Variant:
    recipe: PixelRecipe
    shares: dict[str, float]


def variants() -> dict[str, Variant]:
    """Whole recipes, then the default's first flow with one setting changed."""
    base = PRESETS["cpu"].recipe("pixels")
    critic = base.distill.critic
    base = base.with_stage("distill", critic=replace(critic, bank=min(critic.bank, 800)))
    settings = {f"layer {n}": base.with_stage("flow", layer=n) for n in (1, 2, 4)}
    settings |= {
        f"{c} pairs": base.with_stage("flow", coupling=c) for c in ("independent", "minibatch", "plan")
    }
    settings |= {f"noise {noise}": replace(base, noise=noise) for noise in (0.0, 0.1, 0.3)}
    return {
        "default mix": Variant(base, SHARES),
        "plain L2": Variant(base.with_stage("flow", eq20=0.0), SHARES),
        "Eq. 20 alone": Variant(base.with_stage("flow", eq20=1.0), SHARES),
        "critic alone": Variant(base, {"distill": 1.0}),
        **{
            name: Variant(recipe, {"flow": SHARES["flow"]})
            for name, recipe in settings.items()
            if recipe != base
        },
    }


def ablate(
    origin: Origin, out: Path, seconds: float, limit: int, seed: int = 0, device: str = "auto"
) -> pd.DataFrame:
    """Train and score every variant in `out`, going on from where an earlier call stopped."""
    chosen = choose_device(device)
    data = cache_key(
        *(content_digest(path) for images in origin.open() for path in images.train + images.held_out)
    )
    rows = []
    with open_records(out, "shared", "translate", "evals.translation", "evals.metrics") as records:

        def step_seconds(recipe: PixelRecipe, stage: str) -> float:
            """Measured once for all variants that do the same work."""
            work = {"step": "critic" if stage == "distill" else recipe.flow.eq20 and recipe.flow.layer + 1}
            return records.get(
                work,
                device,
                lambda: quickest(trainer_on_random_images(recipe, stage, chosen).step, 12),
            )

        def measure(variant: Variant, folder: Path) -> list[dict[str, object]]:
            recipe = variant.recipe
            for stage, share in variant.shares.items():
                recipe = recipe.with_stage(
                    stage, steps=max(1, round(share * seconds / step_seconds(recipe, stage)))
                )
            run = train_translator(
                origin, Preset({"pixels": recipe}), folder, stages=variant.shares, seed=seed, device=device
            )
            samples, clip = held_out(run, limit, size=recipe.size), Clip(chosen)
            return [
                _score(Translator.open(run.folder, stage, device), samples, clip) for stage in variant.shares
            ]

        for name, variant in variants().items():
            settings = {"variant": plain(variant), "seconds": seconds, "limit": limit, "seed": seed}
            scores = records.get(settings, data, partial(measure, variant, out / records.key(settings, data)))
            rows += [{"variant": name, **row} for row in scores]
    return pd.DataFrame(rows)


def _score(translator: Translator, samples: Samples, clip: Clip) -> dict[str, object]:
    assert samples.real is not None
    model, inputs = replace(translator.model, distilled=False, precision="fastest"), samples.inputs
    start, realism = (
        model.codec.encode(inputs) + model.noise([0]),
        realism_scorer(samples.real, clip, inputs=inputs),
    )
    row = {"stage": translator.stage, "updates": translator.run.stages[translator.stage]["schedule"]["steps"]}
    for steps in (1, 100):
        outputs = model.codec.decode(model.using(steps).generate(start))
        row[f"gap closed, {steps}"] = realism(outputs)["gap_closed"]
        row[f"PSNR, {steps}"] = identity_scores(inputs, outputs)["psnr"]
        row[f"re-id, {steps}"] = reidentification(inputs, outputs)
    return row | {"straightness": translator.model.straightness(start[:_STRAIGHTNESS_IMAGES], 100)}
