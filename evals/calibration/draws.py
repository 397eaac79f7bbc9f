"""Cut many targets from each task, and keep all that the weighing would see of each."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from adapt.estimators.flow import FlowAdapter
from adapt.features.fit_data import FitData
from adapt.labelling.candidates import Candidates
from adapt.labelling.graph import OTHER
from adapt.labelling.open_set import Cuts
from adapt.runs.features import extract
from evals.adaptation.options import Calibration, Case
from evals.adaptation.scoring import MethodScorer
from evals.adaptation.tasks import open_suites
from evals.harm.cases import cut, some_classes
from shared import seeds
from shared.messages import log

MOST_ROWS = 500
_CASES: tuple[Case, ...] = (
    *("whole", "tiny", "long-tail", "some-unknown", "few-classes", "small", "rare-class"),
    *("tiny", "some-unknown", "whole", "universal", "held-out-source", "long-tail"),
)
_SOURCE_FREE_EVERY = 7


@dataclass(frozen=True)
class Draw:
    names: dict[str, str]
    """Its `collection` joins the datasets that have the same classes, such as one under two backbones."""
    data: FitData
    cuts: Cuts
    candidates: Candidates
    truth: Tensor
    """Each row's class number, or `OTHER`."""

    @property
    def is_damaged(self) -> bool:
        return self.names["dataset"].endswith("-damaged")


def collect(options: Calibration) -> Iterator[Draw]:
    """Every task whole, under both protocols, and `options.draws` awkward cuts for each collection."""
    collections: defaultdict[tuple[str, ...], list[tuple[dict[str, str], MethodScorer]]] = defaultdict(list)
    for protocol in ("pairs", "held-out"):
        for task in (
            task for suite in open_suites(replace(options, protocol=protocol)) for task in suite.tasks()
        ):
            if protocol == "pairs" or len(task.problem.sources) > 1:
                scorer = MethodScorer(extract(task.problem), options.device)
                collections[tuple(scorer.features.source.classes)].append((task.names, scorer))
    for tasks in collections.values():
        collection = {"collection": " ".join(dict.fromkeys(names["dataset"] for names, _ in tasks))}
        log.info(f"{collection['collection']}: {len(tasks)} tasks and {options.draws} cuts")
        for names, scorer in tasks:
            yield _draw(scorer, "source", names | collection | {"case": "task"})
        rng = np.random.default_rng(seeds.derive(options.seeds[0], "calibration", len(tasks)))
        for number, case in zip(range(options.draws), cycle(_CASES)):
            names, scorer = tasks[rng.integers(len(tasks))]
            features = scorer.features
            if rng.random() < 1 - 5 / len(features.source.classes):  # Most users have few classes.
                features = some_classes(features, rng)
            scorer = scorer.on(cut(features, case, rng, MOST_ROWS))
            setting = "source" if (number + 1) % _SOURCE_FREE_EVERY else "head-only"
            if len(scorer.features.target) >= 15:
                yield _draw(scorer, setting, names | collection | {"case": case})


def _draw(scorer: MethodScorer, setting: str, names: dict[str, str]) -> Draw:
    adapter, inputs = scorer.unfitted("flow", setting, seed=0)
    assert isinstance(adapter, FlowAdapter)
    data = adapter.prepare(*inputs).distinct(adapter.config.copy_distance)
    cuts = Cuts.of(data.statistics, data.target_sample.points)
    truth = pd.Index(data.names).get_indexer(np.array(scorer.features.target.labels)[data.target_sample.rows])
    candidates = adapter.candidates(data, cuts.known)
    data = replace(data, source=data.source[:0].copy(), source_sample=data.target_sample)  # to save memory
    return Draw(
        names | {"setting": setting}, data, cuts, candidates, torch.tensor(np.where(truth < 0, OTHER, truth))
    )
