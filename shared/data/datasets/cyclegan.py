"""CycleGAN's public pairs of image sets (Zhu et al. 2017), by name, downloaded once into the user's cache."""

import shutil
import zipfile
from pathlib import Path

from torch.hub import download_url_to_file

from shared.data.cache import dataset_built
from shared.data.names import child_named, name_key
from shared.errors import UserError
from shared.messages import log

HOME = "https://efrosgans.eecs.berkeley.edu/cyclegan/datasets"
ARCHIVES = {
    "horse2zebra": "horse2zebra",
    "apple2orange": "apple2orange",
    "summer2winter": "summer2winter_yosemite",
    "monet2photo": "monet2photo",
    "cezanne2photo": "cezanne2photo",
    "ukiyoe2photo": "ukiyoe2photo",
    "vangogh2photo": "vangogh2photo",
    "iphone2dslr": "iphone2dslr_flower",
}
"""Each pair, from its side A to its side B, and the name that it is published under."""


def public_pair(name: str) -> tuple[str, str] | None:
    """The pair that `name` means in either direction, and its sides in the order of `name`: AB or BA."""
    for pair, archive in ARCHIVES.items():
        if name_key(name) in (pair, name_key(archive)):
            return pair, "AB"
        if name_key(name) == "2".join(reversed(pair.split("2"))):
            return pair, "BA"
    return None


def pair_folder(pair: str, data_root: Path | None) -> Path:
    """The folder with the pair's trainA and trainB: inside `data_root`, or else downloaded."""
    archive = ARCHIVES[pair]
    if data_root is None:
        return dataset_built(f"cyclegan--{archive}", lambda staging: _download(archive, staging)) / archive
    if not data_root.is_dir() or (found := child_named(data_root, archive, pair)) is None:
        raise UserError(f"{pair} is not in {data_root}: expected trainA and trainB there or in {archive}.")
    return found


def _download(archive: str, staging: Path) -> None:
    address, packed = f"{HOME}/{archive}.zip", staging / ".download.zip"
    log.warning(f"Downloading {address} into {staging.parent}.")
    log.warning(
        "Terms: for non-commercial research only. The images belong to their owners (Zhu et al. 2017)."
    )
    try:
        download_url_to_file(address, str(packed))
        shutil.unpack_archive(packed, staging)
    except (OSError, zipfile.BadZipFile) as error:
        raise UserError(
            f"Could not download {address} ({error}); try again, "
            "or fetch it yourself, unpack it anywhere and pass that folder as `data_root`."
        ) from error
    finally:
        packed.unlink(missing_ok=True)
