"""Runs that earlier releases wrote keep opening and keep their predictions."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from adapt import AdaptedModel, Settings, export_run, run_adaptation
from adapt.runs.answers import read_answers
from shared.data.datasets.digits import digits_root
from shared.data.images import read_image
from shared.data.inputs import read_domain
from shared.errors import UserError

RUN = Path(__file__).parents[2] / "fixtures" / "adapt-1"


def test_a_stored_run_predicts_as_it_did():
    stored = pd.read_csv(RUN / "predictions.csv", dtype={"prediction": str})
    ink = read_domain(digits_root() / "ink")
    model = AdaptedModel(RUN)
    target = model.extract(ink.take([ink.items.index(item) for item in stored.item]))
    # Another processor's precision may tip a borderline image.
    assert (model.predict(target).prediction == stored.prediction).mean() > 0.95
    explanation = model.explain(read_image(target.files[0]))
    assert explanation[1].neighbours[0].label == stored.prediction[0]


@pytest.mark.parametrize("name", ["adapt-2", "adapt-4"])
def test_a_later_format_keeps_its_predictions_and_their_confidence(name):
    folder = RUN.with_name(name)
    model, stored = AdaptedModel(folder), pd.read_csv(folder / "predictions.csv", dtype={"item": str})
    found = model.predict(read_domain(folder / "target.npz"))
    pd.testing.assert_frame_equal(found, stored, atol=1e-3)
    assert model.results["counts"]["changed"] > 0 and len(model.report_data.source_points)


def test_stored_labels_find_their_rows_under_other_names():
    folder = RUN.with_name("adapt-4")
    target = read_domain(folder / "target.npz")
    backwards = replace(target, features=target.matrix[::-1])
    given = read_answers(folder, None, backwards, AdaptedModel(folder).classes)
    assert given.by_item == {"89": "06", "88": "cat", "87": "1-2", "86": "no class"}


def test_a_damaged_or_newer_run_is_named(tmp_path):
    run = shutil.copytree(RUN, tmp_path / "run")
    (run / "adapter.safetensors").write_bytes((RUN / "adapter.safetensors").read_bytes()[:-10])
    with pytest.raises(UserError, match="adapter.safetensors is damaged"):
        AdaptedModel(run)
    (run / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="newer"):
        AdaptedModel(run)


def test_a_run_of_format_1_loses_its_paths_and_gains_calibration_when_run_again(tmp_path):
    features = np.random.default_rng(0).normal(size=(2, 20, 4))
    source, target = (str(tmp_path / name) for name in ("old.npz", "new.npz"))
    np.savez(source, features=features[0], labels=np.arange(20) % 2)
    np.savez(target, features=features[1])
    run = shutil.copytree(RUN, tmp_path / "run")
    with pytest.raises(UserError, match="no calibration"):
        export_run(run, tmp_path / "model.onnx")
    manifest = json.loads((run / "run.json").read_text())
    manifest["config"] |= {
        "dataset": None,
        "source": [source],
        "target": target,
        "backbone": None,
        "image_size": None,
    }
    (run / "run.json").write_text(json.dumps(manifest))
    assert "estimated_accuracy" in run_adaptation(Settings(source=(source,), target=target, out=run)).results
    assert str(tmp_path) not in (run / "run.json").read_text()
