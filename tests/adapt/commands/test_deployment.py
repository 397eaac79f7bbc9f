"""The user's own model in, labels in between, and a standalone model out."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from adapt import AdaptedModel, Settings, export_run, run_adaptation
from evals.deployment.agreement import runtimes
from shared.data.inputs import read_domain
from shared.errors import UserError
from shared.runs.tensors import load_tensors

CLASSES = ["zero", "one", "two"]
CLIENT = """
import importlib.abc, json, sys
class Only(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "onnxruntime", "numpy", "PIL"}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Only())
import numpy as np, onnxruntime
from PIL import Image
session = onnxruntime.InferenceSession(sys.argv[1])
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
for path in sys.argv[2:]:
    image = np.asarray(Image.open(path).convert("RGB"))
    [probabilities], [unknown] = session.run(None, {"images": image[None]})
    print(json.dumps([classes[probabilities.argmax()], float(probabilities.max()), float(unknown)]))
"""


def pixels(model, files):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.stack([transform(Image.open(file).convert("RGB")) for file in files])


@pytest.fixture(scope="module")
def mine(tmp_path_factory, copy_digits):
    """A folder with a ResNet-18 whose head knows plain digits, and a target of oblong inked ones."""
    home = tmp_path_factory.mktemp("private")
    source, target = (read_domain(copy_digits(d, home / d, CLASSES, each=35)) for d in ("plain", "ink"))
    for file in target.files:
        Image.open(file).convert("RGB").resize((75, 60)).save(file, "PNG")
    (home / "ink/one/cut.jpg").write_bytes(b"damaged")
    overlay = {"input_size": (3, 48, 48), "crop_pct": 0.9, "mean": (0.4, 0.5, 0.6)}
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=3).eval().requires_grad_(False)
    model.pretrained_cfg |= overlay
    features = model.forward_head(model.forward_features(pixels(model, source.files)), pre_logits=True)
    fitted = LogisticRegression().fit(features, [CLASSES.index(label) for label in source.labels])
    model.fc.load_state_dict({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)})
    timm.models._hub.save_for_hf(model, home / "model", {"label_names": CLASSES}, safe_serialization=True)
    return home, model, target


@pytest.fixture(scope="module")
def run(mine, adapt_run):
    """Without a source, then with six labels; moved, and with the model's folder gone."""
    home, _, _ = mine
    copy = shutil.copytree(home / "model", home / "copy")
    adapt_run("--backbone", copy, "--target", home / "ink", "--steps", 30, "--out", home / "a", images=False)
    review = pd.read_csv(home / "a/review.csv").head(6)
    review.assign(label=review["item"].str.split("/").str[0]).to_csv(
        home / "a/review.csv", sep=";", index=False
    )
    adapt_run("--out", home / "a", "--labels", home / "a/review.csv", images=False)
    shutil.rmtree(copy)
    return AdaptedModel(shutil.move(home / "a", home / "moved"))


def test_source_only_is_the_users_model_with_its_preprocessing(mine, run):
    _, model, target = mine
    expected = model(pixels(model, target.files)).softmax(1).max(1)
    before = run.predict(run.extract(target), adapted=False)
    assert before.prediction.tolist() == [CLASSES[number] for number in expected.indices]
    np.testing.assert_allclose(before.confidence, expected.values, atol=0.02)
    assert run.results["accuracy"]["flow"] > run.results["accuracy"]["source_only"]


def test_given_labels_are_honoured_and_neither_scored_nor_asked_again(run):
    answers, review, table = (
        pd.read_csv(run.run.folder / f"{n}.csv") for n in ("answers", "review", "predictions")
    )
    given = answers.merge(table)
    assert len(given) == 6 and (given.label == given.prediction).all() and (given.confidence == 1).all()
    assert run.results["counts"]["labelled"] == 6 and run.results["scored"] == 105 - 6
    assert review.columns[0] == "item" and set(review["item"]).isdisjoint(answers["item"])


