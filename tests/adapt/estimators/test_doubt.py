"""Unknown classes, given labels, the review's order and the estimate."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score
from sklearn.model_selection import cross_val_predict

from adapt import FlowAdapter
from adapt.labelling.graph import RIDGE, kernel_ridge
from adapt.labelling.open_set import otsu
from adapt.methods import load_adapter, make_adapter, save_adapter
from adapt.runs.scores import h_score, score
from adapt.runs.wording import summary
from adapt.uncertainty.calibration import distribute, estimate_accuracy
from shared.data.domain import Domain
from shared.errors import UserError


def test_other_classes_are_flagged_also_in_later_rows_and_do_not_steer(shifted):
    source, labels, target, truth = shifted(classes=16, rows=640, width=96, shift=0.3)
    known = np.isin(labels, labels[:10])
    adapter = FlowAdapter(steps=20).fit(source[known], labels[known], target[:480])
    flagged = adapter.predict_unknown(target) >= 0.5
    assert np.mean(flagged[:480] == ~known[:480]) > 0.97 and np.mean(flagged[480:] == ~known[480:]) > 0.95
    assert adapter.score(target[known], truth[known]) > 0.98
    assert set(adapter.predict(target)) <= set(labels[known])
    assert adapter.estimated_accuracy_["value"] == pytest.approx(100 * known.mean(), abs=6)


def test_a_closed_target_has_no_unknown_but_a_stranger_that_comes_later_is(shifted):
    source, labels, target, _ = shifted(classes=11, rows=440, width=96, shift=0.3)
    usual = labels != labels[0]
    adapter = FlowAdapter(steps=20).fit(source[usual], labels[usual], target[usual])
    assert adapter.predict_unknown(target[usual]).max() < 0.5
    assert np.mean(adapter.predict_unknown(target[~usual]) > 0.5) > 0.8


def test_given_labels_rescue_a_target_whose_classes_have_swapped_places(shifted, tmp_path):
    source, labels, target, truth = shifted(classes=5, rows=300)
    truth = np.roll(truth, 1)
    adapter = FlowAdapter(steps=40).fit(source, labels, target)
    assert adapter.score(target, truth) < 0.1
    asked = adapter.review_order_[:15]
    assert len(set(truth[asked[:5]])) == 5, "the first rows stand for all clusters"
    answers = np.full(len(target), None)
    answers[asked] = truth[asked]
    outvoted = asked[truth[asked] == pd.Series(truth[asked]).mode()[0]][0]
    answers[asked[-1]], answers[outvoted] = "no class", np.roll(truth, 2)[outvoted]
    save_adapter(adapter.fit(source, labels, target, answers), tmp_path)
    adapter = load_adapter(tmp_path)
    assert adapter.score(target, truth) > 0.95
    assert adapter.predict(1.001 * target[asked[:-1]]).tolist() == answers[asked[:-1]].tolist()
    assert adapter.predict_unknown(target[asked]).tolist() == [0] * 14 + [1]
    assert np.flatnonzero(adapter.was_labelled(target)).tolist() == sorted(asked)
    assert set(adapter.review_order_).isdisjoint(asked)


@pytest.mark.parametrize("kind", ["torch", "sklearn"])
def test_the_classifiers_weights_stand_in_for_the_source(kind, shifted):
    source, labels, target, truth = shifted()
    model = LogisticRegression().fit(source, labels)
    head = torch.nn.Linear(48, 4)
    head.load_state_dict({"weight": torch.tensor(model.coef_), "bias": torch.tensor(model.intercept_)})
    adapter = FlowAdapter(head if kind == "torch" else model, classes=model.classes_, steps=20)
    adapter.fit(X_target=target)
    np.testing.assert_array_equal(adapter.classifier_.predict(target), model.predict(target))
    assert model.score(target, truth) < 0.85 and adapter.score(target, truth) > 0.97
    assert head.training and head.weight.requires_grad
    assert adapter.fit(X_target=source).decision_.summary.startswith("Nothing was moved")


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda s, y, t: FlowAdapter().fit(X_target=t), "fitted classifier"),
        (lambda s, y, t: FlowAdapter(LogisticRegression()).fit(X_target=t), "fitted already"),
        (lambda s, y, t: FlowAdapter(torch.nn.Linear(7, 4)).fit(s, y, t), "head"),
        (lambda s, y, t: FlowAdapter(torch.nn.Linear(48, 9)).fit(s, y, t), "9 outputs"),
        (
            lambda s, y, t: FlowAdapter().fit(s, y, t, np.arange(len(t)) % 4),
            "0 is not a class; the nearest is 'class 0'",
        ),
        (lambda s, y, t: make_adapter("mean").fit(s, y, t, y), "Only the method flow"),
    ],
)
def test_what_cannot_work_is_named(fit, message, shifted):
    with pytest.raises(UserError, match=message):
        fit(*shifted()[:3])


def test_the_prediction_keeps_the_largest_probability_however_low_its_confidence():
    confidence, scores = torch.tensor([0.05, 0.3, 0.9]), torch.tensor([[0.0, 9, 0, 0]] * 3)
    probabilities = distribute(confidence, scores, torch.zeros(3, dtype=torch.long))
    torch.testing.assert_close(probabilities.sum(1), torch.ones(3))
    torch.testing.assert_close(probabilities[1:, 0], confidence[1:])
    assert probabilities.argmax(1).tolist() == [0, 0, 0] and probabilities[2, 1] > 0.099


def test_closed_forms():
    assert otsu(torch.tensor([0.0, 1, 2, 10, 11])) == 6
    few, many = (estimate_accuracy(torch.full((rows,), 0.8), 0.1) for rows in (10, 1000))
    assert few["low"] < many["low"] < many["value"] == 80 < many["high"] < few["high"]
    labels, right = np.array([*"aaabxx"]), np.array([1, 1, 1, 1, 0, 0], bool)
    assert h_score(right, np.array([0, 0, 0, 1, 1, 1], bool), labels, labels == "x") == pytest.approx(66.67)


def test_office31_with_unknown_classes(kit):
    source, target = (dict(np.load(kit / f"features/office31-resnet50/{d}.npz")) for d in ("amazon", "dslr"))
    shared = ["back_pack", "bike", "calculator", "headphones", "keyboard"]
    shared += ["laptop_computer", "monitor", "mouse", "mug", "projector"]
    rest = sorted(set(source["labels"]) - set(shared))
    ours, theirs = (
        np.isin(source["labels"], shared + rest[:10]),
        np.isin(target["labels"], shared + rest[10:]),
    )
    features, truth = target["features"][theirs], target["labels"][theirs]
    adapter = FlowAdapter(steps=40).fit(source["features"][ours], source["labels"][ours], features)
    right, other = adapter.predict(features) == truth, ~np.isin(truth, shared)
    assert h_score(right, adapter.predict_unknown(features) >= 0.5, truth, other) > 88
    assert right[~other].mean() >= adapter.classifier_.score(features[~other], truth[~other])


def answered(adapter, count, truth):
    asked = np.isin(np.arange(len(truth)), adapter.review_order_[:count])
    return np.where(asked, np.where(np.isin(truth, adapter.classes_), truth, "no class"), "")


def test_no_prefix_of_the_queue_does_harm(kit):
    source, target = (dict(np.load(kit / f"features/office31-dinov2s/{d}.npz")) for d in ("dslr", "amazon"))
    ours, theirs = (np.isin(d["labels"], np.unique(source["labels"])[:10]) for d in (source, target))
    inputs, truth = (
        (source["features"][ours], source["labels"][ours], target["features"][theirs]),
        target["labels"][theirs],
    )
    plain = FlowAdapter(steps=40).fit(*inputs)
    for count in (5, 10):
        adapter = FlowAdapter(plain.classifier_, steps=40).fit(*inputs, answered(plain, count, truth))
        assert adapter.score(inputs[2], truth) > plain.score(inputs[2], truth) - 0.02


def test_labels_that_a_good_classifier_predicts_change_almost_nothing(kit):
    amazon = dict(np.load(kit / "features/office31-resnet50/amazon.npz"))
    rows = np.random.default_rng(0).permutation(len(amazon["labels"]))
    features, labels = amazon["features"][rows], amazon["labels"][rows]
    inputs, truth = (features[300:], labels[300:], features[:300]), labels[:300]
    plain = FlowAdapter(steps=40).fit(*inputs)
    before = plain.predict(inputs[2])
    agreeing = np.where(before == truth, answered(plain, 93, truth), "")
    adapter = FlowAdapter(plain.classifier_, steps=40).fit(*inputs, agreeing)
    assert np.mean(adapter.predict(inputs[2]) != before) < 0.02


def test_ten_answers_settle_a_few_unknown_rows(shifted):
    source, labels, target, truth = shifted(classes=7, rows=210, shift=0.3)
    target += 0.5 * np.random.default_rng(0).normal(size=target.shape)
    inputs, other = (source[labels != labels[0]], labels[labels != labels[0]], target), truth == labels[0]
    answers = answered(FlowAdapter(steps=10).fit(*inputs), 10, truth)
    adapter = FlowAdapter(steps=10).fit(*inputs, answers)
    assert (
        h_score(adapter.predict(target) == truth, adapter.predict_unknown(target) >= 0.5, truth, other) > 85
    )


def test_one_no_class_among_ten_answers_reaches_no_other_cluster(shifted):
    source, labels, target, truth = shifted()
    plain = FlowAdapter(steps=10).fit(source, labels, target)
    answers, stray = answered(plain, 10, truth), plain.review_order_[2]
    answers[stray] = "no class"
    unknown = FlowAdapter(steps=10).fit(source, labels, target, answers).predict_unknown(target)
    assert unknown[truth != truth[stray]].max() < 0.5 and unknown[truth == truth[stray]].mean() > 0.1


def test_the_kernels_inverse_gives_ridge_regression_and_its_left_out_predictions():
    generator = torch.Generator().manual_seed(0)
    points, values = torch.randn(60, 8, generator=generator), torch.randn(12, generator=generator)
    kernel, inverse = kernel_ridge(points, torch.arange(12))
    model = KernelRidge(alpha=RIDGE, kernel="precomputed").fit(kernel[:12], values)
    np.testing.assert_allclose(kernel @ inverse @ values, model.predict(kernel), atol=1e-4)
    left_out = cross_val_predict(model, kernel[:12].numpy(), values.numpy(), cv=12)
    np.testing.assert_allclose(values - inverse @ values / inverse.diag(), left_out, atol=1e-4)


def test_the_queue_seeks_the_rare_class(shifted):
    source, labels, target, truth = shifted(classes=2, rows=600, shift=0.1)
    rows = (truth == truth[0]) | (np.arange(600) < 30)
    queue = FlowAdapter(steps=10).fit(source, labels, target[rows]).review_order_
    assert (truth[rows][queue[:10]] != truth[0]).sum() >= 2


def scored(features, truth, predicted):
    target, column = (
        Domain("", list(map(str, range(len(truth)))), truth, features=features),
        pd.Series(predicted),
    )
    return score(target, sorted(set(truth)), {"source_only": column, "flow": column}, column == "", {})


def test_uneven_classes_are_scored_each_by_itself():
    truth, predicted = ["good"] * 95 + ["bad"] * 5, ["good"] * 90 + ["bad"] * 7 + ["good"] * 3
    scores = scored(None, truth, predicted)
    assert scores["precision"]["bad"]["flow"] == round(
        100 * precision_score(truth, predicted, pos_label="bad"), 2
    )
    lines = summary(scores).splitlines()
    assert "always naming good would score 95.0%" in lines[0]
    assert lines[3].split() == ["bad", "5", "40.0%", "40.0%", "28.6%", "28.6%"]


def test_the_frames_of_a_video_narrow_no_interval():
    rng, truth, predicted = np.random.default_rng(0), ["a", "b"] * 10, ["a", "b"] * 7 + ["b", "a"] * 3
    frames = np.tile(rng.normal(size=(20, 200)), (10, 1)) + 0.05 * rng.normal(size=(200, 200))
    interval = scored(frames, truth * 10, predicted * 10)["accuracy_interval"]["flow"]
    np.testing.assert_allclose(
        interval, 100 * np.array(binomtest(14, 20).proportion_ci(method="wilson")), atol=0.01
    )
