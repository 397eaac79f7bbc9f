"""The built wheel, used from a folder outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
PACKAGES = ("shared", "adapt", "translate", "evals", "demos")
COMMANDS = """adapt.run adapt.apply adapt.export translate.train translate.apply shared.generate demos.app
translate.pack demos.toy evals.calibration evals.calibration.features evals.deployment evals.scenes
evals.table2 evals.adaptation evals.harm evals.translation evals.ablation evals.generation evals.speed"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def python(site, *words, cwd):
    environment = os.environ | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1"}
    return subprocess.run([sys.executable, *words], cwd=cwd, env=environment, capture_output=True, text=True)


def test_the_wheel_has_every_template_and_model(site):
    def files(root):
        found = (path for package in PACKAGES for path in (root / package).rglob("[!.]*"))
        return {path.relative_to(root) for path in found if path.is_file() and path.suffix != ".pyc"}

    assert files(site) == files(ROOT)


def test_the_bundled_model_works_offline_and_its_threads_do_not_spin(site, tmp_path, monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    cat = site / "demos/app/assets/examples/chelsea.jpg"
    done = python(site, "-m", "translate.apply", "cat2dog", cat, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert Image.open(tmp_path / "out/chelsea.png").size == Image.open(cat).size
    assert sys.platform != "linux" or "GOMP_SPINCOUNT = '1000'" in done.stderr
    assert "GOMP_SPINCOUNT = '300000'" not in done.stderr


@pytest.mark.parametrize("command", COMMANDS.split())
def test_help_answers_without_loading_torch(site, tmp_path, command):
    done = python(site, "-X", "importtime", "-m", command, "--help", cwd=tmp_path)
    assert done.returncode == 0 and f"usage: python -m {command} " in done.stdout
    assert "torch" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_replaces_the_venv_of_another_python(tmp_path):
    def script(name, body):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def make(pythons):
        command = ["make", "-f", ROOT / "Makefile", "run", f"PYTHON={pythons}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "pyproject.toml").touch()
    script("old", "exit 1")
    script("new", 'echo "$*" >> calls; case "$2" in venv) cp new .venv/bin/python;; esac')
    refused = make("./old")
    assert refused.returncode and "Python 3.14" in refused.stderr and not (tmp_path / ".venv").exists()

    script(".venv/bin/python", "exit 1")
    (tmp_path / ".venv/.installed").touch()
    assert make("./old ./new").returncode == make("./old ./new").returncode == 0
    calls = (tmp_path / "calls").read_text()
    assert [calls.count(call) for call in ("venv --clear", "pip install", "adapt.run")] == [1, 1, 2]
