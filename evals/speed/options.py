"""The settings that all speed benchmarks share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

Benchmark = Literal["commands", "fitting", "extraction", "scale", "eq20", "peer"]


@dataclass(frozen=True)
class Options:
    """Time Straightflow beside its baselines. Run it on an idle machine."""

    only: tuple[Benchmark, ...] = get_args(Benchmark)
    """The benchmarks to run."""
    images: Path | None = None
    """Class folders of images, for `extraction` and `commands`."""
    features: tuple[Path, Path] | None = None
    """A labelled source and target .npz, for `fitting` and `commands`."""
    faces: Path | None = None
    """Aligned faces of wild animals, for `commands`."""
    full_paper: bool = False
    """In `fitting`, train `paper` for all its 50,000 steps instead of timing some of them."""
    quick: bool = False
    """Use tiny sizes: this shows that the benchmarks run, and its figures mean little."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""
    out: Path = Path("runs/speed")
    """The folder for one CSV per benchmark."""
