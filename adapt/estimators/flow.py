"""The default adapter: a one-step rectified flow on class-aware pairs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from adapt.estimators.base import Adapter
from adapt.estimators.class_flow import SHARPEN, fit_decoder, flow_schedule, flow_task
from adapt.estimators.classifier import SourceClassifier
from adapt.estimators.decision import Decision
from adapt.estimators.matrices import as_matrix, chunks, read, sample, sample_by_class
from adapt.estimators.movers import Mover, OneStepFlow, Stay, on_sphere
from adapt.estimators.projection import FEW_DIMENSIONS, Projection, is_rectified, principal_components
from adapt.labelling.rounds import Guess
from adapt.labelling.verdict import decide
from shared import seeds

COMPONENTS = 384
ROWS_FOR_COMPONENTS = 3_000
MOST_ROWS = 50_000
"""Of each domain. The flow carries what these rows teach to all others."""


class FlowAdapter(Adapter):
    """Guesses the target's labels and trains a flow from each target row to source rows of its class.

    It decides from label-free evidence whether to move boldly, cautiously or not at all; `decision_`
    says which, and why. `pseudo_labels_` holds the guess for the target's rows `labelled_rows_`, or the
    classifier's own predictions if nothing is moved. `Adapter` describes the arguments.

        adapter = FlowAdapter(my_classifier).fit(X_source, y_source, X_target)
        adapter.predict(X_target)
    """

    def confidence(self, X: Any) -> np.ndarray:
        """The classifier's probability, times the flow's own for the class that it moved the row to.

        The first alone says little, because the flow puts doubtful rows near a class's centre too.
        """
        sure = super().confidence(X)
        if not isinstance(self.mover_, OneStepFlow):
            return sure
        field: Any = self.mover_.field
        beliefs = []
        for chunk in chunks(as_matrix(X, "given", self.n_features_in_)):
            start = on_sphere(self.mover_.embedding(chunk)).to(field.keys.device)
            beliefs.append((field.scores(start, start.new_zeros(len(start))) / SHARPEN).softmax(1).amax(1))
        return sure * torch.cat(beliefs).detach().cpu().numpy()

    def _fit(self, source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> tuple[Mover, Decision]:
        names, numbers = np.unique(labels, return_inverse=True)
        generator = seeds.generator(self.seed, "sample")
        some = torch.cat(
            [read(side, sample(len(side), ROWS_FOR_COMPONENTS, generator)) for side in (source, target)]
        )
        count = min(COMPONENTS, max(FEW_DIMENSIONS, 2 * source.shape[1] // 3))  # the weakest are noise
        components = principal_components(some, count, self.seed, root=is_rectified(some), unit=True)
        source_rows = sample_by_class(numbers, MOST_ROWS, generator)
        self.labelled_rows_ = sample(len(target), MOST_ROWS, generator)
        known, known_labels = components.of(source, source_rows), torch.from_numpy(numbers[source_rows])
        unknown = components.of(target, self.labelled_rows_)

        unmoved = self._predictions(target, Stay())
        verdict = decide(
            known, known_labels, unknown, self._opinion(source, labels, target, unmoved), generator
        )
        mover: Mover = Stay()
        self.pseudo_labels_ = unmoved
        if verdict.guess is not None:
            guessed = names[verdict.guess.labels.numpy()]
            flow = self._flow(verdict.guess, components, known, known_labels, unknown, source, source_rows)
            moved = self._predictions(target, flow)
            changed, followed = float(np.mean(moved != unmoved)), float(np.mean(moved == guessed))
            sentence = f"The flow changes {changed:.0%} of the predictions; {followed:.0%} match its labels."
            verdict.note(sentence, changed=changed, followed=followed)
            if followed < min(0.9, np.mean(unmoved == guessed)):
                verdict.stay("the classifier does not recognise the moved features")
            else:
                mover, self.pseudo_labels_ = flow, guessed
        shares = {str(name): float(np.mean(self.pseudo_labels_ == name)) for name in names}
        return mover, Decision(verdict.summary, tuple(verdict.evidence), shares, verdict.figures)

    def _predictions(self, target: np.ndarray, mover: Mover) -> np.ndarray:
        moved = (mover(chunk, 1.0).numpy() for chunk in chunks(target, self.labelled_rows_))
        return np.concatenate([self.classifier_.predict(chunk) for chunk in moved])

    def _opinion(
        self, source: np.ndarray, labels: np.ndarray, target: np.ndarray, predicted: np.ndarray
    ) -> Tensor:
        """Log probabilities for the target's labelled rows.

        Those of a user's classifier can have any temperature, or be missing. So ours supplies them, and
        the user's adds a vote for what it `predicted`.
        """
        ours: Any = self.classifier_
        if not isinstance(ours, SourceClassifier) or len(ours.classes_) != len(np.unique(labels)):
            ours = SourceClassifier().fit(source, labels)
        opinion = ours.scores_.of(target, self.labelled_rows_).log_softmax(1)
        if ours is self.classifier_:
            return opinion
        return opinion + torch.from_numpy(predicted[:, None] == ours.classes_)

    def _flow(
        self,
        guess: Guess,
        components: Projection,
        known: Tensor,
        labels: Tensor,
        unknown: Tensor,
        source: np.ndarray,
        source_rows: np.ndarray,
    ) -> OneStepFlow:
        known = on_sphere(Projection(*guess.source_map)(known))
        unknown = on_sphere(Projection(*guess.target_map)(unknown))
        task = flow_task(known, labels, unknown, guess, self.seed)
        field = self._train(task, flow_schedule(len(unknown), self.steps))
        return OneStepFlow(
            components.then(*guess.target_map), field, *fit_decoder(known, source, source_rows)
        )
