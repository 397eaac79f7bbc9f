"""Check a model against what the user has: their own predictions, and labelled images.

Predictions can confirm a preprocessing. Source labels only choose the best guess, since a model does well on
its source under many. Any labels can confirm the order of the classes.
"""

from bisect import bisect
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest

from adapt.own.model import OwnModel
from adapt.own.preprocessing import IMAGENET, Axis, Changes, Recipe, coordinate_descent
from shared.data.domain import UNLABELLED, Domain
from shared.data.features.extraction import Extractor
from shared.data.images import Skipped, read_ahead, read_image
from shared.devices import chosen_device
from shared.errors import UserError
from shared.messages import log, progress

AGREEMENT = 0.995
FEWEST_PREDICTIONS = 100
"""To confirm a preprocessing, unless they cover the whole target."""
_SEARCHED, _CHECKED = 64, 2000
_NORMALISATIONS = [
    IMAGENET,
    {"mean": (0.5,) * 3, "std": (0.5,) * 3},
    {"mean": (0.0,) * 3, "std": (1.0,) * 3},
    {"mean": (0.0,) * 3, "std": (1 / 255,) * 3},
    {"mean": (0.48145466, 0.4578275, 0.40821073), "std": (0.26862954, 0.26130258, 0.27577711)},  # CLIP's
]
_SIZES = (32, 48, 64, 96, 112, 128, 160, 192, 224, 256, 288, 299, 320, 384, 448, 512)
_FITS = [("squash", 1.0), ("crop", 0.875), ("crop", 0.95), ("crop", 1.0), ("pad", 1.0)]
_INTERPOLATIONS = ("bilinear", "bicubic", "opencv-bilinear")


def confirmed(own: OwnModel, source: Domain | None, target: Domain, predictions: Domain | None) -> OwnModel:
    """`own` with its best preprocessing and order of classes, and with what is then still a guess.

    `predictions` has the target's images that the user's model has classified, with its answers as labels.
    """
    if predictions is not None:
        own = _agreeing(own, _sample(predictions, _CHECKED), min(FEWEST_PREDICTIONS, len(target)))
    elif source is not None and source.files and own.recipe and own.recipe.guessed:
        own = _searched(own, _sample(source, _SEARCHED), by_agreement=False)
        own = _noting(own, "Of the usual preprocessings, this one fits the source's labels best.")
    if source is not None:
        return _ordered(own, _sample(source, _CHECKED), is_source=True)
    labelled = target.take([row for row, label in enumerate(target.labels) if label in _names(own)])
    is_settled = predictions is not None and "classes" not in own.guessed
    return _ordered(own, _sample(labelled, _CHECKED), is_source=False) if labelled and not is_settled else own


def _agreeing(own: OwnModel, predictions: Domain, fewest: int) -> OwnModel:
    """Search on a few images. Those that the best guess then gets wrong join them for the next search."""
    rows = set(range(min(_SEARCHED, len(predictions))))
    is_open = own.recipe is not None and bool(own.recipe.guessed)
    for _ in range(3):
        if is_open:
            own = _searched(own, predictions.take(sorted(rows)), by_agreement=True)
        readable, scores = _log_probabilities(own, predictions)
        order = max(
            _orders(own, readable.labels, scores), key=lambda o: _hits(o, readable.labels, scores).sum()
        )
        agrees = _hits(order, readable.labels, scores)
        wrong = {predictions.items.index(readable.items[row]) for row in np.flatnonzero(~agrees)[:32]}
        if agrees.mean() >= AGREEMENT or not is_open or wrong <= rows:
            break
        rows |= wrong
    own = _noting(own, f"It agrees with {agrees.sum():,} of your {len(agrees):,} predictions.")
    guessed = set(own.guessed) - {"classes"}
    if agrees.mean() < AGREEMENT:
        return replace(own, guessed=own.guessed if guessed else (*own.guessed, "preprocessing"))
    if guessed and (len(agrees) < fewest or len(set(readable.labels)) < 2):
        return _noting(own, f"To confirm a preprocessing takes {fewest} of them, of several classes.")
    are_numbers = order == [str(number) for number in range(len(order))]  # They may be the outputs' own.
    if are_numbers or ("classes" not in own.guessed and order == own.classes):
        return replace(own, guessed=tuple(set(own.guessed) - guessed))
    return (
        replace(own, classes=order, guessed=())
        if "classes" in own.guessed
        else replace(own, guessed=("classes",))
    )


def _searched(own: OwnModel, witness: Domain, by_agreement: bool) -> OwnModel:
    """With the guessed settings under which the model comes nearest to the labels of `witness`."""
    assert own.recipe is not None
    guessed = own.recipe.guessed
    log.info(
        f"Trying preprocessings on {len(witness)} images, for {', '.join(f'`{name}`' for name in guessed)}"
    )
    colours = [*_NORMALISATIONS, *([] if by_agreement else [_colours_of(witness)])]
    known: list[tuple[str, Axis]] = [
        ("image_size", _nearby_sizes),
        ("resize", [{"resize": fit, "crop_pct": share} for fit, share in _FITS]),
        ("interpolation", [{"interpolation": name} for name in _INTERPOLATIONS]),
        ("resize", _nearby_crops if by_agreement else []),
    ]
    axes: list[Axis] = [[{name: v for name, v in choice.items() if name in guessed} for choice in colours]]
    axes += [axis for name, axis in known if name in guessed]

    def using(recipe: Recipe) -> OwnModel:
        return replace(own, backbone=own.backbone.using(recipe.preprocessing), recipe=recipe)

    def loss(recipe: Recipe) -> tuple[float, float]:
        bar.update()
        try:
            readable, scores = _log_probabilities(using(recipe), witness)
        except UserError:  # The model cannot take this size, or overflows.
            return np.inf, np.inf
        losses = []
        for order in _orders(own, readable.labels, scores):
            chosen = scores[np.arange(len(scores)), pd.Index(order).get_indexer(readable.labels)]
            wrong = (~_hits(order, readable.labels, scores)).mean()
            losses.append((wrong if by_agreement else 0.0, -chosen.clip(-5).mean()))
        return min(losses)

    with progress(None, "Trying", unit="guess") as bar:
        return using(coordinate_descent(own.recipe, axes, loss))


