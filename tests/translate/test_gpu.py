"""Translation on a CUDA GPU, against the same on a CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch

from shared.data.images import read_image
from translate.domains import Origin
from translate.model import Translator
from translate.pipeline import train_translator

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


def test_a_bundled_model_finds_and_draws_alike_on_both_devices():
    photo = np.asarray(read_image(CAT))
    cpu, gpu = (Translator.open("cat2dog", device=device)(photo) for device in ("cpu", "cuda"))
    assert np.abs(np.subtract(cpu.box, gpu.box)).max() < 0.02 * min(photo.shape[:2])
    assert (
        np.abs(cpu.image.astype(int) - gpu.image).mean() < 0.3 * np.abs(cpu.image.astype(int) - photo).mean()
    )
