"""What an adaptation run, and its later use, are asked to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional
from tyro.constructors import PrimitiveConstructorSpec

from shared.errors import UserError, require_positive

Method = Literal["flow", "paper", "ot", "coral", "mean", "none"]
DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
FINETUNE_BACKBONE = "resnet50.tv_in1k"
DIGITS_BACKBONE = "resnet18.a1_in1k"
PREPROCESSING = ("resize", "interpolation", "mean", "std", "bgr")
"""The settings that, with `image_size`, say how the user's own model takes an image."""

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
Interpolation = Literal[
    "bilinear", "bicubic", "lanczos", "box", "nearest", "opencv-bilinear", "opencv-bicubic", "opencv-area"
]


def _one_word(metavar: str, read: Callable[[str], Any]) -> PrimitiveConstructorSpec[Any]:
    """A flag with one value, for a setting that Python callers may also give in another form."""
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=metavar,
        instance_from_str=lambda words: None if words[0] == "None" else read(words[0]),
        is_instance=lambda value: True,
        str_from_instance=lambda value: [str(value)],
    )


Model = Annotated[str | Path | tuple[Any, Any] | None, _one_word("MODULE:FUNCTION|FILE.onnx", str)]
Classes = Annotated[Path | Sequence[str] | None, _one_word("PATH", Path)]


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
    """Your own state dict for a timm --backbone. Its head is the source classifier, as that of --model."""
    classes: Classes = None
    """A text file that names your model's outputs, one on each line."""
    labels: Path | None = None
    """A CSV of `item,label` for some target images, such as a filled-in review.csv, to learn from."""
    micro_batch: int | None = None
    """The most images in one pass of fine-tuning. It bounds memory and leaves the result as it is."""
    model: Model = None
    """Your own classifier: a function that returns a torch module and the transform of a PIL image, or an
    ONNX file. It is the source classifier, and --source is optional."""
    resize: Literal["squash", "crop", "pad"] | int | None = None
    """How images reach --image-size for an ONNX file or --weights. A number is the shorter side before a
    central crop, as in Resize(256), CenterCrop(224)."""
    interpolation: Interpolation | None = None
    """The filter of that resizing. torchvision's default is bilinear, and cv2.resize's opencv-bilinear."""
    mean: tuple[float, ...] = ()
    """What is then subtracted from pixels between 0 and 1: one value, or one for each channel."""
    std: tuple[float, ...] = ()
    """What they are then divided by."""
    bgr: bool = False
    """Your model takes its channels in OpenCV's order."""
    predictions: Path | None = None
    """A CSV of `item,prediction` that your model made for target images, to find and confirm the above."""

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
        self._check_own_model()
        if self.finetune and len(self.backbones) > 1:
            raise UserError("`finetune` takes one `backbone`.")
        if self.labels is not None and self.method != "flow":
            raise UserError("Only the method flow learns from `labels`.")

    def _check_own_model(self) -> None:
        if self.weights is not None and len(self.backbones) > 1:
            raise UserError("`weights` needs the one `backbone` that they belong to, such as resnet18.")
        has_transform = self.model is not None and not str(self.model).lower().endswith(".onnx")
        for name in ("backbone", "weights", "finetune"):
            if self.model is not None and getattr(self, name):
                raise UserError(f"`model` is taken as it is; leave out `{name}`.")
        for name in ("image_size", *PREPROCESSING):
            if has_transform and getattr(self, name):
                raise UserError(f"Your transform is the preprocessing; leave out `{name}`.")
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (0, 1, 3) or not all(map(isfinite, values)):
                raise UserError(f"`{name}` takes one number or three.")
        require_positive(std=min(self.std, default=None))
        require_positive(resize=self.resize if isinstance(self.resize, int) else None)


@dataclass(frozen=True)
class ApplySettings:
    """Classify new images with a finished run. Each gets the same prediction in any company."""

    run: Positional[Path]
    """A folder that adapt.run wrote."""
    inputs: Positional[tuple[Path, ...]]
    """Folders, images, list files, CSVs or .npz files. Each is a batch; single images in a row are one."""
    out: Path = Path("predictions.csv")
    """The CSV to write: item, prediction, confidence, unknown."""
    data_root: Path | None = None
    """The folder that a list file's paths start from."""
    batch_size: int = 4096
    """The rows that are moved and classified at once. It bounds memory and changes no prediction."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""
    fail_on_drift: bool = False
    """Exit with status 3 if a batch looks like neither the fitted target nor the source."""


@dataclass(frozen=True)
class ExportSettings:
    """Write a finished run as one ONNX file, from images to probabilities and the unknown score."""

    run: Positional[Path]
    """A folder that adapt.run wrote."""
    out: Path = Path("model.onnx")
    """The file to write."""
    prepared: bool = False
    """Take tensors that are already resized and normalised, as TensorRT and most servers prefer."""
