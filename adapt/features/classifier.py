"""Source classifiers: the default one, and a user's torch module behind scikit-learn's interface."""

import copy
import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from adapt.features.matrices import as_matrix, chunks, read, sample_by_class
from adapt.features.projection import Projection, lengths_matter, principal_components
from shared import seeds
from shared.errors import UserError

MOST_ROWS = 100_000
ROWS_FOR_COMPONENTS = 5_000
PENALTY = 0.5


class SourceClassifier(ClassifierMixin, BaseEstimator):
    """Class-balanced logistic regression on the principal components of L2-normalised features.

    Rows keep their lengths if those tell the classes apart. It has no seed, so every method
    is compared with the same baseline.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X = as_matrix(X, "source")
        self.n_features_in_ = X.shape[1]
        self.classes_, labels = np.unique(np.asarray(y), return_inverse=True)
        generator = seeds.generator("classifier")
        rows = sample_by_class(labels, ROWS_FOR_COMPONENTS, generator)
        some = read(X, rows)
        unit = not lengths_matter(some, torch.from_numpy(labels[rows]))
        count = 256 if len(self.classes_) <= 100 else 512
        components = principal_components(some, count, seed=0, unit=unit)
        rows = sample_by_class(labels, MOST_ROWS, generator)
        model = LogisticRegression(alpha=PENALTY, class_weight="balanced", max_iter=100)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the predictions settle long before the loss
            model.fit(components.of(X, rows).numpy(), labels[rows])
        weights, bias = torch.tensor(model.coef_.T).float(), torch.tensor(model.intercept_).float()
        if len(self.classes_) == 2:  # scikit-learn keeps only the second class's log odds
            weights, bias = torch.cat([0 * weights, weights], dim=1), torch.cat([0 * bias, bias])
        self.scores_ = components.then(weights, bias)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.scores_.of(as_matrix(X, "given", self.n_features_in_)).double().softmax(1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(1)]


class TorchClassifier:
    """A frozen copy of a module that maps features (B, `width`) to a logit for each of `classes`."""

    def __init__(self, module: nn.Module, width: int, classes: Any, labels: np.ndarray | None = None) -> None:
        """Without `classes`, they are the outputs' numbers or else the sorted source `labels`."""
        self.module, self.n_features_in_ = copy.deepcopy(module).cpu().float().eval(), width
        try:
            _, count = self.decision_function(np.zeros((2, width))).shape
        except (RuntimeError, ValueError) as error:
            raise UserError(
                f"The classifier must map rows of {width} features to logits ({error}); "
                "give the model's head, not the whole model."
            ) from error
        if classes is None:
            is_numbered = labels is None or set(labels.tolist()) <= set(range(count))
            classes = np.arange(count) if labels is None or is_numbered else np.unique(labels)
        self.classes_ = np.asarray(classes)
        if len(set(self.classes_.tolist())) != count or len(self.classes_) != count:
            raise UserError(
                f"The classifier has {count} outputs; give as many different `classes`, in order."
            )

    @property
    def scores_(self) -> Projection | None:
        """A linear layer in the form that is stored."""
        if type(layer := self.module) is not nn.Linear:
            return None
        bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
        return Projection(layer.weight.detach().T, bias.detach())

    @torch.no_grad()
    def decision_function(self, X: Any) -> np.ndarray:
        rows = chunks(as_matrix(X, "given", self.n_features_in_))
        logits = torch.cat([self.module(chunk) for chunk in rows])
        return (F.pad(logits, (1, 0)) if logits.shape[1:] == (1,) else logits).numpy()

    def predict_proba(self, X: Any) -> np.ndarray:
        return torch.from_numpy(self.decision_function(X)).double().softmax(1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.decision_function(X).argmax(1)]


def fitted_classifier(
    classifier: Any, classes: Any, source: Any, labels: np.ndarray | None, target: np.ndarray
) -> Any:
    """What the user gave as `classifier`, ready to predict."""
    if classifier is None:
        return SourceClassifier().fit(source, labels)
    if isinstance(classifier, nn.Module):
        return TorchClassifier(classifier, target.shape[1], classes, labels)
    width = getattr(classifier, "n_features_in_", target.shape[1])
    if width != target.shape[1]:
        raise UserError(f"The classifier takes {width} features, and the data has {target.shape[1]}.")
    try:
        classifier.predict(as_input(classifier, read(target, slice(2))))
    except NotFittedError:
        if source is None:
            raise UserError("Without a `source`, the classifier must be fitted already.") from None
        return clone(classifier).fit(read(source).numpy(), labels)
    return classifier


def as_input(classifier: Any, x: Tensor) -> Any:
    """`x` as an array, or with its column names if `classifier` was fitted on a data frame."""
    columns = getattr(classifier, "feature_names_in_", None)
    return x.numpy() if columns is None else pd.DataFrame(x.numpy(), columns=columns)


def linearised(classifier: Any, some: Tensor) -> Projection:
    """The linear map that matches the classifier's scores around the mean of `some` rows (n, d)."""
    if not hasattr(classifier, "decision_function"):
        raise UserError(
            "Without a source, the classifier must be a torch module or a fitted estimator with "
            "decision_function, such as LogisticRegression."
        )
    mean, step = some.mean(0), some.std(0, correction=0).mean().item() or 1.0
    probes = mean + step * F.pad(torch.eye(len(mean)), (0, 0, 1, 0))
    scores = torch.tensor(classifier.decision_function(as_input(classifier, probes))).float()
    if scores.ndim == 1:  # the second class's log odds
        scores = F.pad(scores[:, None], (1, 0))
    scores = scores - scores.mean(1, keepdim=True)
    matrix = (scores[1:] - scores[0]) / step
    return Projection(matrix, scores[0] - mean @ matrix)
