import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from adapt import FlowAdapter
from adapt.estimators.transport_maps import on_sphere
from adapt.features.matrices import sample_by_class
from adapt.labelling import evidence
from adapt.labelling.config import LabellingConfig
from adapt.labelling.graph import Graph
from adapt.labelling.whitening import ClassStatistics, WhitenedSpace
from evals.adaptation.scoring import calibration_error
from shared.flow.solvers import solve


@pytest.mark.parametrize(
    "classifier",
    [None, LogisticRegression(), KNeighborsClassifier(), RandomForestClassifier(20, random_state=0)],
)
def test_it_repairs_any_classifier_also_on_rows_that_arrive_later(classifier, shifted):
    source, labels, target, truth = shifted(rows=400)
    adapter = FlowAdapter(classifier, steps=20).fit(source, labels, target[:300])
    assert adapter.classifier_.score(target[300:], truth[300:]) < 0.85
    assert adapter.score(target[300:], truth[300:]) > 0.97


def test_transform_follows_the_fields_path_and_ends_where_twenty_steps_do(shifted):
    source, labels, target, _ = shifted()
    adapter = FlowAdapter().fit(source, labels, target)
    flow = adapter.transport_
    end = solve(flow.field, on_sphere(flow.embedding(torch.from_numpy(target))), steps=20).end
    assert np.mean(adapter.classifier_.predict(flow.decoder(end)) == adapter.predict(target)) > 0.97
    start = on_sphere(flow.embedding(x := torch.from_numpy(target)))
    half = flow.decoder(solve(flow.field, start, steps=2, span=(0, 0.5)).end) + (x - flow.decoder(start)) / 2
    path, blend = adapter.transform(target, t=0.5), (target + adapter.transform(target)) / 2
    assert np.abs(path - half.numpy()).mean() < 0.1 * np.abs(path - blend).mean()


@pytest.mark.parametrize("seed", range(3))
def test_shares_are_estimated_and_absent_classes_stay_reachable(seed, shifted):
    source, labels, target, truth = shifted(classes=9, rows=540, seed=seed, shift=0.2)
    present = np.isin(truth, truth[:3])
    adapter = FlowAdapter(seed=seed, steps=40).fit(source, labels, target[present])
    assert list(adapter.decision_.shares.values()) == pytest.approx([1 / 3] * 3 + [0] * 6, abs=0.02)
    assert adapter.score(target[present], truth[present]) > 0.98
    assert adapter.score(target[~present], truth[~present]) > 0.9


def test_evidence_has_its_closed_forms():
    labels = torch.arange(4000) % 2
    points = (2 * labels[:, None] - 1) * torch.eye(6)[0] + 0.3 * torch.randn(
        4000, 6, generator=torch.manual_seed(0)
    )
    classes, moved = ClassStatistics.of(points, labels), points + 2 * torch.eye(6)[1]
    space = WhitenedSpace.of(classes, moved, separately=False)
    assert evidence.evenness(labels, 6) == pytest.approx(1 / 3)
    assert evidence.mean_shift(classes, moved, labels) == pytest.approx(4, rel=0.03)
    assert evidence.alignment(space, labels) == pytest.approx(1, abs=0.01)
    assert evidence.alignment(space, 1 - labels) == pytest.approx(-1, abs=0.01)
    assert evidence.class_signal(classes, moved, 0.2) == pytest.approx(1, abs=0.01)


def test_neighbours_correct_a_wrong_label_but_do_not_absorb_a_rare_class():
    labels = torch.tensor([0] * 30 + [1])
    points = on_sphere(torch.eye(16)[labels] + 0.1 * torch.randn(31, 16, generator=torch.manual_seed(0))) / 4
    guessed = torch.cat([torch.tensor([1]), labels[1:]])
    spread = Graph.of(points, guessed, LabellingConfig()).propagate(0.2 + 0.6 * torch.eye(2)[guessed])
    torch.testing.assert_close(spread.sum(1), torch.ones(31))
    assert spread.argmax(1).tolist() == labels.tolist()


def test_sampling_cuts_the_largest_class_first():
    labels = np.repeat([0, 1, 2], [100, 8, 1])
    assert np.bincount(labels[sample_by_class(labels, 30, torch.Generator())]).tolist() == [21, 8, 1]


@pytest.mark.parametrize(
    ("features", "target", "classes", "least_gain"),
    [("resnet50", "webcam", 31, 0.1), ("dinov2s", "webcam", 10, 0.0), ("dinov2s", "amazon", 31, 0.0)],
)
def test_office31(features, target, classes, least_gain, kit):
    folder = kit / "features" / f"office31-{features}"
    source, target = (dict(np.load(folder / f"{name}.npz")) for name in ("amazon", target))
    rows = np.isin(target["labels"], np.unique(source["labels"])[:classes])
    target, truth = target["features"][rows], target["labels"][rows]
    adapter = FlowAdapter().fit(source["features"], source["labels"], target)
    assert adapter.score(target, truth) >= adapter.classifier_.score(target, truth) + least_gain


def test_confidence_is_calibrated_and_ranks_right_predictions_above_wrong_ones(kit):
    source, target = (np.load(kit / f"features/office31-resnet50/{name}.npz") for name in ("dslr", "amazon"))
    adapter = FlowAdapter().fit(source["features"], source["labels"], target["features"])
    right = adapter.predict(target["features"]) == target["labels"]
    confidence = adapter.confidence(target["features"])
    before = adapter.classifier_.predict_proba(target["features"])
    was_right = adapter.classes_[before.argmax(1)] == target["labels"]
    assert roc_auc_score(right, confidence) > roc_auc_score(was_right, before.max(1))
    assert calibration_error(confidence, right) < 0.06
    assert adapter.estimated_accuracy_["low"] < 100 * right.mean() < adapter.estimated_accuracy_["high"]
