"""What the adaptation benchmarks are asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from adapt.settings import Backbones, Method

Protocol = Literal["held-out", "pairs"]
Case = Literal[
    "whole",
    "few-classes",
    "long-tail",
    "small",
    "tiny",
    "near-copies",
    "some-classes",
    "rare-class",
    "some-unknown",
    "unknown-classes",
    "universal",
    "source-itself",
    "held-out-source",
]
Setting = Literal["source", "labels", "head", "head-only", "nine-tenths"]


@dataclass(frozen=True, kw_only=True)
class BenchmarkOptions:
    dataset: tuple[str, ...]
    """office_home, domainnet, office31, pacs, digits, or folders with a subfolder or .npz for each domain."""
    data_root: Path | None = None
    """The dataset's folder or its parent; without it the dataset is downloaded."""
    protocol: Protocol = "held-out"
    """held-out adapts from all other domains to each in turn; pairs takes every ordered pair."""
    targets: tuple[str, ...] = ()
    """Only these target domains."""
    backbone: Backbones = None
    """Any timm name, or several; by default as in adapt.run. For .npz features it only labels the table."""
    image_size: int | None = None
    """The side, in pixels, that images are resized to. By default the backbone's own."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """Each task is run once for each of these."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""


@dataclass(frozen=True, kw_only=True)
class Sweep(BenchmarkOptions):
    """Score every method on every task of a dataset. The same command again goes on where it stopped."""

    methods: tuple[str, ...] = ("mean", "coral", "paper", "ot", "flow")
    """Also shot, mcc, an adapter of skada by name, or module:Class for any estimator with our fit. Source
    only is always scored. On a CPU, paper takes minutes for each task and seed."""
    paper_steps: int | None = None
    """Train paper for this many steps instead of 50,000."""
    finetune: bool = False
    """Fine-tune the backbone on each task's sources, by DomainBed's recipe. Meant for a GPU."""
    finetune_steps: int | None = None
    """Fine-tune for this many steps instead of 5,001."""
    out: Path | None = None
    """The folder for records.jsonl, the tables and the plot. By default one under runs/adaptation."""
    dry_run: bool = False
    """Only say what would be downloaded and stored, and how long it would take."""


@dataclass(frozen=True, kw_only=True)
class Harm(BenchmarkOptions):
    """Compare a method with source only on awkward targets. Each seed draws other classes and items."""

    dataset: tuple[str, ...] = ()
    """Benchmarks by name, or folders with a subfolder or .npz for each domain. By default the digits,
    whose domain `photos` clusters by background."""
    method: Method = "flow"
    """The method to compare with source only."""
    cases: tuple[Case, ...] = get_args(Case)
    """How the tasks are cut."""
    setting: Setting = "source"
    """labels answers the first 2, 5 and 10 review items, and three a class; head trains a linear layer on
    the source and gives it as the user's classifier; head-only gives that without the source; nine-tenths
    also fits on four random nine tenths of the target, to measure how much the gain varies."""
    tasks: int | None = None
    """For each seed and case, take only this many of a dataset's tasks, at random."""
    most_rows: int | None = None
    """Cut every target to at most this many items."""
    left_out: Path | None = None
    """The folder of weights that evals.calibration wrote: judge each dataset by those fitted without it."""
    out: Path = Path("runs/harm")
    """The folder for records.jsonl and harm.csv."""


@dataclass(frozen=True, kw_only=True)
class Calibration(BenchmarkOptions):
    """Fit the weights of the adapter's evidence and of its confidence, and test them on unseen datasets."""

    draws: int = 208
    """How many awkward targets are cut from each collection, beside its whole tasks under both protocols."""
    seeds: tuple[int, ...] = (0,)
    """The first chooses those cuts."""
    out: Path = Path("runs/calibration.csv")
    """The table of all draws. The weights go into a folder beside it."""
