"""What the watch flags and misses, on single images and on batches of 50, and what it costs in accuracy."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from adapt import AdaptedModel, Settings, run_adaptation
from adapt.own.preprocessing import IMAGENET
from evals.damage import Damage, blank, blurred, damaged, darkened, grainy, noise
from evals.deployment.models import squashing, trained
from evals.deployment.options import Watching
from evals.deployment.samples import listed, shuffled
from shared import seeds
from shared.data.domain import Domain
from shared.data.images import read_image
from shared.data.inputs import read_domain
from shared.nets.backbones import pretrained_model

BATCH, BATCHES, MADE = 50, 50, 80
EMPTY: dict[str, Damage] = {"blank": blank, "noise": noise}
DRIFTS: dict[str, Damage] = {"darkened": darkened(0.6), "blurred": blurred(0.01), "grainy": grainy(30)}


def watching(options: Watching) -> pd.DataFrame:
    """Shares in percent, and changes of accuracy in points. Batches are drawn from the later images."""
    (source, old), (target, later) = (
        _halves(path, options.images) for path in (options.source, options.target)
    )
    sets = {"later": later, "old": old}
    some = later.take(range(min(MADE, len(later))))
    sets |= {name: damaged(some, damage, options.out / name) for name, damage in (EMPTY | DRIFTS).items()}
    sets |= {f"foreign: {path.name}": shuffled(read_domain(path, ()), 2 * BATCH) for path in options.foreign}
    settings = _with_classifier(source, options)
    settings = replace(settings, target=listed(target, options.out / "target.csv"))
    columns = {}
    for name, sources in {
        "without source": (),
        "with source": (listed(source, options.out / "source.csv"),),
    }.items():
        model = run_adaptation(replace(settings, source=sources, out=options.out / name.replace(" ", "-")))
        columns[name] = _measured(model, {key: model.extract(domain) for key, domain in sets.items()})
    return pd.DataFrame(columns)


def _measured(model: AdaptedModel, sets: dict[str, Domain]) -> dict[str, float]:
    rng, found = np.random.default_rng(0), {}
    for name, domain in sets.items():
        if name not in DRIFTS:
            found[f"flagged, {name}"] = 100 * sum(model.report_on(domain)["flagged"].values()) / len(domain)
    found["unknown, later"] = 100 * model.report_on(sets["later"])["unknown_share"]

    def drifted(domain: Domain, weights: Callable[[], Any] = lambda: None) -> float:
        draws = (rng.choice(len(domain), min(BATCH, len(domain)), False, weights()) for _ in range(BATCHES))
        looks = [model.report_on(domain.take(rows.tolist()))["looks_like"] for rows in draws]
        return 100 * looks.count("neither") / BATCHES

    def mostly_one_class() -> np.ndarray:
        weights = np.where(np.array(sets["later"].labels) == rng.choice(sets["later"].classes), 1000.0, 1.0)
        return weights / weights.sum()

    found |= {f"drift, {name}": drifted(sets[name]) for name in ("later", "old", *DRIFTS)}
    found["drift, later, one class first"] = drifted(sets["later"], mostly_one_class)
    for name in ("old", "later"):
        domain = sets[name]
        unmoved, watched = (model.predict(domain, adapted=adapted).prediction for adapted in (False, True))
        before, alone, after = (
            100 * np.mean(p == np.array(domain.labels))
            for p in (unmoved, model.adapter.predict(domain.matrix), watched)
        )
        found[f"{name}: estimate's error"] = model.report_on(domain)["estimated_accuracy"]["value"] - after
        found |= {
            f"{name}: source only": before,
            f"{name}: adapter alone": alone - before,
            f"{name}: with watch": after - before,
        }
    return found


def _with_classifier(source: Domain, options: Watching) -> Settings:
    """The settings for a state dict that is trained on `source`, unless it is there already."""
    path, size, classes = options.out / "weights.pth", options.image_size, source.classes
    if not path.exists():
        images, labels = (
            [read_image(file) for file in source.files or ()],
            [*map(classes.index, source.labels)],
        )
        with seeds.seeded(0, "classifier"):
            pair = (
                pretrained_model(options.backbone, size, num_classes=len(classes)),
                squashing(size, **IMAGENET),
            )
            _finetune(
                pair[0], torch.stack([*map(pair[1], images)]), torch.tensor(labels), options.finetune_steps
            )
        torch.save(trained(pair, images, labels)[0].state_dict(), path)
    stated: dict[str, Any] = {"image_size": size, "resize": "squash", "interpolation": "bilinear", **IMAGENET}
    return Settings(backbone=options.backbone, weights=path, classes=classes, **stated)


def _finetune(model: nn.Module, images: torch.Tensor, labels: torch.Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-3)
    for rows in torch.randint(len(images), (steps, 24)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()


def _halves(path: Path, count: int) -> tuple[Domain, Domain]:
    domain = shuffled(read_domain(path), count)
    return domain.take(range(0, len(domain), 2)), domain.take(range(1, len(domain), 2))
