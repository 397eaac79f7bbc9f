"""What all adapters share: the scikit-learn interface, the steps of a fit and the trainer."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from adapt.estimators import checks
from adapt.estimators.transport_maps import Identity, Transport, Uncalibrated
from adapt.features.classifier import SourceClassifier, as_input, fitted_classifier
from adapt.features.fit_data import FitData, with_source, without_source
from adapt.features.matrices import as_matrix, chunks
from adapt.features.projection import Projection
from adapt.labelling.config import LabellingConfig
from adapt.labelling.decision import Decision
from adapt.labelling.graph import IGNORE_INDEX
from adapt.labelling.open_set import Cuts
from adapt.uncertainty.answers import Answers
from adapt.uncertainty.calibration import Calibrator, Outcome, estimate_accuracy
from adapt.uncertainty.review import review_order
from shared.data.cache import cache_key
from shared.data.features.large_arrays import in_parts
from shared.devices import choose_device
from shared.errors import UserError, require_positive
from shared.runs.folder import Run
from shared.training.loop import train
from shared.training.schedule import Schedule
from shared.training.task import Task


@dataclass(eq=False, repr=False)
class Adapter(ClassifierMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    """Moves target features into the source's feature space, where the source classifier predicts.

    Args:
        classifier: Anything with `predict`, or a torch module from features to logits. A fitted one is
            used as it is and never changed; of an unfitted scikit-learn estimator, a clone is fitted on
            the source. None fits `SourceClassifier`.
        classes: The names of a torch module's outputs, in order.
        seed: Makes fitting repeatable.
        device: Where the flow's network runs.
        steps: Training steps, instead of the method's own number.
        checkpoints: A folder in which training keeps its state, so that the same fit can resume.
        config: The settings of the labelling.

    After `fit`, `classifier_` is the source classifier, `classes_` its classes, and `decision_` says
    what was done and why. `estimated_accuracy_` has the `value`, `low` and `high` of the accuracy on the
    target, in percent. `review_order_` lists the target's rows that are most worth labelling.
    """

    classifier: Any = None
    _: KW_ONLY
    classes: Sequence[Any] | None = None
    seed: int = 0
    device: str = "auto"
    steps: int | None = None
    checkpoints: Path | None = None
    config: LabellingConfig = LabellingConfig()

    needs_source: ClassVar[bool] = True
    learns_from_labels: ClassVar[bool] = False
    __metadata_request__fit = {"X_source": UNUSED, "y_source": UNUSED, "X_target": True, "y_target": True}

    @abstractmethod
    def _fit(self, data: FitData, known: Tensor) -> tuple[Transport, Decision]:
        """The method itself, with `classifier_` in place. `known` marks the rows of a source class."""

    @torch.inference_mode(False)  # which also turns gradients on, whatever the caller has set
    def fit(
        self, X_source: Any = None, y_source: Any = None, X_target: Any = None, y_target: Any = None
    ) -> Self:
        """Fit on labelled source features (n, d) and target features (m, d).

        With a fitted classifier, the source may be None. `y_target` (m,) holds labels to learn from, and
        None, NaN, "" or -1 for the other rows. The label "no class" marks its row as unknown.
        """
        whole = self.prepare(X_source, y_source, X_target, y_target)
        data, weights = whole.distinct(self.config.copy_distance), self.config.fitted()
        sample, numbers = data.target_sample, self._numbers(data.names)
        cuts = Cuts.of(data.statistics, sample.points)
        unknown, most_unknown = cuts.weigh(weights, sample.points, sample.labels)
        self.right_on_given_ = torch.zeros(0, dtype=torch.bool)
        transport, self.decision_ = self._fit(data, cuts.known)
        self.decision_.describe_target(len(whole.target_sample.rows), unknown)

        predicted = self._numbers(self._predictions(data.target, sample.rows, transport))
        outcome = Outcome(predicted, unknown, most_unknown, self.right_on_given_)
        calibrator = Calibrator.of(data, numbers, len(self.classes_), outcome, weights)
        rows = zip(chunks(data.target, sample.rows), in_parts(predicted), strict=True)
        probabilities = torch.cat([calibrator(x, labels)[0] for x, labels in rows])
        right = (probabilities.amax(1) * (1 - unknown))[sample.labels == IGNORE_INDEX]
        estimate = estimate_accuracy(right, calibrator.spread, calibrator.overlooked)
        self.estimated_accuracy_: dict[str, float] | None = estimate
        self.review_order_ = sample.rows[review_order(sample, probabilities, unknown)]
        self.answers_ = Answers.of(whole, numbers)
        self.calibrator_: Calibrator | Uncalibrated = calibrator
        is_own = not isinstance(self.classifier_, SourceClassifier) and hasattr(
            self.classifier_, "predict_proba"
        )
        self.own_probabilities_ = is_own and isinstance(transport, Identity)
        self.transport_ = transport
        return self

    def fit_transform(self, X: Any, y: Any = None, **target: Any) -> np.ndarray:
        """Fit, and return the source unmoved: the later steps of a Pipeline must learn from it as it is."""
        return self.fit(X, y, **target).transform(X, t=0)

    def transform(self, X: Any, t: float = 1.0) -> np.ndarray:
        """The rows of `X` at time `t` of their path, in float32: 0 is as given, 1 is among the source."""
        if not 0 <= t <= 1:
            raise UserError(f"The time must be between 0 and 1, not {t}.")
        return np.concatenate([self.transport_(x, t).numpy() for x in self._chunks(X)])

    def predict(self, X: Any) -> np.ndarray:
        """The source classifier's labels for the moved rows. A row whose label was given keeps it."""
        numbers = torch.cat([self.answers_.labels_of(x, self._predicted(x)) for x in self._chunks(X)])
        return self.classes_[numbers.numpy()]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities (n, len(classes_)), given that each row is of some source class.

        If nothing is moved, a classifier of your own keeps its probabilities, and so its thresholds.
        """
        return self.assess(X)[0]

    def confidence(self, X: Any) -> np.ndarray:
        """The probability that each prediction is right, if its row is of some source class."""
        return torch.cat([self._calibrated(x)[0].amax(1) for x in self._chunks(X)]).double().numpy()

    def predict_unknown(self, X: Any) -> np.ndarray:
        """The probability that each row is of no source class."""
        return self.assess(X)[1]

    def assess(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """`predict_proba` and `predict_unknown` in one pass."""
        parts = [self.forward(x) for x in self._chunks(X)]
        probabilities, unknown = (torch.cat(part).double().numpy() for part in zip(*parts, strict=True))
        return probabilities / probabilities.sum(1, keepdims=True), unknown

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`assess` for one batch (B, d). With a linear classifier it is plain torch, and can be traced."""
        probabilities, unknown = self.calibrator_(x, self._predicted(x))
        scores = getattr(self.classifier_, "scores_", None)
        if self.own_probabilities_ and isinstance(scores, Projection):
            probabilities = scores(x).softmax(1)
        elif self.own_probabilities_:
            probabilities = torch.tensor(self.classifier_.predict_proba(as_input(self.classifier_, x)))
        return self.answers_(x, probabilities, unknown)

    def estimate(self, X: Any) -> dict[str, float]:
        """As `estimated_accuracy_`, for rows that arrive later."""
        parts = map(self._calibrated, self._chunks(X))
        right = torch.cat([each.amax(1) * (1 - unknown.nan_to_num()) for each, unknown in parts])
        return estimate_accuracy(right, self.calibrator_.spread, self.calibrator_.overlooked)

    def was_labelled(self, X: Any) -> np.ndarray:
        """Whether each row is one whose label `fit` was given. Such rows must not be scored."""
        return torch.cat([self.answers_.given(x) != IGNORE_INDEX for x in self._chunks(X)]).numpy()

    def prepare(self, X_source: Any, y_source: Any, X_target: Any, y_target: Any = None) -> FitData:
        """The first step of `fit`: refuse bad input, and put `classifier_` in place."""
        if X_target is None:
            raise UserError("The adapter needs the target's features: fit(X_source, y_source, X_target).")
        require_positive(steps=self.steps)
        choose_device(self.device)
        if X_source is None and (self.needs_source or self.classifier is None):
            raise UserError(
                "Without a `source`, only the methods flow and none work, with a fitted classifier."
            )
        if y_target is not None and not self.learns_from_labels:
            raise UserError("Only the method flow learns from `labels`.")
        source = None if X_source is None else as_matrix(X_source, "source")
        target = as_matrix(X_target, "target", None if source is None else source.shape[1])
        labels = None if source is None else checks.source_labels(y_source, len(source))
        if not len(target):
            raise UserError("The target has no rows.")
        for matrix in (target,) if source is None else (source, target):
            for _ in chunks(matrix):  # reading refuses NaN
                pass
        self.__dict__.pop("feature_names_in_", None)
        if (columns := checks.column_names(X_target if X_source is None else X_source)) is not None:
            self.feature_names_in_ = columns
        checks.require_columns(X_target, columns, "target")
        self.n_features_in_ = target.shape[1]
        self.classifier_ = fitted_classifier(self.classifier, self.classes, source, labels, target)
        checks.require_columns(X_target, getattr(self.classifier_, "feature_names_in_", None), "target")
        if source is None or labels is None:
            self.classes_ = np.asarray(self.classifier_.classes_)
            given = checks.given_labels(y_target, len(target), self.classes_)
            return without_source(target, given, self.classifier_, self.seed)
        checks.require_one_scale(source, target)
        names = np.unique(labels)
        self.classes_ = np.asarray(getattr(self.classifier_, "classes_", names))
        if unknown := sorted(set(names.tolist()) - set(self.classes_.tolist())):
            raise UserError(f"The classifier does not know the source's class {unknown[0]!r}.")
        given = checks.given_labels(y_target, len(target), names)
        return with_source(source, labels, target, given, self.classifier_, self.seed)

    def __sklearn_clone__(self) -> Self:
        """A clone keeps the classifier itself, which scikit-learn's own cloning would reset."""
        twin = type(self)(**self.get_params(deep=False))
        for name in {"_sklearn_output_config", "_metadata_request"} & vars(self).keys():
            setattr(twin, name, copy.deepcopy(getattr(self, name)))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "transport_")

    def _chunks(self, X: Any) -> Iterator[Tensor]:
        check_is_fitted(self)
        checks.require_columns(X, getattr(self, "feature_names_in_", None), "given")
        return chunks(as_matrix(X, "given", self.n_features_in_))

    def _predictions(self, features: np.ndarray, rows: np.ndarray, transport: Transport) -> np.ndarray:
        moved = (as_input(self.classifier_, transport(chunk, 1.0)) for chunk in chunks(features, rows))
        return np.concatenate([self.classifier_.predict(chunk) for chunk in moved])

    def _calibrated(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.answers_(x, *self.calibrator_(x, self._predicted(x)))

    def _predicted(self, x: Tensor) -> Tensor:
        if isinstance(scores := getattr(self.classifier_, "scores_", None), Projection):
            return scores(self.transport_(x, 1.0)).argmax(1)
        return self._numbers(self.classifier_.predict(as_input(self.classifier_, self.transport_(x, 1.0))))

    def _numbers(self, labels: np.ndarray) -> Tensor:
        return torch.from_numpy(pd.Index(self.classes_).get_indexer(labels)).long()

    def _train(self, task: Task, schedule: Schedule) -> nn.Module:
        """Train `task`. Its checkpoints lie in a folder named after its data and settings."""
        place = None
        if self.checkpoints is not None:
            drawn = task.draw(1024, torch.Generator().manual_seed(0))
            data = [f"{tensor.double().sum():.6e}" for tensor in drawn]
            key = cache_key(type(self).__name__, str(self.seed), str(schedule), *data)
            place = Run(Path(self.checkpoints) / key[:8], "adapter", {})  # only names the trainer's files
        return train(task, schedule, choose_device(self.device), self.seed, run=place)
