import shutil
import signal

import pandas as pd
import pytest
import torch

from adapt.runs import finetune as recipe
from adapt.runs.applying import apply_run
from adapt.settings import ApplySettings, Settings
from shared.data.inputs import read_sources
from shared.nets.backbones import Backbone
from shared.runs.folder import Run
from shared.runs.tensors import load_tensors

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def small_recipe(monkeypatch):
    monkeypatch.setattr(recipe, "PER_DOMAIN", 4)
    monkeypatch.setattr(recipe, "VALIDATE_EVERY", 1)


def test_the_best_checkpoint_is_kept_across_an_interruption(tmp_path, copy_digits, monkeypatch):
    sources = read_sources([copy_digits("plain", tmp_path / "plain", "ab")])
    (tmp_path / "plain/a/00000.jpg").write_bytes(b"damaged")
    settings, validated = Settings(backbone="resnet18", image_size=32, finetune_steps=3), []

    def accuracy(model, *_):
        validated.append(model[0].fingerprint())
        if len(validated) == 2:
            signal.raise_signal(signal.SIGINT)
        return [60.0, 40.0, 50.0][len(validated) - 1]

    monkeypatch.setattr(recipe, "_accuracy", accuracy)
    with Run.start(tmp_path / "run", "test", {}) as run:
        with pytest.raises(KeyboardInterrupt):
            recipe.finetune(Backbone("resnet18", 32), settings, sources, CPU, run)
        tuned = recipe.finetune(Backbone("resnet18", 32), settings, sources, CPU, run)
    assert len(set(validated)) == 3 and tuned.fingerprint() == validated[0]
    assert load_tensors(run.weights("backbone"))[1]["step"] == 1
    pretrained = Backbone("resnet18", 32).model
    assert torch.equal(tuned.model.bn1.running_mean, pretrained.bn1.running_mean)
    assert not torch.equal(tuned.model.conv1.weight, pretrained.conv1.weight)


def test_a_finetuned_run_carries_its_backbone(tmp_path, copy_digits, adapt_run, monkeypatch):
    source, target = (copy_digits(domain, tmp_path / domain, "ab") for domain in ("plain", "ink"))
    options = ["--finetune", "--finetune-steps", 2, "--method", "none", "--out", tmp_path / "run"]
    adapt_run("--source", source, "--target", target, *options)
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    monkeypatch.setenv("STRAIGHTFLOW_CACHE", str(tmp_path / "empty"))
    again, _ = apply_run(ApplySettings(moved, (target,), tmp_path / "again.csv"))
    pd.testing.assert_frame_equal(again, pd.read_csv(moved / "predictions.csv"))
