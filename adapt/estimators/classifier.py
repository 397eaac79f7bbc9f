"""The source classifier for users who bring none."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted

from adapt.estimators.matrices import as_matrix, read, sample_by_class
from adapt.estimators.projection import principal_components
from shared import seeds

MOST_ROWS = 100_000
ROWS_FOR_COMPONENTS = 5_000
INVERSE_PENALTY = 2.0


class SourceClassifier(ClassifierMixin, BaseEstimator):
    """Class-balanced logistic regression on the principal components of L2-normalised features.

    It has no seed, so every method is compared with the same baseline.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X = as_matrix(X, "source")
        self.n_features_in_ = X.shape[1]
        self.classes_, labels = np.unique(np.asarray(y), return_inverse=True)
        generator = seeds.generator("classifier")
        some = read(X, sample_by_class(labels, ROWS_FOR_COMPONENTS, generator))
        count = 256 if len(self.classes_) <= 100 else 512
        components = principal_components(some, count, seed=0, unit=True)
        rows = sample_by_class(labels, MOST_ROWS, generator)
        model = LogisticRegression(C=INVERSE_PENALTY, class_weight="balanced", max_iter=100)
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