def test_only_the_report_holds_pictures_and_no_file_a_path(mine, run):
    for file in (path for path in run.run.folder.rglob("*") if path.is_file()):
        assert str(mine[0]).encode() not in file.read_bytes(), file.name
        assert (b"data:image" in file.read_bytes()) == (file.name == "report.html")
    assert not len(load_tensors(run.run.folder / "exhibit.safetensors")[0]["jpeg_bytes"])
    assert run.results["skipped"][0]["item"] == "ink/one/cut.jpg"


def test_the_export_predicts_as_the_run_with_onnxruntime_numpy_and_pillow_alone(mine, run, tmp_path):
    export_run(run.run.folder, tmp_path / "model.onnx")
    assert sys.prefix.encode() not in (tmp_path / "model.onnx").read_bytes()
    expected = pd.read_csv(run.run.folder / "predictions.csv")
    command = [
        sys.executable,
        "-c",
        CLIENT,
        "model.onnx",
        *(mine[0] / "ink" / item for item in expected["item"]),
    ]
    lines = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    names, confidence, unknown = zip(*map(json.loads, lines), strict=True)
    assert list(names) == expected.prediction.tolist()
    np.testing.assert_allclose([confidence, unknown], expected[["confidence", "unknown"]].T, atol=0.05)

    fixed = runtimes(tmp_path / "model.onnx", batch=1)["OpenVINO"]  # A flow, in OpenVINO's default precision.
    images = (Image.open(mine[0] / "ink" / item).convert("RGB") for item in expected["item"][:10])
    np.testing.assert_allclose(
        [fixed(np.asarray(i)[None])[0].max() for i in images], confidence[:10], atol=3e-3
    )


def test_several_backbones_are_joined(mine, adapt_run, tmp_path):
    home, _, target = mine
    both = ["--backbone", "resnet18", "deit_tiny_patch16_224", "--image-size", 32, "--method", "none"]
    adapt_run(*both, "--source", home / "plain", "--target", home / "ink", "--out", tmp_path, images=False)
    model = AdaptedModel(tmp_path)
    features = model.extract(target).matrix.astype(float)
    np.testing.assert_allclose(
        [np.linalg.norm(p, axis=1) for p in np.split(features, [512], 1)], 1, atol=2e-3
    )
    assert features.shape == (105, 512 + 192) and model.results["counts"]["skipped"] == 1
    np.testing.assert_array_equal(model.extractor.of_images([Image.open(target.files[0])]), features[:1])


@pytest.fixture
def stored(tmp_path):
    """Thirty target rows, ten of them from the source, which has one row under two labels."""
    rng, labels = np.random.default_rng(0), np.array([*"abc" * 10])
    source, target = 6 * np.eye(8)[np.arange(30) % 3] + rng.normal(size=(2, 30, 8))
    source[-1], target[:10] = source[-2], source[:10]
    np.savez(tmp_path / "source.npz", features=source, labels=labels, backbone="resnet18")
    np.savez(tmp_path / "target.npz", features=target, labels=labels)
    np.savez(tmp_path / "other.npz", features=target, backbone="resnet34")
    return {"source": (str(tmp_path / "source.npz"),), "out": tmp_path / "run"}


def test_leaks_and_double_labels_are_reported(stored, tmp_path, adapt_run, capsys):
    adapt_run(
        "--source",
        *stored["source"],
        "--target",
        tmp_path / "target.npz",
        "--out",
        stored["out"],
        images=False,
    )
    results, printed = AdaptedModel(stored["out"]).results, capsys.readouterr()
    assert (results["counts"]["also_in_source"], results["scored"]) == (10, 20)
    assert results["conflicting_labels"] == [{"source: 28": "b", "source: 29": "c"}]
    assert results["accuracy_interval"]["flow"] == [83.89, 100]
    assert printed.out.startswith("Estimated accuracy: ")
    assert f"Source {stored['source'][0]}: 30 items, 3 classes (a 10, b 10, c 10)" in printed.err


def test_features_of_another_backbone_are_refused(stored, tmp_path):
    with pytest.raises(UserError, match="come from resnet34"):
        run_adaptation(Settings(**stored, target=str(tmp_path / "other.npz")))
    stored["target"] = str(tmp_path / "target.npz")
    model = run_adaptation(Settings(**stored))
    with pytest.raises(UserError, match="come from resnet34"):
        model.extract(read_domain(tmp_path / "other.npz"))
