"""A problem's features, in the order in which every run and benchmark fits them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from adapt.runs.encoder import Encoder
from adapt.runs.finetune import finetune
from adapt.runs.problem import Problem
from adapt.watch.textures import textures
from shared.data.domain import UNLABELLED, Domain, merge
from shared.data.features.large_arrays import array_digest, in_parts
from shared.data.images import report_skipped
from shared.devices import choose_device
from shared.errors import UserError
from shared.runs.folder import Run

OnProgress = Callable[[float, str], object]
"""Gets the share of the whole run that is done, and what is going on."""


@dataclass(frozen=True)
class Features:
    """Row i of ``target`` is row ``order[i]`` of the user's input. ``source`` may have no rows."""

    source: Domain
    target: Domain
    test: Domain | None = None
    order: list[int] = field(default_factory=list)
    also_in_source: list[int] = field(default_factory=list)
    """The target's rows whose features a source row has too: the same image."""
    conflicts: list[dict[str, str]] = field(default_factory=list)
    """For each image that has several labels, its items and their labels."""
    textures: Domain | None = None
    """For the watch of a run on images."""


def extract(
    problem: Problem, run: Run | None = None, on_progress: OnProgress = lambda *_: None, cache: bool = True
) -> Features:
    """Rows are ordered by a hash of their features. A fine-tuned backbone is kept in ``run``.

    The order of a folder follows its class names, which would let labels and file names into the fit.
    """
    settings, domains, backbones = problem.settings, problem.domains, problem.backbones
    made = None
    if backbones:
        device = choose_device(settings.device)
        if settings.finetune:
            on_progress(0.05, "Fine-tuning")
            backbones = [finetune(backbones[0], settings, problem.sources, device, run)]
        encoder = Encoder(backbones, device)
        for index, domain in enumerate(domains):
            on_progress(0.1 + 0.5 * index / len(domains), "Extracting features")
            domains[index] = encoder(domain, cache)
        if run is not None:
            rows, appearance = encoder.describe(textures())
            made = Domain(
                "textures", [""] * len(rows), [""] * len(rows), features=rows, appearance=appearance
            )
    report_skipped([entry for domain in domains for entry in domain.skipped])
    if any(domain.files is None for domain in domains):
        _require_one_range(domains)
    sources, (target, *test) = domains[: len(problem.sources)], domains[len(problem.sources) :]
    source = merge(sources) if sources else Domain("", [], [], features=target.matrix[:0])
    source, _, source_digests = _by_content(source)
    target, order, digests = _by_content(target)
    seen = set(source_digests)
    shared = [row for row, digest in enumerate(digests) if digest in seen]
    conflicts = _conflicts([(source, source_digests), (target, digests)])
    return Features(source, target, test[0] if test else None, order, shared, conflicts, made)


def _by_content(domain: Domain) -> tuple[Domain, list[int], list[str]]:
    digests = [array_digest(row)[:24] for part in in_parts(domain.matrix) for row in part.astype(np.float32)]
    order = sorted(range(len(domain)), key=digests.__getitem__)
    return domain.take(order), order, sorted(digests)


def _conflicts(domains: Sequence[tuple[Domain, list[str]]]) -> list[dict[str, str]]:
    groups: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for side, (domain, digests) in zip(("source", "target"), domains, strict=True):
        for item, label, digest in zip(domain.items, domain.labels, digests, strict=True):
            if label != UNLABELLED and label not in groups[digest].values():
                name = f"{side}: {item}"
                groups[digest][f"{name} (again)" if name in groups[digest] else name] = label
    return [group for group in groups.values() if len(group) > 1]


def _require_one_range(domains: Sequence[Domain]) -> None:
    """A backbone that ends in a ReLU gives no negative feature, and any other gives many."""
    negative = {float(np.mean(domain.matrix[:1000] < 0)): domain for domain in domains}
    if min(negative) == 0 and max(negative) > 0.25 and domains[0].matrix.shape[1] >= 128:
        raise UserError(
            f"{negative[max(negative)].name} has negative features and {negative[0].name} has none, so they "
            "come from different backbones or were scaled differently; use one for all."
        )
