"""Translation on a CUDA GPU, against the same on a CPU."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from shared.data.images import read_image
from shared.training.loop import read_losses
from translate.domains import Origin
from translate.model import Translator
from translate.pipeline import train_translator
from translate.recipes import Preset
from translate.tokens.recipes import CriticStage

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CAT = Path(__file__).parents[2] / "demos/app/assets/examples/tabby.jpg"


@pytest.mark.parametrize("space", ["tokens", "scenes", "pixels"])
def test_a_compiled_run_translates_alike_on_both_devices(tiny, photos, tmp_path, space):
    origin = Origin(None, *map(str, photos))
    run = train_translator(origin, tiny, tmp_path / "run", steps=4, space=space, device="cuda")
    given = np.asarray(read_image(photos[0] / "5.png"))
    cpu, gpu = (
        Translator.open(run, device=device)(given, box=(0, 0, len(given), len(given)), crop=True).image
        for device in ("cpu", "cuda")
    )
    assert np.abs(cpu.astype(int) - gpu).mean() < 2


def test_replayed_steps_give_the_losses_of_plain_ones(tiny, photos, tmp_path, monkeypatch):
    recipe = tiny.recipe("tokens")
    recipe = replace(recipe, critic=CriticStage(recipe.polish.schedule))
    for stage in recipe.stages:
        recipe = recipe.with_stage(stage, precision="float32", optimizer="adamw")
    logs = []
    for name in ("replayed", "plain"):
        options = {"steps": 8, "space": "tokens", "device": "cuda", "compile": False, "decoder": "new"}
        run = train_translator(
            Origin(None, *map(str, photos)), Preset({"tokens": recipe}), tmp_path / name, **options
        )
        logs.append([record for stage in run.finished() for record in read_losses(run.log(stage))])
        monkeypatch.setattr("shared.training.trainer.is_replayed", lambda *_: False)
    assert len(logs[0]) > 50
    assert logs[0] == [pytest.approx(record, rel=0.05, abs=0.02) for record in logs[1]]


def test_a_bundled_model_finds_and_draws_alike_on_both_devices():
    photo = np.asarray(read_image(CAT))
    cpu, gpu = (Translator.open("cat2dog", device=device)(photo) for device in ("cpu", "cuda"))
    assert np.abs(np.subtract(cpu.box, gpu.box)).max() < 0.02 * min(photo.shape[:2])
    assert (
        np.abs(cpu.image.astype(int) - gpu.image).mean() < 0.3 * np.abs(cpu.image.astype(int) - photo).mean()
    )
