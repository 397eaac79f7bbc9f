"""What every adapter promises."""

import inspect

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from adapt.methods import METHODS, load_adapter, make_adapter, save_adapter
from shared.errors import UserError
from shared.training.trainer import Trainer


@pytest.mark.parametrize("method", METHODS)
def test_contract(method, shifted, tmp_path):
    source, labels, target, _ = shifted()
    untouched = source.copy(), target.copy()
    adapter = make_adapter(method, seed=1, steps=8)
    assert list(inspect.signature(adapter.fit).parameters) == ["X_source", "y_source", "X_target", "y_target"]
    with pytest.raises(NotFittedError):
        adapter.predict(target)
    assert adapter.fit(source, labels, target) is adapter
    np.testing.assert_array_equal((source, target), untouched)

    rows = target[:6]
    moved, probabilities = adapter.transform(rows), adapter.predict_proba(rows)
    assert moved.shape == rows.shape and moved.dtype == np.float32
    assert (moved != rows).any() == (method != "none")
    np.testing.assert_allclose(adapter.transform(rows, t=0), rows, atol=1e-6)
    np.testing.assert_array_equal(adapter.predict(rows), adapter.classifier_.predict(moved))
    np.testing.assert_array_equal(adapter.predict(rows), adapter.classes_[probabilities.argmax(1)])
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_allclose(adapter.transform(rows[3:4]), moved[3:4], atol=1e-4)
    assert adapter.predict(rows[:0]).shape == (0,)
    np.testing.assert_array_equal(clone(adapter).fit(source, labels, target).transform(rows), moved)

    save_adapter(adapter, tmp_path)
    loaded = load_adapter(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(rows), probabilities)
    np.testing.assert_array_equal(loaded.predict_unknown(rows), adapter.predict_unknown(rows))
    assert loaded.estimated_accuracy_ == adapter.estimated_accuracy_
    assert loaded.decision_ == adapter.decision_ and type(loaded) is type(adapter)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("method", METHODS)
def test_a_fit_is_the_same_where_people_extract_features(method, mode, shifted):
    source, labels, target, _ = shifted()
    expected = make_adapter(method, steps=2).fit(source, labels, target).transform(target[:4])
    with mode():
        adapter = make_adapter(method, steps=2).fit(torch.tensor(source), labels, torch.tensor(target))
        np.testing.assert_array_equal(adapter.transform(target[:4]), expected)
        assert not torch.is_grad_enabled()


ODD = {
    "two classes": lambda s, y, t: (s, y == y[0], t),
    "a class of one": lambda s, y, t: (s, np.array(["lonely", *y[1:]]), t),
    "one of each class": lambda s, y, t: (s[:4], y[:4], t),
    "one dimension": lambda s, y, t: (s[:, :1], y, t[:, :1]),
    "huge values": lambda s, y, t: (1e4 * s + 1e5, y, 1e4 * t + 1e5),
    "integers": lambda s, y, t: (s.round().astype(int), y, t.round().astype(int)),
    "duplicates": lambda s, y, t: (s, y, np.tile(t[:90], (3, 1))),
    "zero rows and columns": lambda s, y, t: (s * (s[0] > 0), y, t * (s[0] > 0) * (t[:, :1] > -1)),
    "a constant source": lambda s, y, t: (0 * s, y, t),
    "one target row": lambda s, y, t: (s, y, t[:1]),
}


@pytest.mark.parametrize("case", ODD)
def test_odd_data_gives_finite_results(case, shifted):
    source, labels, target = ODD[case](*shifted()[:3])
    for method in METHODS:
        adapter = make_adapter(method, steps=1).fit(source, labels, target)
        assert np.isfinite(adapter.predict_proba(target[:2])).all(), method
        assert np.isfinite([*adapter.predict_unknown(target), *adapter.estimated_accuracy_.values()]).all(), (
            method
        )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s, y, t: (s, y, t[:, 1:]), "47 wide"),
        (lambda s, y, t: (s, y, t * np.nan), "NaN"),
        (lambda s, y, t: (s.astype(object), y, t), "numbers"),
        (lambda s, y, t: (s, y[1:], t), "labels of shape"),
        (lambda s, y, t: (s, [None, *y[1:]], t), "no label"),
        (lambda s, y, t: (s, np.zeros(len(s)), t), "two classes"),
        (lambda s, y, t: (s, y, t[:0]), "no rows"),
    ],
)
def test_bad_input_is_named(spoil, message, shifted):
    with pytest.raises(UserError, match=message):
        make_adapter("flow").fit(*spoil(*shifted()[:3]))


def test_a_users_classifier_is_kept_unchanged_and_never_stored(shifted, tmp_path):
    source, labels, target, _ = shifted()
    mine = LinearSVC().fit(source, labels)
    weights = mine.coef_.copy()
    adapter = clone(make_adapter("mean", mine)).fit(source, labels, target)
    assert adapter.classifier_ is mine
    np.testing.assert_array_equal(mine.coef_, weights)
    save_adapter(adapter, tmp_path)
    with pytest.raises(UserError, match="your own classifier"):
        load_adapter(tmp_path)
    np.testing.assert_array_equal(
        load_adapter(tmp_path, classifier=mine).predict(target), adapter.predict(target)
    )
    unfitted = LogisticRegression()
    assert make_adapter("none", unfitted).fit(source, labels, target).score(source, labels) == 1
    assert not hasattr(unfitted, "coef_")


def test_a_fit_resumes_from_its_own_checkpoint_only(shifted, tmp_path, monkeypatch):
    source, labels, target, _ = shifted()
    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self: steps.append(self.done) or step(self))
    adapter = make_adapter("paper", steps=3, checkpoints=tmp_path)
    first = adapter.fit(source, labels, target).transform(target[:2])
    np.testing.assert_array_equal(adapter.fit(source, labels, target).transform(target[:2]), first)
    assert steps == [0, 1, 2]
    adapter.fit(source, labels, target + 1)
    assert steps == [0, 1, 2, 0, 1, 2]


def test_coral_agrees_with_skada(shifted):
    skada = pytest.importorskip("skada")
    source, labels, target, _ = shifted()
    target = target * np.linspace(0.5, 3, target.shape[1])
    # skada moves its source to its target and centres both, so the roles are swapped here.
    domains = np.repeat([1, -1], len(source))
    theirs = skada.CORALAdapter().fit_transform(np.vstack([target, source]), sample_domain=domains)[
        domains > 0
    ]
    ours = make_adapter("coral").fit(source, labels, target).transform(target)
    np.testing.assert_allclose(ours - source.mean(0), theirs, atol=1e-3)
