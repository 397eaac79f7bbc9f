"""The cost of a training step with Eq. 20, against a plain one, in the `cpu` preset."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from evals.speed.options import Options
from evals.speed.timing import interleaved
from shared.data.pixels.squares import Pixels
from shared.devices import choose_device
from shared.training.trainer import Trainer
from translate.core.training import Job
from translate.pixels.recipes import CPU, PixelRecipe
from translate.pixels.stages import PixelTraining
from translate.timing import trial_trainer


def trainer_on_random_images(recipe: PixelRecipe, stage: str, device: torch.device) -> Trainer:
    sides = np.random.default_rng(0).integers(256, size=(2, 4, recipe.size, recipe.size, 3), dtype=np.uint8)
    training = PixelTraining(recipe, [Pixels(side, [], [], "random") for side in sides], Job(Path(), device))
    return trial_trainer(training.rehearsed(), stage)


def measure(options: Options) -> pd.DataFrame:
    """Whole steps, from drawing the batch to averaging the weights, taken in turns. The images are random."""
    device = choose_device(options.device)
    recipes = {"plain L2": CPU.with_stage("flow", eq20=0.0), "with Eq. 20": CPU}
    steps = [trainer_on_random_images(recipe, "flow", device).step for recipe in recipes.values()]
    times = pd.Series(interleaved(steps, 1 if options.quick else 40))
    return pd.DataFrame({"loss": list(recipes), "ms a step": 1000 * times, "ratio": times / times[0]})
