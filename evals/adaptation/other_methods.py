"""Methods that are not ours, by name: shot, mcc, skada's adapters, and any `module:Class`."""

import inspect
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import numpy as np
import sklearn

from adapt.features.classifier import SourceClassifier
from adapt.methods import METHODS
from evals.adaptation.deep_baselines import MCC, SHOT
from shared.data.cache import cache_key
from shared.errors import UserError

_BASELINES = {"shot": SHOT, "mcc": MCC}


class Skada:
    """One of skada's adapters. They move or weight the source, so the classifier is trained afterwards."""

    def __init__(self, adapter: Any) -> None:
        self.adapter = adapter

    def fit(self, X_source: np.ndarray, y_source: np.ndarray, X_target: np.ndarray) -> Self:
        domains = np.repeat([1, -1], [len(X_source), len(X_target)])
        numbers = np.r_[np.unique(y_source, return_inverse=True)[1], np.full(len(X_target), -1)]
        both = np.vstack([X_source, X_target]).astype(np.float32)
        moved = self.adapter.fit_transform(both, numbers, sample_domain=domains)
        moved, extras = moved if isinstance(moved, tuple) else (moved, {})
        rows = np.flatnonzero(domains > 0)
        if (weights := extras.get("sample_weight")) is not None:
            rows = np.random.default_rng(0).choice(
                rows, len(rows), p=weights[rows] / weights[rows].sum(dtype=float)
            )
        self.classifier_ = SourceClassifier().fit(moved[rows], y_source[rows])
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        moved = self.adapter.transform(X.astype(np.float32), sample_domain=np.full(len(X), -1))
        return self.classifier_.predict(moved[0] if isinstance(moved, tuple) else moved)


def find_method(name: str) -> type:
    """The class that `name` stands for, with `fit(X_source, y_source, X_target)` or skada's interface."""
    if name in _BASELINES:
        return _BASELINES[name]
    module, _, member = name.rpartition(":")
    if module not in ("", "skada"):
        try:
            return getattr(import_module(module), member)
        except (ImportError, AttributeError) as error:
            raise UserError(f"Cannot find the method {name} ({error}).") from error
    with sklearn.config_context():  # importing skada changes it
        members = vars(import_module("skada")) if find_spec("skada") else {}
    if found := members.get(member.removesuffix("Adapter") + "Adapter"):
        return found
    raise UserError(
        f"There is no method '{name}'; `methods` takes {', '.join([*METHODS, *_BASELINES])}, module:Class, "
        "or with skada installed an adapter of its own, such as SubspaceAlignment."
    )


def make_method(name: str, seed: int) -> Any:
    kind = find_method(name)
    estimator = kind(
        **dict.fromkeys({"seed", "random_state"} & inspect.signature(kind).parameters.keys(), seed)
    )
    return Skada(estimator) if kind.__module__.startswith("skada.") else estimator


def code_digest(name: str) -> str:
    """Of the file that defines the method, so that editing it makes its records stale."""
    return cache_key(Path(str(sys.modules[find_method(name).__module__].__file__)).read_bytes())