def _nearby_sizes(recipe: Recipe) -> Changes:
    at = bisect(_SIZES, max(recipe.image_size))
    return [{"image_size": (size, size)} for size in _SIZES[max(0, at - 4) : at + 2]]


def _nearby_crops(recipe: Recipe) -> Changes:
    """The shorter side is often a round number, and one pixel more or less changes predictions."""
    size, side = max(recipe.image_size), max(recipe.preprocessing.framing.resized)
    sides = {side - 2, side - 1, side + 1, side + 2, size + 8, size + 16, size + 32}
    return [{"crop_pct": size / (n + 0.5)} for n in sorted(sides) if n > size and recipe.resize == "crop"]


def _ordered(own: OwnModel, witness: Domain, is_source: bool) -> OwnModel:
    """Confirm, correct or doubt the order of the classes, by how near it comes to the best of all orders.

    A target's labels only score, so they may choose among the usual orders and suggest no other.
    """
    readable, scores = _log_probabilities(own, witness)
    labels, is_stated = readable.labels, "classes" not in own.guessed
    best = _assigned(_names(own), labels, scores)
    usual = [_names(own)] if is_stated else _usual_orders(own)
    order = max(usual, key=lambda order: _hits(order, labels, scores).sum())
    right, most = (_hits(o, labels, scores).mean() for o in (order, best))
    is_contradicted = (
        most > 0.5 and right < (0.9 if is_source else 0.6) * most and len(labels) >= 3 * len(set(labels))
    )
    if is_contradicted and is_source and not is_stated:
        order, right, is_contradicted = best, most, False
    whose = "the source" if is_source else "the target"
    if is_contradicted:
        sentence = (
            f"It is right on {right:.0%} of {whose}, and on {most:.0%} with its classes in another order."
        )
        return replace(_noting(own, sentence), guessed=tuple(dict.fromkeys((*own.guessed, "classes"))))
    if is_source:
        own = _noting(own, f"It is right on {right:.0%} of the source.")
    chance = binomtest(round(right * len(labels)), len(labels), 1 / len(order), "greater").pvalue
    if is_stated or right < 0.6 * most or chance > 1e-3:
        return own
    shown = ", ".join(order[:5]) + (", ..." if order[5:] else "")
    own = _noting(
        own, f"The labels of {whose} show that its outputs are in the order {shown}".rstrip(".") + "."
    )
    return replace(own, classes=order, guessed=tuple(name for name in own.guessed if name != "classes"))


def _usual_orders(own: OwnModel) -> list[list[str]]:
    """As they are named now, and sorted as text, as torchvision's ImageFolder sorts 10 before 2."""
    return [_names(own), sorted(_names(own))]


def _orders(own: OwnModel, labels: list[str], scores: np.ndarray) -> list[list[str]]:
    """The orders that `labels` may follow. With few of each class, the best of all would fit by chance."""
    has_enough = len(labels) >= 2 * len(set(labels))
    return [*_usual_orders(own), *([_assigned(_names(own), labels, scores)] if has_enough else [])]


def _assigned(names: list[str], labels: list[str], scores: np.ndarray) -> list[str]:
    """The order of `names` that agrees most with `labels`."""
    weights = np.zeros((len(names), len(names)))
    np.add.at(
        weights,
        pd.Index(names).get_indexer(labels),
        np.eye(len(names))[scores.argmax(1)] + np.exp(scores) / 100,
    )
    return [names[row] for row in linear_sum_assignment(weights.T, maximize=True)[1]]


def _hits(order: list[str], labels: list[str], scores: np.ndarray) -> np.ndarray:
    return np.array(order)[scores.argmax(1)] == np.array(labels)


def _log_probabilities(own: OwnModel, domain: Domain) -> tuple[Domain, np.ndarray]:
    """The readable rows of `domain`, and the model's answers for them. The features stay in the cache."""
    assert own.head is not None
    domain = Extractor(own.backbone, chosen_device(), "float32", quiet=True)(domain)
    return domain, own.head(torch.tensor(domain.matrix).float()).log_softmax(1).numpy()


def _colours_of(domain: Domain) -> dict[str, Any]:
    """Some training scripts normalise by their data's own mean and deviation."""
    images = read_ahead(lambda path: np.asarray(read_image(path, 64).resize((64, 64))), domain.files or ())
    pixels = np.reshape([image for image in images if not isinstance(image, Skipped)], (-1, 3)) / 255
    return {
        "mean": tuple(pixels.mean(0).round(3).tolist()),
        "std": tuple(pixels.std(0).clip(0.01).round(3).tolist()),
    }


def _sample(domain: Domain, count: int) -> Domain:
    rows = np.random.default_rng(0).permutation(len(domain)).tolist()
    return domain.take([row for row in rows if domain.labels[row] != UNLABELLED][:count])


def _names(own: OwnModel) -> list[str]:
    return own.classes or []


def _noting(own: OwnModel, sentence: str) -> OwnModel:
    return replace(own, evidence=(*own.evidence, sentence))
