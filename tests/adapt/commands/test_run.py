import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from adapt import AdaptedModel, Settings, run_adaptation
from adapt.apply import apply
from adapt.settings import ApplySettings
from shared.cli import main
from shared.data.images import read_image

CLASSES = ["Alarm_Clock", "<b>Bed", "=Couch"]
QUICK = ["--steps", 60]


def results(run):
    return json.loads((run / "results.json").read_text())


def predictions(path):
    return pd.read_csv(path, dtype={"item": str, "prediction": str}, index_col="item")


def adapt_apply(*arguments):
    main(ApplySettings, apply, list(map(str, arguments)))


@pytest.fixture(scope="module")
def office_home(tmp_path_factory, adapt_run, copy_digits):
    """A run on a tree of Office-Home's official shape, with a cut image and one in HEIC."""
    root = tmp_path_factory.mktemp("data")
    tree = root / "OfficeHomeDataset_10072016"
    for domain in ("Art", "Clipart", "Product", "Real World"):
        copy_digits("ink" if domain == "Clipart" else "plain", tree / domain, CLASSES, each=40)
    (tree / "ImageInfo.csv").write_text("Dataset,Image")
    (tree / "Clipart/Alarm_Clock/cut.jpg").write_bytes((tree / "Art/=Couch/00000.jpg").read_bytes()[:200])
    (tree / "Art/Alarm_Clock/phone.HEIC").write_bytes(b"ftypheic")
    domains = ["--source", "art", "--target", "Clipart"]
    adapt_run("--dataset", "office_home", "--data-root", root, *domains, "--out", root / "run", *QUICK)
    return tree, root / "run"


@pytest.fixture
def features(tmp_path):
    """Three blobs, labelled in the source and shifted in the target."""
    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    for name, shift in (("source", 0), ("target", 1)):
        points = 6 * np.eye(8)[labels] + shift + rng.normal(size=(60, 8))
        np.savez(tmp_path / f"{name}.npz", features=points, labels=labels)
    return ["--source", tmp_path / "source.npz", "--target", tmp_path / "target.npz"]


