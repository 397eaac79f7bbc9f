"""The Python examples of the manual run as they are written, on small stand-ins for the reader's data."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

from translate.recipes import PRESETS

TESTS = Path(__file__).parent
PAGES = [TESTS.parent / "README.md", *sorted(TESTS.parent.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "cpu", runpy.run_path(str(TESTS / "translate/conftest.py"))["TINY"])
    monkeypatch.setattr("adapt.runs.problem.DEFAULT_BACKBONE", "resnet18.a1_in1k")
    rng = np.random.default_rng(0)
    for folder in ("my/labelled/a", "my/labelled/b", "my/new_images", "later_images", "photos", "paintings"):
        Path(folder).mkdir(parents=True)
        for number, pixels in enumerate(rng.integers(256, size=(4, 16, 16, 3), dtype=np.uint8)):
            Image.fromarray(pixels).save(f"{folder}/{number}.jpg")
    shutil.copy(TESTS.parent / "demos/app/assets/examples/chelsea.jpg", "my_cat.jpg")
    shutil.copytree(TESTS / "fixtures/generation-2", "runs/digits")


def readers_variables():
    labels = np.arange(120) % 3
    source, target = 4 * np.eye(8)[labels] + np.random.default_rng(0).normal(size=(2, 120, 8))
    names = {
        "X_source source_features features": source,
        "y_source source_labels labels": labels,
        "X_target X_later target_features": target + 1,
        "my_classifier my_fitted_classifier": LogisticRegression().fit(source, labels),
        "numpy": np,
    }
    return {name: value for group, value in names.items() for name in group.split()}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, readers_files, capsys):
    for example in examples(page):
        exec(compile(example, str(page), "exec"), readers_variables())
        assert not re.search(r"\bnan\b", capsys.readouterr().out)
