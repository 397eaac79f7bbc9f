"""Run the awkward cases, and count the losses."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from adapt.labelling.config import LabellingConfig
from adapt.runs.features import extract
from evals.adaptation.options import Case, Harm
from evals.adaptation.scoring import MethodScorer
from evals.adaptation.tasks import CODE, Suite, open_suites
from evals.calibration.benchmark import left_out_file
from evals.harm.cases import cut
from evals.harm.trials import trial
from evals.records import Records, open_records
from shared import processes, seeds
from shared.data.cache import cache_key
from shared.errors import UserError, require_positive
from shared.messages import log
from shared.reports.spreadsheets import write_csv

TOLERANCE = 2.0
"""The most points of accuracy that adapting, or a label, may cost."""


def run_benchmark(options: Harm) -> pd.DataFrame:
    """One row for each task, case and seed, as harm.csv holds them."""
    require_positive(tasks=options.tasks, most_rows=options.most_rows)
    if not options.dataset:
        options = replace(options, dataset=("digits",), protocol="pairs")
    suites = open_suites(options)
    with open_records(options.out, *CODE, "evals.harm") as records:
        table = pd.DataFrame(row for suite in suites for row in _run(suite, options, records))
    table["gain"] = table.adapted - table.source_only
    processes.on_main(lambda: write_csv(options.out / "harm.csv", table.round(3)))
    return table


def summarise(table: pd.DataFrame, by: str = "case") -> pd.DataFrame:
    """Means for each value of `by`, and for all. `harmed`, `behind` and `set_back` count draws."""
    table = table.assign(
        harmed=table.gain < -TOLERANCE,
        error=(table.estimated_value - table.accuracy).abs(),
        covered=100 * table.accuracy.between(table.estimated_low, table.estimated_high),
    )
    means = ["source_only", "adapted", "gain", "error", "covered", "flagged", "h_score"]
    columns = {"draws": ("gain", "count")} | {name: (name, "mean") for name in means}
    columns |= {"worst_gain": ("gain", "min"), "harmed": ("harmed", "sum")}
    if "worst_label_gain" in table:
        table["behind"] = table.adapted < table.labels_only - TOLERANCE
        table["set_back"] = table.worst_label_gain < -TOLERANCE
        columns |= {name: (name, "mean") for name in ("h_score_at_ten", "labels_only")}
        columns |= {name: (name, "sum") for name in ("behind", "set_back")}
        columns |= {"worst_label_gain": ("worst_label_gain", "min")}
    if "gain_spread" in table:
        columns |= {name: (name, "mean") for name in ("gain_spread", "sampling_spread")}
    return pd.concat([table, table.assign(**{by: "all"})]).groupby(by, sort=False).agg(**columns)


def _run(suite: Suite, options: Harm, records: Records) -> Iterator[dict[str, Any]]:
    config = LabellingConfig(weights=options.left_out and left_out_file(options.left_out, suite.name))
    if config.weights and not config.weights.is_file():
        raise UserError(f"{config.weights} is missing; run evals.calibration with this dataset among others.")
    draws = list(product(dict.fromkeys(options.seeds), dict.fromkeys(options.cases)))
    orders = (
        np.random.default_rng(seeds.derive(*draw, suite.name)).permutation(len(suite.pairs)) for draw in draws
    )
    chosen = [order[: options.tasks] for order in orders]
    for number, task in enumerate(suite.tasks()):
        ordinary = cache(lambda problem=task.problem: MethodScorer(extract(problem), options.device))

        def compute(case: Case, seed: int, names: dict[str, str], scorer: Any) -> dict[str, Any]:
            log.info(f"{', '.join(names.values())}, seed {seed}: {case}")
            rng = np.random.default_rng(seeds.derive(seed, names["task"], case))
            drawn = scorer().on(cut(scorer().features, case, rng, options.most_rows))
            return trial(drawn, options.method, options.setting, seed, config)

        data = cache_key(task.data, options.most_rows, str(config.fitted()))
        for seed, case in (draw for draw, tasks in zip(draws, chosen, strict=True) if number in tasks):
            settings = task.names | {
                "method": options.method,
                "setting": options.setting,
                "case": case,
                "seed": seed,
            }
            yield settings | records.get(settings, data, partial(compute, case, seed, task.names, ordinary))
