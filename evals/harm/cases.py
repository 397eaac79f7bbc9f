"""Awkward tasks, cut from an ordinary one. The target's labels only choose the rows and score."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from adapt.runs.features import Features
from evals.adaptation.options import Case
from shared.data.domain import Domain

_OFFICE_SHARED = "back_pack bike calculator headphones keyboard laptop_computer monitor mouse mug projector"


def few_classes(features: Features, rng: np.random.Generator) -> Features:
    """A third of the classes."""
    classes = features.target.classes
    kept = rng.choice(classes, max(1, round(len(classes) / 3)), replace=False)
    return replace(features, target=_of_classes(features.target, kept))


def long_tail(features: Features, rng: np.random.Generator) -> Features:
    """From class to class, the share that is kept falls geometrically from all to one in thirty."""
    labels, classes = np.array(features.target.labels), rng.permutation(features.target.classes)
    rows = []
    for name, share in zip(classes, np.geomspace(1, 1 / 30, len(classes)), strict=True):
        members = rng.permutation(np.flatnonzero(labels == name))
        rows.append(members[: max(1, round(share * len(members)))])
    return _with_rows(features, np.concatenate(rows))


def small_target(features: Features, rng: np.random.Generator) -> Features:
    """80 to 200 items."""
    return at_most(features, int(rng.integers(80, 201)), rng)


def tiny_target(features: Features, rng: np.random.Generator) -> Features:
    """30 to 79 items."""
    return at_most(features, int(rng.integers(30, 80)), rng)


def rare_class(features: Features, rng: np.random.Generator) -> Features:
    """Two classes in both domains, at 95 to 5 in the target."""
    pair = rng.choice(features.target.classes, 2, replace=False)
    common, rare = (np.flatnonzero(np.array(features.target.labels) == name) for name in pair)
    rows = np.concatenate([common, rng.permutation(rare)[: max(1, round(len(common) / 19))]])
    return replace(_with_rows(features, rows), source=_of_classes(features.source, pair))


def some_unknown(features: Features, rng: np.random.Generator) -> Features:
    """10 to 30% of the target is of classes that the source lacks."""
    source, share = unknown_classes(features, rng).source, rng.uniform(0.1, 0.3)
    is_known = np.isin(features.target.labels, source.classes)
    known, others = (rng.permutation(np.flatnonzero(side)) for side in (is_known, ~is_known))
    count = min(len(known) / (1 - share), len(others) / share)
    rows = np.concatenate([known[: round((1 - share) * count)], others[: round(share * count)]])
    return replace(_with_rows(features, rows), source=source)


def near_copies(features: Features, rng: np.random.Generator) -> Features:
    """A tiny target in which each item comes eight times, with a little noise as in the frames of a video."""
    target = tiny_target(features, rng).target
    target = target.take(rng.permutation(8 * list(range(len(target)))).tolist())
    matrix = target.matrix.astype(np.float32)
    matrix *= 1 + 0.1 * rng.standard_normal(matrix.shape, np.float32)
    return replace(features, target=replace(target, features=matrix))


def some_classes(features: Features, rng: np.random.Generator) -> Features:
    """A smaller problem: both domains keep the same three to twelve classes."""
    kept = rng.permutation(features.source.classes)[: rng.integers(3, 13)]
    return Features(_of_classes(features.source, kept), _of_classes(features.target, kept))


def cut(features: Features, case: Case, rng: np.random.Generator, most_rows: int | None) -> Features:
    """One of `CASES`, with at most `most_rows` in its target."""
    features = CASES[case](features, rng)
    return at_most(features, most_rows, rng) if most_rows else features


def at_most(features: Features, rows: int, rng: np.random.Generator) -> Features:
    return _with_rows(features, rng.permutation(len(features.target))[:rows])


def unknown_classes(features: Features, rng: np.random.Generator) -> Features:
    """The source lacks a quarter of the classes."""
    classes = rng.permutation(features.source.classes)
    return replace(features, source=_of_classes(features.source, classes[: max(2, 3 * len(classes) // 4)]))


def universal(features: Features, rng: np.random.Generator) -> Features:
    """A third of the classes is shared, a third the source's and the rest the target's own.

    On Office-31 it is the field's 10/10/11 split.
    """
    classes, usual = features.source.classes, _OFFICE_SHARED.split()
    shared = (
        usual if set(usual) < set(classes) else rng.choice(classes, max(2, len(classes) // 3), False).tolist()
    )
    rest = [name for name in classes if name not in shared]
    source, target = shared + rest[: len(rest) // 2], shared + rest[len(rest) // 2 :]
    return Features(_of_classes(features.source, source), _of_classes(features.target, target))


def more_of_the_source(features: Features, rng: np.random.Generator) -> Features:
    """A third of the source becomes the target."""
    order = rng.permutation(len(features.source)).tolist()
    cut = len(order) // 3
    return Features(features.source.take(sorted(order[cut:])), features.source.take(sorted(order[:cut])))


def _with_rows(features: Features, rows: np.ndarray) -> Features:
    return replace(features, target=features.target.take(sorted(rows.tolist())))


def _of_classes(domain: Domain, classes: Iterable[str]) -> Domain:
    return domain.take(np.flatnonzero(np.isin(domain.labels, list(classes))).tolist())


CASES: dict[Case, Callable[[Features, np.random.Generator], Features]] = {
    "whole": lambda features, _: features,
    "few-classes": few_classes,
    "long-tail": long_tail,
    "small": small_target,
    "tiny": tiny_target,
    "near-copies": near_copies,
    "some-classes": some_classes,
    "rare-class": rare_class,
    "some-unknown": some_unknown,
    "unknown-classes": unknown_classes,
    "universal": universal,
    "source-itself": lambda features, _: replace(features, target=features.source),
    "held-out-source": more_of_the_source,
}
