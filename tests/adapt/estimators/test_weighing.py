"""The vetoes and the weights, under the defaults, each on a case made for it."""

import numpy as np
import pytest
import torch
from sklearn.datasets import make_circles
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

from adapt import FlowAdapter
from adapt.labelling.candidates import mixed
from adapt.labelling.config import LabellingConfig
from adapt.labelling.copies import copy_groups
from adapt.methods import load_adapter, save_adapter


def assert_stays(reason, source, labels, target, **options):
    adapter = FlowAdapter(steps=10, **options).fit(source, labels, target)
    assert reason in adapter.decision_.summary
    np.testing.assert_array_equal(adapter.transform(target), target.astype(np.float32))


def test_too_few_distinct_rows(shifted):
    source, labels, target, _ = shifted()
    assert_stays("too few distinct", source, labels, np.tile(target[:8], (20, 1)))


def test_no_shift(shifted):
    source, labels, _, _ = shifted(rows=400)
    assert_stays("looks like the source", source[:200], labels[:200], source[200:])


def test_classes_that_are_not_compact():
    source, labels = make_circles(400, noise=0.05, factor=0.4, random_state=0)
    assert_stays("not compact", source, labels, source + 0.15, classifier=KNeighborsClassifier())


def test_a_target_that_varies_by_background(shifted):
    source, labels, target, _ = shifted(rows=400)
    rng = np.random.default_rng(0)
    backgrounds = 2 * rng.normal(size=(20, 48))
    span = np.linalg.qr(np.stack([source[labels == name].mean(0) for name in set(labels)], axis=1))[0]
    cluttered = 0.1 * target + 0.3 * rng.normal(size=target.shape)
    cluttered += (backgrounds - backgrounds @ span @ span.T)[rng.integers(20, size=400)]
    adapter = FlowAdapter(steps=10).fit(source[:200], labels[:200], cluttered)
    assert adapter.decision_.figures["no_signal"] > 0.5
    assert adapter.score(cluttered, labels) >= adapter.classifier_.score(cluttered, labels) - 0.02


def test_labels_that_fit_worse_than_any_seen_are_vetoed():
    weights = LabellingConfig().fitted()
    usual, vetoes = (weights.low + weights.high) / 2, torch.full((len(weights.low), 4), -30.0)
    strange = usual.index_copy(1, torch.tensor([1]), (2 * weights.low - usual)[:, 1:2])
    odds = torch.full((2, len(usual)), 20.0)
    mixes, _ = mixed(odds, torch.stack([usual, strange]), vetoes.expand(2, -1, -1), weights)
    torch.testing.assert_close(mixes.sum(1), torch.ones(2))
    assert mixes[0, 0] < 0.01 and mixes[1, 0] > 0.99


def test_a_target_of_sixty_rows_gains(shifted):
    source, labels, target, truth = shifted(classes=6)
    adapter = FlowAdapter(steps=20).fit(source, labels, target[:60])
    assert adapter.score(target, truth) > adapter.classifier_.score(target, truth) + 0.05


def test_near_copies_count_once(shifted):
    source, labels, target, _ = shifted()
    frames = np.tile(target[:40], (6, 1)) + 0.03 * np.random.default_rng(0).normal(size=(240, 48))
    assert copy_groups(torch.tensor(frames).float(), 0.35).tolist() == [*range(40)] * 6
    once, often = (FlowAdapter(steps=10).fit(source, labels, rows) for rows in (target[:40], frames))
    assert often.decision_.figures["copies"] == 200 and max(often.review_order_) < 40
    assert often.estimated_accuracy_ == pytest.approx(once.estimated_accuracy_, abs=4)


def test_a_drifting_video_is_not_one_item():
    path = torch.linspace(0, 1, 200)[:, None] * torch.ones(48)
    assert 4 < len(set(copy_groups(path, 0.35))) < 12


def test_your_own_probabilities_stay_if_nothing_moves(shifted, tmp_path):
    source, labels, _, _ = shifted(rows=400)
    mine, later = LogisticRegression(alpha=100).fit(source[:200], labels[:200]), source[200:]
    save_adapter(FlowAdapter(mine).fit(source[:200], labels[:200], later), tmp_path)
    adapter = load_adapter(tmp_path, classifier=mine)
    np.testing.assert_allclose(adapter.predict_proba(later), mine.predict_proba(later), atol=1e-5)
    assert adapter.confidence(later).mean() > mine.predict_proba(later).max(1).mean()


def test_your_own_classifier_does_not_look_surer_for_leading_the_candidates(shifted):
    source, labels, target, _ = shifted()
    found = []
    for adapter in (FlowAdapter(), FlowAdapter(KNeighborsClassifier().fit(source, labels))):
        data = adapter.prepare(source, labels, target)
        found.append(adapter.candidates(data, torch.ones(len(target), dtype=torch.bool)))
    assert (data.names[found[1].probabilities[0].argmax(1)] == adapter.classifier_.predict(target)).all()
    torch.testing.assert_close(found[0].measures[:, -3:], found[1].measures[:, -3:])


def test_a_classifier_that_ignores_the_move(shifted):
    source, labels, target, _ = shifted()

    class FailsOnCleanRows(DummyClassifier):
        def predict(self, X):
            distances, rows = neighbours.kneighbors(X, 1)
            return np.where(distances[:, 0] < 4.5, labels[0], labels[rows[:, 0]])

    neighbours = KNeighborsClassifier().fit(source, labels)
    assert_stays(
        "does not recognise", source, labels, target, classifier=FailsOnCleanRows().fit(source, labels)
    )


def test_equal_shares_are_not_assumed_of_a_target_that_lacks_classes(shifted):
    source, labels, target, truth = shifted(classes=9, rows=540, shift=0.5)
    present = np.isin(truth, truth[:3])
    adapter = FlowAdapter(steps=10).fit(source, labels, target[present])
    assert adapter.decision_.figures["uniform"] < 0.2
    assert adapter.score(target[present], truth[present]) > 0.98


def test_other_thresholds_apply_and_are_saved(shifted, tmp_path):
    adapter = FlowAdapter(config=LabellingConfig(min_rows=2000)).fit(*shifted()[:3])
    save_adapter(adapter, tmp_path)
    decision = load_adapter(tmp_path).decision_
    assert "too few" in decision.summary and decision.config["min_rows"] == 2000
