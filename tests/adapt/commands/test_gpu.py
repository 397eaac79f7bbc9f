"""Adaptation on a CUDA GPU, against the same on a CPU."""

import pandas as pd
import pytest
import torch

from adapt.runs.applying import apply_run
from adapt.settings import ApplySettings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    "options",
    [[], ["--finetune", "--finetune-steps", 4], ["--method", "paper", "--steps", 20]],
    ids=["flow", "finetune", "paper"],
)
def test_a_run_from_a_gpu_predicts_alike_on_a_cpu(tmp_path, copy_digits, adapt_run, options):
    source, target = (copy_digits(domain, tmp_path / domain, "abc", 30) for domain in ("plain", "ink"))
    adapt_run("--source", source, "--target", target, "--device", "cuda", "--out", tmp_path / "run", *options)
    again, _ = apply_run(ApplySettings(tmp_path / "run", (target,), tmp_path / "again.csv", device="cpu"))
    assert (again.prediction == pd.read_csv(tmp_path / "run/predictions.csv").prediction).mean() >= 0.95
