"""A dataset's tasks under a protocol. Each is read as `adapt.run` would read it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from adapt.runs.problem import Problem, known_dataset, read_problem
from adapt.settings import FINETUNE_BACKBONE, Settings, backbone_names
from evals.adaptation.options import BenchmarkOptions
from shared.data.cache import cache_key
from shared.data.data_root import require_root_used
from shared.data.datasets.domains import is_tree, open_dataset
from shared.data.domain import UNLABELLED, Domain
from shared.data.features.large_arrays import array_digest
from shared.data.images import content_digest, read_ahead
from shared.data.names import match_name
from shared.errors import UserError
from shared.nets.backbones import full_name

CODE = ("adapt", "shared", "evals.adaptation")
"""The packages that compute a score."""


@dataclass(frozen=True)
class TransferTask:
    names: dict[str, str]
    """Of the dataset, the task and the backbone."""
    problem: Problem
    data: str
    """A digest of the labels, and of the features or the image files."""


class Suite:
    """One dataset under one protocol."""

    def __init__(self, name: str, options: BenchmarkOptions) -> None:
        dataset = open_dataset(name, options.data_root)
        self.given_name, self.name, self.options, domains = name, dataset.name, options, dataset.domains
        self.root = dataset.root
        self.stored = not any(path.is_dir() for path in dataset.paths.values())
        self.official_split = options.protocol == "pairs" and all(map(dataset.has_split, domains))
        if len(domains) < 2:
            raise UserError(f"{dataset.root} has only the domain {domains[0]}; a task needs two.")
        targets = [match_name(given, domains, f"{self.name} domain") for given in options.targets or domains]
        self.pairs: dict[str, tuple[tuple[str, ...], str]] = {target: ((), target) for target in targets}
        if options.protocol == "pairs":
            self.pairs = {f"{s} to {t}": ((s,), t) for s in domains for t in targets if s != t}

    def tasks(self, finetune: bool = False) -> Iterator[TransferTask]:
        options = self.options
        base = Settings(self.given_name, data_root=options.data_root, device=options.device)
        if not self.stored:
            backbone = options.backbone or (FINETUNE_BACKBONE if finetune else None)
            base = replace(base, backbone=backbone, image_size=options.image_size)
        for name, (sources, target) in self.pairs.items():
            problem = read_problem(replace(base, source=sources, target=target), self.official_split)
            classes = {label for source in problem.sources for label in source.classes}
            if UNLABELLED in problem.target.labels or classes.isdisjoint(problem.target.classes):
                raise UserError(f"Scoring needs a label for every item of {target}, named as in the source.")
            models = problem.backbones
            used = [f"{model.name} at {model.size} px" for model in models] or backbone_names(
                options.backbone
            )
            backbone = " + ".join(used) or "unnamed"
            content = [(domain.labels, _content(domain)) for domain in problem.domains]
            names = {"dataset": self.name, "task": name, "backbone": backbone}
            yield TransferTask(
                names, problem, cache_key(*content, *(model.fingerprint() for model in models))
            )


def _content(domain: Domain) -> object:
    return list(read_ahead(content_digest, domain.files)) if domain.files else array_digest(domain.matrix)


def open_suites(options: BenchmarkOptions) -> list[Suite]:
    """Names are checked before any download, and all datasets are opened before the first is run."""
    if not options.seeds or min(options.seeds) < 0:
        raise UserError("`seeds` needs one or more numbers from 0 up.")
    for name in options.dataset:
        known_dataset(name, options.targets)
        if options.data_root is None and not is_tree(name):
            for backbone in backbone_names(options.backbone):
                full_name(backbone)
    suites = [Suite(name, options) for name in dict.fromkeys(options.dataset)]
    require_root_used(options.data_root, [suite.root for suite in suites])
    if not suites or len({suite.name for suite in suites}) < len(suites):
        raise UserError("`dataset` needs one or more datasets with different names.")
    return suites
