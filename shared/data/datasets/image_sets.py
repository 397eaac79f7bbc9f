"""Unlabelled image sets for translation and generation, each with a held-out part."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from shared.data.cache import cache_key
from shared.data.datasets import cifar_batches, cyclegan, digits
from shared.data.datasets.catalogue import ANIMALS, DATASETS
from shared.data.datasets.location import dataset_folder
from shared.data.images import find_images
from shared.data.names import child_named, match_name, name_key
from shared.errors import UserError
from shared.runs import MANIFEST

HELD_OUT_SHARE = 0.2
_HELD_OUT_FOLDERS = ("val", "validation", "valid", "test")
_WHOLE_SETS = [name for name, entry in DATASETS.items() if not entry.domains]
NAMES = (*ANIMALS, *_WHOLE_SETS, *(f"digits-{domain}" for domain in digits.DOMAINS))
_ALIASES = {"metfaces": "metface", "celebahq": "celeba", "digits": "digits-plain"}


@dataclass(frozen=True)
class ImageSet:
    """The files to train on and the files to evaluate on; the two never overlap.

    ``mirror`` says whether a mirrored image still belongs to the set. A mirrored digit does not.
    ``dataset`` is where a named dataset or a ``trainA/trainB`` pair was found.
    """

    name: str
    train: list[Path]
    held_out: list[Path]
    mirror: bool = True
    dataset: Path | None = field(default=None, compare=False)


def open_image_set(name: str | Path, data_root: Path | None = None) -> ImageSet:
    """One of ``NAMES``, or any folder. A folder wins over a name, unless there is a ``data_root``.

    ``data_root`` is a named dataset's folder or its parent; without it the dataset is downloaded.
    """
    known = None if means_a_folder(name, data_root) else _known_name(str(name))
    return _open_folder(Path(name)) if known is None else _open_known(known, data_root)


def means_a_folder(name: str | Path, data_root: Path | None) -> bool:
    """Whether ``name`` is a folder of the user's. A run that is named after its dataset is not."""
    if isinstance(name, Path) or _known_name(name) is None:
        return True
    return data_root is None and Path(name).is_dir() and not Path(name, MANIFEST).exists()


def _open_known(known: str, data_root: Path | None = None) -> ImageSet:
    if known.startswith("digits-"):
        folder = dataset_folder("digits", data_root) / known.removeprefix("digits-")
        return replace(_split(known, folder), mirror=False)
    if known in ANIMALS:
        root = dataset_folder("afhq", data_root)
        return replace(_split(known, root, known), dataset=root)
    root = dataset_folder(known, data_root)
    folder = cifar_batches.unpack_batches(root) if (root / "data_batch_1").is_file() else root
    return replace(_split(known, folder), dataset=root)


def open_image_pair(pair: str, data_root: Path | None = None) -> tuple[ImageSet, ImageSet]:
    """Both sides of ``cat2dog``, ``horse2zebra`` and the like, of ``digits``, or of a ``trainA/trainB`` root.

    If ``data_root`` holds ``trainA`` and ``trainB``, those are the pair, whatever its name.
    """
    if is_pair_root(Path(pair)):
        return _open_sides(Path(pair))
    rooted = data_root if data_root is not None and is_pair_root(data_root) else None
    if public := cyclegan.public_pair(pair):
        known, order = public
        sides = _open_sides(rooted or cyclegan.pair_folder(known, data_root))
        first, second = (replace(side, name=name) for side, name in zip(sides, known.split("2"), strict=True))
        return (first, second) if order == "AB" else (second, first)
    if rooted:
        return _open_sides(rooted)
    if name_key(pair) == "digits":
        return _open_known("digits-plain"), _open_known("digits-ink")
    if pair.count("2") != 1:
        raise UserError(
            f"'{pair}' is not a pair; write it like cat2dog, with two of {', '.join(NAMES)}, "
            f"name one of {', '.join(cyclegan.ARCHIVES)}, or give a folder that holds trainA and trainB."
        )
    source, target = (_known_name(n) or match_name(n, NAMES, "image set") for n in pair.split("2"))
    if source == target:
        raise UserError(f"Both sides of {pair} are the same image set.")
    return _open_known(source, data_root), _open_known(target, data_root)


def is_pair_root(folder: Path) -> bool:
    """Whether ``folder`` is laid out as ``trainA/trainB``, with or without ``testA/testB``."""
    return folder.is_dir() and all(child_named(folder, f"train{side}") for side in "AB")


def _known_name(name: str) -> str | None:
    spellings = {name_key(key.replace("-", "")): key for key in NAMES} | _ALIASES
    return spellings.get(name_key(name.replace("-", "")))


def _open_folder(folder: Path) -> ImageSet:
    if not folder.exists():
        raise UserError(f"{folder} is neither a folder nor one of {', '.join(NAMES)}.")
    if folder.is_file():
        raise UserError(f"{folder} is a file; an image set is a folder of images.")
    if is_pair_root(folder):
        raise UserError(f"{folder} holds two image sets; name its trainA or its trainB.")
    for side in "AB":
        if name_key(folder.name) == name_key(f"train{side}"):
            return _open_side(folder.parent, side)
    return _split(folder.resolve().name, folder)


def _open_sides(root: Path) -> tuple[ImageSet, ImageSet]:
    first, second = (replace(_open_side(root, side), dataset=root) for side in "AB")
    return first, second


def _open_side(root: Path, side: str) -> ImageSet:
    train = child_named(root, f"train{side}") or root / f"train{side}"
    held_out = child_named(root, f"test{side}", f"val{side}")
    if held_out is None:
        return _split(train.name, train)
    return ImageSet(train.name, find_images(train), find_images(held_out))


def _split(name: str, root: Path, part: str | None = None) -> ImageSet:
    """The set under ``root``, or its subfolder ``part``: by its own split, else by ours."""

    def narrow(folder: Path) -> Path:
        return folder if part is None else child_named(folder, part) or folder / part

    train, held_out = child_named(root, "train"), child_named(root, *_HELD_OUT_FOLDERS)
    if train is not None and held_out is not None:
        return ImageSet(name, find_images(narrow(train)), find_images(narrow(held_out)))
    folder = narrow(root if part is None else train or root)
    files = find_images(folder)
    if len(files) < 2:
        raise UserError(f"{folder} has one image, and one has to be held out; add more.")
    # Ranked by the names below the folder, so that the split is the same on every machine.
    ranked = sorted(files, key=lambda path: cache_key(ascii(path.relative_to(folder).as_posix())))
    held = set(ranked[: max(1, round(HELD_OUT_SHARE * len(files)))])
    return ImageSet(name, [p for p in files if p not in held], [p for p in files if p in held])
