"""How the collections for the adapter's weights are read from their published folders."""

import numpy as np
import pytest
from PIL import Image

from evals.calibration.features import AERIAL, Options, cameras, collections
from shared.data.domain import Domain
from shared.errors import UserError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_photo_art_is_parted_by_the_letter_in_each_name(tmp_path):
    touch(tmp_path, "002.flag/002a_1.jpg", "002.flag/002p_1.jpg", "002.flag/002p_2.jpg", "citation.bib")
    touch(tmp_path, "010.beer-mug/010a_1.jpg", "010.beer-mug/010p_1.jpg")
    _, (art, photo) = next(collections(Options(photo_art=tmp_path)))
    assert art.labels == ["flag", "beer-mug"] and photo.labels == ["flag", "flag", "beer-mug"]


def test_the_aerial_photos_share_their_class_names_and_a_wrong_folder_is_refused(tmp_path):
    for first, second in AERIAL.values():
        touch(tmp_path, *(f"a/{first}/{number}.jpg" for number in range(4)), f"b/{second}/0.tif")
    _, (rsscn7, merced) = next(collections(Options(aerial=(tmp_path / "a", tmp_path / "b"))))
    assert rsscn7.classes == merced.classes == list(AERIAL) and len(rsscn7) == 10
    with pytest.raises(UserError, match="rsscn7 needs a folder for each class"):
        next(collections(Options(aerial=(tmp_path / "b", tmp_path / "a"))))


def test_each_camera_takes_other_images_and_damages_them_in_its_own_way(tmp_path):
    files, rng = [tmp_path / f"{number}.png" for number in range(8)], np.random.default_rng(0)
    for file in files:
        Image.fromarray(rng.integers(256, size=(200, 200, 3), dtype=np.uint8)).save(file)
    parts = cameras(Domain("photo", [file.name for file in files], [*"abababab"], files), tmp_path)
    assert [(part.name, len(part)) for part in parts] == [("sound", 4), ("dark", 2), ("blurred", 2)]
    assert sorted(item for part in parts for item in part.items) == [file.name for file in files]
    sound, dark, blurred = (np.array(Image.open(part.files[0])) for part in parts)
    assert dark.mean() == pytest.approx(0.12 * sound.mean(), rel=0.1)
    assert blurred.mean() == pytest.approx(sound.mean(), rel=0.05) and blurred.std() < sound.std() / 4
