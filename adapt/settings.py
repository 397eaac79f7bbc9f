"""What an adaptation run, and its later use, are asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import Positional
from tyro.constructors import PrimitiveConstructorSpec

from shared.errors import UserError, require_positive

Method = Literal["flow", "paper", "ot", "coral", "mean", "none"]
DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
FINETUNE_BACKBONE = "resnet50.tv_in1k"
DIGITS_BACKBONE = "resnet18.a1_in1k"

Backbones = Annotated[
    str | tuple[str, ...] | None,
    PrimitiveConstructorSpec(
        nargs="*",
        metavar="NAME [NAME ...]",
        instance_from_str=lambda names: names[0] if len(names) == 1 else tuple(names) or None,
        is_instance=lambda value: value is None or isinstance(value, str | tuple),
        str_from_instance=lambda value: list(backbone_names(value)),
    ),
]


def backbone_names(backbone: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (backbone,) if isinstance(backbone, str) else tuple(backbone or ())


@dataclass(frozen=True)
class Settings:
    """Predict the classes of a new domain's images from the labelled images of another.

    With no arguments it runs the digits example, which needs no dataset.
    """

    dataset: str | None = None
    """office_home, domainnet, office31, pacs, digits, or a folder with one folder for each domain."""
    source: tuple[str, ...] = ()
    """The labelled domains: names with --dataset (by default all but the target), else paths to class
    folders, a `path label` list, a CSV or an .npz."""
    target: str | None = None
    """The new domain: a name or a path, which may be a flat folder. Its labels, if any, only score."""
    data_root: Path | None = None
    """The dataset's folder or its parent; without it the dataset is downloaded. For list files, the
    folder that their paths start from."""
    out: Path | None = None
    """The run's folder. By default one under runs/ that is named after the settings."""
    method: Method = "flow"
    """flow pairs features within a class and moves them along a flow; paper and ot pair them at random
    and by transport; coral, mean and none are baselines."""
    backbone: Backbones = None
    """Any timm name, several to join their features, or a timm model folder. By default DINOv2-S,
    or ResNet-50 with --finetune, or ResNet-18 for digits."""
    image_size: int | None = None
    """The side, in pixels, that images are resized to. By default the backbone's own."""
    finetune: bool = False
    """First fine-tune the backbone on the sources, by DomainBed's recipe. Meant for a GPU."""
    finetune_steps: int | None = None
    """Fine-tune for this many steps instead of 5,001."""
    steps: int | None = None
    """Train the flow for this many steps instead of the method's own number."""
    seed: int = 0
    """The same seed repeats a run on the same machine."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""
    weights: Path | None = None
    """Your own state dict for --backbone. Its head is the source classifier, and --source is optional."""
    classes: Path | None = None
    """A text file that names the head's outputs, one on each line."""
    labels: Path | None = None
    """A CSV of `item,label` for some target images, such as a filled-in review.csv, to learn from."""
    micro_batch: int | None = None
    """The most images in one pass of fine-tuning. It bounds memory and leaves the result as it is."""

    @property
    def backbones(self) -> tuple[str, ...]:
        return backbone_names(self.backbone)

    def check(self) -> None:
        require_positive(steps=self.steps, finetune_steps=self.finetune_steps, image_size=self.image_size)
        if not 0 <= self.seed < 2**32:
            raise UserError(f"`seed` must be between 0 and {2**32 - 1}, not {self.seed}.")
        require_positive(micro_batch=self.micro_batch)
        for name in ("finetune_steps", "micro_batch"):
            if getattr(self, name) is not None and not self.finetune:
                raise UserError(f"`{name}` needs `finetune`.")
        if self.weights is not None and len(self.backbones) != 1:
            raise UserError("`weights` needs the one `backbone` that they belong to, such as resnet18.")
        if self.finetune and len(self.backbones) > 1:
            raise UserError("`finetune` takes one `backbone`.")
        if self.labels is not None and self.method != "flow":
            raise UserError("Only the method flow learns from `labels`.")


@dataclass(frozen=True)
class ApplySettings:
    """Classify new images with a finished run. Each gets the same prediction in any company."""

    run: Positional[Path]
    """A folder that adapt.run wrote."""
    inputs: Positional[tuple[Path, ...]]
    """Folders, images, list files, CSVs or .npz files."""
    out: Path = Path("predictions.csv")
    """The CSV to write: item, prediction, confidence, unknown."""
    data_root: Path | None = None
    """The folder that a list file's paths start from."""
    batch_size: int = 4096
    """The rows that are moved and classified at once. It bounds memory and changes no prediction."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""


@dataclass(frozen=True)
class ExportSettings:
    """Write a finished run as one ONNX file, from images to probabilities and the unknown score."""

    run: Positional[Path]
    """A folder that adapt.run wrote."""
    out: Path = Path("model.onnx")
    """The file to write."""
