"""A person's labels are never lost, and never mean what the person did not."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from adapt import AdaptedModel, Settings, run_adaptation
from adapt.report.data import ReportData
from adapt.runs import pipeline
from adapt.runs.answers import read_answers, take_answers
from shared.data.inputs import read_domain
from shared.data.labels.answers import NO_CLASS, class_named
from shared.errors import UserError

CLASSES = ["cat", "dog", "=eel"]


def table(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def labels(folder, text):
    (folder / "labels.csv").write_text(f"item,label\n{text}\n")
    return folder / "labels.csv"


@pytest.fixture
def images(tmp_path, copy_digits):
    return copy_digits("ink", tmp_path / "target", ["new"], each=6) / "new"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The settings of a finished run on features, whose item n is of class n % 3."""
    monkeypatch.setattr(
        "adapt.report.data._flatten", lambda source, paths: (source[:, :2].copy(), paths[..., :2].copy())
    )
    rng, numbers = np.random.default_rng(0), np.arange(30) % 3
    source, target = 6 * np.eye(8)[numbers] + rng.normal(size=(2, 30, 8))
    np.savez(tmp_path / "source.npz", features=source, labels=np.array(CLASSES)[numbers])
    np.savez(tmp_path / "target.npz", features=target)
    inputs = {"source": (str(tmp_path / "source.npz"),), "target": str(tmp_path / "target.npz")}
    run_adaptation(Settings(**inputs, out=tmp_path / "run", steps=2))
    return Settings(out=tmp_path / "run", labels=tmp_path / "run/review.csv")


def fill_in(path, rows, **columns):
    review = table(path).assign(**columns)
    review.loc[rows, "label"] = [CLASSES[int(item) % 3] for item in review["item"][rows]]
    review.to_csv(path, index=False)
    return review["item"][rows].tolist()


@pytest.mark.parametrize(
    ("typed", "classes", "meant"),
    [
        ("1", ["0.5", "1.0"], "1.0"),
        ("1.0", ["0.5", "1.0"], "1.0"),
        ("0,5", ["0.5", "1.0"], "0.5"),
        ("6", ["06", "12"], "06"),
        ("1.00E+03", ["1e3", "2"], "1e3"),
        ("2-Jan", ["1-2", "3-5"], "1-2"),
        ("Oct-20", ["10-20", "3-5"], "10-20"),
        ("2027-03-05", ["1-2", "3-5"], "3-5"),
        ("1-Mar", ["MARCH1", "SEPT2"], "MARCH1"),
        ("TRUE", ["true", "false"], "true"),
        ("Alarm clock", ["alarm_clock", "bed"], "alarm_clock"),
        ("'=eel", CLASSES, "=eel"),
        ("a", ["a", "A"], "a"),
        ("NA", ["NA", "EU"], "NA"),
        ("NA", CLASSES, ""),
        ("No Class", CLASSES, NO_CLASS),
    ],
)
def test_a_label_is_read_as_it_was_meant(typed, classes, meant):
    assert class_named(typed, classes) == meant


@pytest.mark.parametrize(
    ("typed", "classes", "message"),
    [
        ("dgo", CLASSES, "'dgo' is not a class; the nearest is 'dog'.*'no class'"),
        ("#NAME?", CLASSES, "not a class"),
        ("2-1", ["1-2", "3-5"], "not a class"),
        ("2-Jan", ["1-2", "2-1"], "'1-2' or '2-1'. A spreadsheet"),
        ("1", ["01", "1.0"], "'01' or '1.0'"),
    ],
)
def test_a_stray_or_ambiguous_label_is_named(typed, classes, message):
    with pytest.raises(UserError, match=message):
        class_named(typed, classes)


