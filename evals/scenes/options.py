"""The flags of `python -m evals.scenes`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional


@dataclass(frozen=True)
class Options:
    """Compare a translator of whole scenes with its rivals, on held-out images at 256 px."""

    comparison: Positional[Literal["scores", "cyclegan", "shift", "eq20", "looks", "speed"]]
    """scores: both directions. cyclegan: beside CycleGAN's results. shift: beside a shift of the mean, with
    a renderer of its own. eq20: Eq. 20 against L2. looks: the variety over seeds, in one step and in 16.
    speed: beside a network of CycleGAN's shape."""
    run: Positional[str]
    """A run or a bundled model. shift and eq20 need a whole run, trained with its preset's settings."""
    data_root: str | None = None
    """Where the images are, if not where the run found them."""
    results: Path | None = None
    """For cyclegan: a folder of NAME_real.png and NAME_fake.png, as CycleGAN's test.py writes them."""
    out: Path = Path("runs/scene-comparisons")
    """The folder for the table and a sheet of the first images."""
    limit: int = 200
    """The most held-out images of each set."""
    shown: int = 8
    """The images on the sheet."""
    seeds: int = 3
    """For eq20: the flows to train for each row. For looks: the results for each image."""
    preset: Literal["cpu", "gpu"] = "cpu"
    """For shift and eq20: the run's preset."""
    steps: int | None = None
    """For shift and eq20: cap every stage's steps, for a quick trial."""
    device: str = "auto"
    """auto, cpu, cuda or mps."""
