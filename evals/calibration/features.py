"""`python -m evals.calibration.features`"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from shared.cli import main
from shared.errors import UserError

if TYPE_CHECKING:
    from shared.data.domain import Domain

MODELS = {
    "dinov2s": "vit_small_patch14_dinov2.lvd142m",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.tv_in1k",
}
SIZES = {
    "digits": {"resnet18": 64},
    "office31": {"dinov2s": 224, "resnet50": 224},
    "pacs": {"dinov2s": 224, "resnet50": 224},
    "mnist-usps": {"dinov2s": 56, "resnet18": 56},
    "photoart": {"dinov2s": 224, "resnet18": 128},
    "aerial": {"dinov2s": 224, "resnet18": 128},
}
"""Each collection's backbones, with the side of their images in pixels."""
DAMAGED = {"office31": "amazon", "photoart": "photo", "aerial": "rsscn7"}
"""The domain of each collection that is also taken by poorer cameras, and seen by ResNet-18 at 128 px."""
AERIAL = {
    "field": ("bField", "agricultural"),
    "forest": ("eForest", "forest"),
    "parking": ("gParking", "parkinglot"),
    "residential": ("fResident", "denseresidential"),
    "river": ("dRiverLake", "river"),
}
"""The classes that RSSCN7 and UC Merced share, with their folders in each."""


@dataclass(frozen=True)
class Options:
    """Extract the features that evals.calibration reads: of the digits, and of each collection given."""

    office31: Path | None = None
    """The folder of Office-31."""
    pacs: Path | None = None
    """The folder of PACS."""
    mnist_usps: Path | None = None
    """A folder with a subfolder for each of MNIST, MNIST-M and USPS, and in those one for each digit."""
    photo_art: Path | None = None
    """The folder of Photo-Art-50's classes, such as 002.american-flag."""
    aerial: tuple[Path, Path] | None = None
    """The folders of RSSCN7's classes and of UC Merced's."""
    out: Path = Path("runs/features")
    """It gets a folder for each collection and backbone, with an .npz for each domain."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""


def collections(options: Options) -> Iterator[tuple[str, list[Domain]]]:
    from shared.data.datasets.domains import open_dataset

    given = {"office31": options.office31, "pacs": options.pacs}
    datasets = {name: open_dataset(name, root) for name, root in given.items() if root}
    if options.mnist_usps:
        datasets["mnist-usps"] = open_dataset(options.mnist_usps)
    for name, dataset in datasets.items():
        yield name, [dataset.read(domain) for domain in dataset.domains]
    if options.photo_art:
        classes = {path.name.split(".")[1]: path for path in sorted(options.photo_art.glob("[0-9]*.*"))}
        yield "photoart", [_domain(name, classes, f"???{name[0]}_*") for name in ("art", "photo")]
    if options.aerial:
        rsscn7, merced = ({c: root / AERIAL[c][i] for c in AERIAL} for i, root in enumerate(options.aerial))
        yield "aerial", [_domain("rsscn7", rsscn7, "*.jpg", every=2), _domain("ucmerced", merced, "*.tif")]
    digits = open_dataset("digits")
    yield "digits", [digits.read(domain) for domain in digits.domains]


def _domain(name: str, folders: dict[str, Path], pattern: str, every: int = 1) -> Domain:
    from shared.data.domain import Domain

    found = {label: sorted(folder.glob(pattern))[::every] for label, folder in folders.items()}
    if not found or not all(found.values()):
        raise UserError(f"The domain {name} needs a folder for each class, with files like {pattern}.")
    files = [path for paths in found.values() for path in paths]
    return Domain(name, list(map(str, files)), [label for label in found for _ in found[label]], files)


def cameras(domain: Domain, folder: Path) -> list[Domain]:
    """Up to 1,600 images of `domain`, parted among three cameras: half sound, the rest dark or blurred."""
    from evals.damage import blurred, damaged, grainy
    from evals.deployment.samples import shuffled

    chosen = shuffled(domain, 1600)
    sound, dark, soft = (
        chosen.take(range(first, len(chosen), step)) for first, step in ((0, 2), (1, 4), (3, 4))
    )
    return [
        replace(sound, name="sound"),
        damaged(dark, grainy(3, brightness=0.12), folder / "dark"),
        damaged(soft, blurred(0.012), folder / "blurred"),
    ]


def extract(domains: list[Domain], model: str, size: int, folder: Path, device: str) -> None:
    import numpy as np

    from adapt.runs.encoder import Encoder
    from shared.devices import choose_device
    from shared.nets.backbones import Backbone
    from shared.runs.atomic import atomic_path

    for domain in map(Encoder([Backbone(MODELS[model], size)], choose_device(device)), domains):
        with atomic_path(folder / f"{domain.name}.npz") as path, path.open("wb") as file:
            np.savez(file, features=domain.matrix, labels=np.array(domain.labels))
    print(folder)


def run(options: Options) -> None:
    for collection, domains in list(collections(options)):
        for model, size in SIZES[collection].items():
            extract(domains, model, size, options.out / f"{collection}-{model}", options.device)
        for domain in (each for each in domains if each.name == DAMAGED.get(collection)):
            with TemporaryDirectory() as scratch:
                folder = options.out / f"{collection}-damaged"
                extract(cameras(domain, Path(scratch)), "resnet18", 128, folder, options.device)


if __name__ == "__main__":
    main(Options, run)