def test_the_digits_example_gains_five_points(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen = []
    model = run_adaptation(Settings(), lambda done, what: seen.append(done))
    accuracy = model.results["accuracy"]
    assert accuracy["flow"] >= accuracy["source_only"] + 5
    assert model.run.folder.parent == Path("runs")
    assert "made, not natural" in (model.run.folder / "report.html").read_text()
    assert seen == sorted(seen) and seen[-1] == 1


def test_outputs_agree_with_each_other_and_name_what_was_left_out(office_home):
    _, run = office_home
    table, found = predictions(run / "predictions.csv"), results(run)
    assert list(table.columns) == ["prediction", "confidence", "unknown"] and len(table) == 120
    truth = table.index.str.split("/").str[0]
    assert found["accuracy"].keys() == {"source_only", "flow"}
    assert found["accuracy"]["flow"] == pytest.approx(100 * (table.prediction == truth).mean(), abs=0.01)
    assert [Path(entry["item"]).name for entry in found["skipped"]] == ["phone.HEIC", "cut.jpg"]
    assert found["counts"]["skipped"] == 2
    assert found["counts"]["changed"] > 0, "the tests on this run need an adapter that moves"


def test_names_stay_text_in_the_report_and_the_csv(office_home):
    _, run = office_home
    page = (run / "report.html").read_text()
    assert "&lt;b&gt;Bed" in page and "<b>Bed" not in page and "phone.HEIC" in page
    assert "\n'=Couch/00000.jpg," in (run / "predictions.csv").read_text()


@pytest.mark.parametrize("batch_size", [1, 7, 4096])
def test_a_moved_run_reproduces_its_predictions(office_home, tmp_path, monkeypatch, batch_size):
    tree, run = office_home
    monkeypatch.setenv("STRAIGHTFLOW_CACHE", str(tmp_path / "empty"))
    moved = shutil.copytree(run, tmp_path / "moved")
    adapt_apply(moved, tree / "Clipart", "--out", tmp_path / "again.csv", "--batch-size", batch_size)
    again = predictions(tmp_path / "again.csv")
    pd.testing.assert_frame_equal(again, predictions(run / "predictions.csv"), atol=2e-4)
    assert "cut.jpg" in (tmp_path / "again.skipped.csv").read_text()


def test_one_image_is_explained_as_the_run_predicted_it(office_home):
    tree, run = office_home
    explanation = AdaptedModel(run).explain(read_image(tree / "Clipart/Alarm_Clock/00003.jpg"))
    expected = predictions(run / "predictions.csv").loc["Alarm_Clock/00003.jpg"]
    assert explanation[1].prediction == expected.prediction.lstrip("'")
    assert explanation[1].confidence == pytest.approx(expected.confidence, abs=2e-4)
    assert len(explanation[0].neighbours) == 3
    assert isinstance(explanation[1].neighbours[0].image, Image.Image)


def test_the_targets_labels_and_order_change_no_prediction(office_home, adapt_run, tmp_path):
    tree, run = office_home
    expected = predictions(run / "predictions.csv")
    files = [tree / "Clipart" / item.lstrip("'") for item in expected.index]
    labels = np.random.default_rng(0).choice([*CLASSES, "Zebra"], len(files))
    for number, (path, label) in enumerate(zip(files, labels, strict=True)):
        (tmp_path / "target" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "target" / label / f"{number:03d}.jpg")
    adapt_run("--source", tree / "Art", "--target", tmp_path / "target", "--out", tmp_path / "run", *QUICK)
    permuted = predictions(tmp_path / "run/predictions.csv").sort_index(key=lambda items: items.str[-7:])
    assert list(permuted.prediction) == list(expected.prediction)
    assert results(tmp_path / "run")["unknown_classes"] == ["Zebra"]


def test_an_unlabelled_target_gets_predictions_and_no_accuracy(office_home, adapt_run, tmp_path, capsys):
    tree, _ = office_home
    flat = tree / "Clipart/=Couch"
    adapt_run("--source", tree / "Art", tree / "Product", "--target", flat, "--out", tmp_path, *QUICK)
    assert "accuracy" not in results(tmp_path) and len(predictions(tmp_path / "predictions.csv")) == 40
    assert capsys.readouterr().out.splitlines()[-1] == f"Report: {tmp_path / 'report.html'}"


@pytest.mark.parametrize("method", ["ot", "coral"])
def test_other_methods_run_and_apply_on_features(adapt_run, features, tmp_path, method):
    adapt_run(*features, "--method", method, "--steps", 2, "--out", tmp_path / "run", images=False)
    assert results(tmp_path / "run")["accuracy"].keys() == {"source_only", method}
    adapt_apply(tmp_path / "run", features[-1], "--out", tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_text() == (tmp_path / "run/predictions.csv").read_text()


def test_running_again_works_and_other_settings_get_their_own_folder(
    adapt_run, features, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for extra in ([], [], ["--seed", 1]):
        adapt_run(*features, "--method", "none", *extra, images=False)
    assert len(list(Path("runs").iterdir())) == 2


def test_changed_data_is_refitted_and_changed_settings_are_refused(adapt_run, features, tmp_path, capsys):
    arguments = [*features, "--method", "none", "--out", tmp_path / "run"]
    adapt_run(*arguments, images=False)
    source = dict(np.load(features[1]))
    np.savez(features[1], features=source["features"], labels=(source["labels"] + 1) % 3)
    adapt_run(*arguments, images=False)
    assert results(tmp_path / "run")["accuracy"]["none"] < 10
    with pytest.raises(SystemExit):
        adapt_run(*arguments, "--seed", 1, images=False)
    assert "seed: 0 there, 1 now" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dataset office_home --source Art --target Clip", "Unknown office_home domain 'Clip'"),
        ("--dataset imagenet --target a", "Unknown dataset"),
        ("--dataset office31 --target webcam", "--data-root"),
        ("--source source.npz", "both --source and --target"),
        ("--source source.npz --target empty", "no images"),
        ("--source source.npz --target phone.jxl", "JXL is not supported"),
        ("--source source.npz --target narrow.npz", "differ in width"),
        ("--source narrow.npz --target narrow.npz", "has no labels"),
        ("--source source.npz --target target.npz --finetune", "needs images"),
        ("--source source.npz --target target.npz --backbone resnet5o", "no pretrained model"),
        ("--steps 0", "above zero"),
    ],
)
def test_bad_input_gets_one_sentence(adapt_run, features, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    Path("phone.jxl").touch()
    np.savez("narrow.npz", features=np.ones((5, 3)))
    with pytest.raises(SystemExit, match="1"):
        adapt_run(*arguments.split(), images=False)
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("runs").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_named_files_keep_their_paths_and_a_bad_one_is_only_left_out(office_home, tmp_path):
    tree, run = office_home
    files = [tree / f"{domain}/Alarm_Clock/00000.jpg" for domain in ("Art", "Clipart")]
    latin = shutil.copy(files[0], tmp_path / os.fsdecode(b"caf\xe9.jpg"))
    adapt_apply(run, *files, tree / "Clipart/Alarm_Clock/cut.jpg", latin, "--out", tmp_path / "out.csv")
    assert list(predictions(tmp_path / "out.csv").index) == [*map(str, files), f"{tmp_path}/caf\\xe9.jpg"]


def test_apply_replaces_nothing_but_predictions(office_home, tmp_path, capsys):
    tree, run = office_home
    (tmp_path / "labels.csv").write_text("path,label\n")
    with pytest.raises(SystemExit):
        adapt_apply(run, tree / "Clipart", "--out", tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text() == "path,label\n"


def test_help_imports_nothing_heavy(pytestconfig):
    check = "import sys, adapt.run, adapt.apply; sys.exit('torch' in sys.modules or 'sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], cwd=pytestconfig.rootpath).returncode == 0


def test_the_users_own_checkpoints_survive(tmp_path, adapt_run):
    features = np.random.default_rng(0).normal(size=(20, 4))
    np.savez(tmp_path / "a.npz", features=features, labels=np.arange(20) % 2)
    (tmp_path / "out/checkpoints").mkdir(parents=True)
    (tmp_path / "out/checkpoints/best.pt").write_text("mine")
    both = ["--source", tmp_path / "a.npz", "--target", tmp_path / "a.npz"]
    adapt_run(*both, "--method", "ot", "--steps", 2, "--out", tmp_path / "out", images=False)
    assert [path.name for path in (tmp_path / "out/checkpoints").iterdir()] == ["best.pt"]
