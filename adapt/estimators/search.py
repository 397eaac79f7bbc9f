"""Choosing among adapters without target labels."""

from typing import Any

from sklearn.pipeline import Pipeline

from shared.errors import UserError


def estimated_accuracy(estimator: Any, X: Any = None, y: Any = None) -> float:
    """A `scoring` function for scikit-learn's searches: the estimate for the fitted target, from 0 to 1.

    `estimator` is an adapter, or a Pipeline that holds one. `X` and `y` are not used.
    """
    steps = [step for _, step in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
    for step in steps:
        if estimate := getattr(step, "estimated_accuracy_", None):
            return estimate["value"] / 100
    raise UserError("The estimated accuracy needs a fitted adapter, or a Pipeline that holds one.")
