"""What `python -m evals.deployment` is asked to do."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Agreement:
    """Count how often "source only", the run and its export agree with models of several kinds."""

    source: Path
    """Class folders, on which each model's last layer is fitted."""
    target: Path
    """The images to classify."""
    images: int = 300
    """The most images that are taken of each."""
    image_size: int = 64
    """The side of the models' input."""
    models: tuple[str, ...] = ()
    """Only the models whose names contain one of these."""
    out: Path = Path("runs/agreement")
    """The folder for the runs and exports. Those that are there already are measured again."""


@dataclass(frozen=True)
class Watching:
    """Measure the watch of a classifier's run, fitted with the source and without it."""

    source: Path
    """Class folders. The classifier learns from half, and the rest arrives later."""
    target: Path
    """Class folders. The run is fitted on half, and the rest arrives later."""
    foreign: tuple[Path, ...]
    """Folders of images that belong to neither."""
    backbone: str = "resnet18.a1_in1k"
    """The timm model under the classifier."""
    image_size: int = 128
    """The side of its input."""
    finetune_steps: int = 0
    """Fine-tune the backbone on the source for this many steps first."""
    images: int = 600
    """The most images that are taken of the source and of the target."""
    out: Path = Path("runs/watching")
    """The folder for the runs and the images that are made."""