@pytest.mark.parametrize(
    ("text", "message"),
    [("9.jpg,cat", "target lacks"), ("00001.jpg,cat\n00001.jpg,dog", "both"), ("00001.jpg,", "no labels")],
)
def test_a_bad_file_is_refused(images, tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_answers(tmp_path, labels(tmp_path, text), read_domain(images), CLASSES)


def test_labels_follow_the_picture_and_wait_for_one_that_is_away(images, tmp_path):
    file = labels(tmp_path, "00000.jpg,cat\n00001.jpg,dog\n00002.jpg,no class")

    def again():
        return take_answers(tmp_path, file, read_domain(images, CLASSES), CLASSES)

    again()
    (images / "sub").mkdir()
    (images / "00000.jpg").rename(images / "sub/moved.jpg")
    (images / "00001.jpg").rename(tmp_path / "away.jpg")
    (images / "00005.jpg").rename(images / "00001.jpg")
    given = again()
    assert given.by_item == {"sub/moved.jpg": "cat", "00002.jpg": NO_CLASS} and given.absent == ["00001.jpg"]
    (tmp_path / "away.jpg").rename(images / "back.jpg")
    assert again().by_item["back.jpg"] == "dog" and len(table(tmp_path / "answers.csv")) == 3


def test_the_labels_of_an_earlier_format_keep_their_meaning(images, tmp_path):
    (tmp_path / "run.json").touch()
    (tmp_path / "answers.csv").write_text("item,label\n00000.jpg,'=eel\n00001.jpg,a bird\ngone.jpg,cat\n")
    for _ in range(2):
        given = take_answers(tmp_path, None, read_domain(images), CLASSES)
        assert given.by_item == {"00000.jpg": "=eel", "00001.jpg": NO_CLASS} and given.absent == ["gone.jpg"]


def test_notes_and_labels_that_are_saved_during_a_fit_survive_it(run, monkeypatch):
    first = fill_in(run.labels, [0, 1], notes=[f"note {row}" for row in range(len(table(run.labels)))])
    before, fit, later = table(run.labels).set_index("item").notes, pipeline.fit_run, []
    monkeypatch.setattr(pipeline, "fit_run", lambda *a: (later.extend(fill_in(run.labels, [2])), fit(*a))[1])
    assert "not yet learnt: 1" in " ".join(run_adaptation(run).results["notes"])
    review = table(run.labels).set_index("item")
    assert review.index[review.label != ""].tolist() == later and review.index.is_unique
    pd.testing.assert_series_equal(review.notes[before.index], before)
    monkeypatch.setattr(pipeline, "fit_run", fit)
    run_adaptation(run)
    assert table(run.out / "answers.csv")["item"].tolist() == first + later


def test_a_row_whose_item_was_retyped_labels_the_item_that_it_names(run):
    review = table(run.labels).head(2)
    review.assign(item=review["item"][::-1].tolist(), label=["cat", ""]).to_csv(run.labels, index=False)
    run_adaptation(run)
    assert table(run.out / "predictions.csv").set_index("item").confidence[review["item"][1]] == "1.0"


def test_a_refit_can_be_killed_repeated_and_undone(run, monkeypatch):
    before = (run.out / "predictions.csv").read_text()
    fill_in(run.labels, [0, 1, 2])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ReportData, "of", lambda *_: 1 / 0)
        run_adaptation(run)
    for _ in range(2):
        assert run_adaptation(run).results["counts"]["labelled"] == 3
    (earlier,) = (run.out / "earlier").iterdir()
    assert AdaptedModel(earlier).results["counts"]["labelled"] == 0
    assert (earlier / "predictions.csv").read_text() == before
    (run.out / "answers.csv").unlink()
    run_adaptation(replace(run, labels=None))
    assert (run.out / "predictions.csv").read_text() == before


def test_a_review_that_cannot_be_read_is_kept(run):
    run.labels.write_bytes("item,label\n1,größe\n".encode("cp1252"))
    kept = shutil.copy(run.labels, run.out.parent / "copy")
    run_adaptation(replace(run, labels=None))
    assert (run.out / "review-1.csv").read_bytes() == kept.read_bytes()


def test_uneven_classes_lead_the_terminal_and_the_report(run, adapt_run, capsys):
    folder, numbers = run.out.parent, np.repeat([0, 1], [57, 3])
    np.savez(folder / "target.npz", features=6 * np.eye(8)[numbers], labels=np.array(CLASSES)[numbers])
    adapt_run("--out", run.out, images=False)
    assert capsys.readouterr().out.startswith("Uneven classes: always naming cat would score 95.0%")
    page = (run.out / "report.html").read_text()
    assert page.index("Precision after") < page.index("Measured accuracy")
