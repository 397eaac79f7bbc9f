"""Photos keep their size, and everything that is not translated."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from skimage import data

from shared.cli import main
from shared.data.pixels.batches import to_tensor
from shared.data.pixels.squares import square
from shared.errors import UserError
from translate import apply
from translate.core.photos import Box, LocalAffine, cut
from translate.core.runs import BUNDLED, bundled_names
from translate.model import NoSubject, Translator
from translate.pixels.drawing import scene_change
from translate.tokens.poses import Pose

SCENES = Path(__file__).parents[1] / "fixtures" / "translation-1"
CAT = Image.fromarray(data.chelsea())
FRAMED = {"box": (0, 0, 256, 256), "crop": True}
PLACE = (560, 90, 860, 290)


def command(*words):
    main(apply.Options, apply.run, [str(word) for word in words])


def distance(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b)).mean()


@pytest.fixture(scope="module")
def cat2dog():
    return Translator.open("cat2dog", device="cpu")


@pytest.fixture(scope="module")
def garage():
    """A motorbike in the middle, and a cat beside it."""
    photo = Image.fromarray(data.stereo_motorcycle()[0]).resize((900, 600))
    photo.paste(CAT.resize((300, 200)), PLACE)
    return photo


def test_the_subject_is_found_and_the_rest_is_left(cat2dog, garage):
    result = cat2dog(garage)
    left, top, right, bottom = result.box.within(garage)
    assert PLACE[0] + 100 < (left + right) / 2 < PLACE[2] - 100 and PLACE[1] < (top + bottom) / 2 < PLACE[3]
    changed = (result.image != np.asarray(garage)).any(-1)
    assert changed[top:bottom, left:right].sum() == changed.sum() > 20_000
    assert cat2dog(result.image, reverse=True).box.left == pytest.approx(left, abs=70)


def test_a_face_that_overhangs_the_photo_is_found_whole(cat2dog, tmp_path):
    CAT.save(tmp_path / "cat.jpg", quality=92)
    for photo in (CAT, Image.open(tmp_path / "cat.jpg")):
        result = cat2dog(photo)
        assert result.box.width > CAT.height and result.frames.shape[1] < result.frames.shape[2]


@pytest.mark.parametrize("degrees", [35, 90, 180])
def test_a_turned_head_is_seen_upright(cat2dog, degrees):
    upright = ImageOps.expand(CAT, (75, 150, 74, 150), "grey").resize((300, 300))
    turned = upright.rotate(degrees, Image.Resampling.BICUBIC, fillcolor="grey")
    views = (cat2dog(photo, strength=0, crop=True).image for photo in (upright, turned))
    assert np.corrcoef(*(np.ravel(Image.fromarray(view).resize((8, 8))) for view in views))[0, 1] > 0.8


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(-3.1, 3.1))
def test_a_turned_square_goes_back_to_its_place(angle):
    pose = Pose(220, 150, 128, angle)
    itself = LocalAffine(torch.zeros(1, 1, 128, 128), to_tensor(pose.cut(CAT, 128)[None]))
    assert (
        distance(pose.placed(itself).blend(CAT, pose.box)[110:190, 180:260], CAT.crop((180, 110, 260, 190)))
        < 6
    )


def test_all_changes_every_subject_once(cat2dog):
    pair = Image.new("RGB", (500, 160), "grey")
    pair.paste(CAT.resize((240, 160)))
    pair.paste(ImageOps.mirror(CAT).resize((240, 160)), (260, 0))
    for every, halves in ((False, 1), (True, 2)):
        result = cat2dog(pair, all=every)
        change = np.abs(result.image.astype(int) - pair)
        assert sum(half.mean() > 3 for half in np.hsplit(change, 2)) == result.evaluations == halves


def test_no_subject_is_invented(cat2dog):
    fur = CAT.crop((20, 30, 160, 170))
    for picture in (fur, data.astronaut()[::3, ::3], np.zeros((1, 300, 3), np.uint8)):
        with pytest.raises(NoSubject, match="give its `box`"):
            cat2dog(picture)
    with pytest.raises(NoSubject, match="'dog'"):
        Translator.open("dog2cat", device="cpu")(CAT.resize((150, 100)))


def test_strength_seed_and_trajectory(cat2dog):
    face = square(CAT, 256)
    whole = cat2dog(face, **FRAMED, trajectory=True)
    part = [cat2dog(face, **FRAMED, strength=strength).image for strength in (0, 0.5)]
    assert np.array_equal(part[0], face) and np.array_equal(whole.frames[0], face)
    assert distance(part[1], whole.frames[10]) < 1 and whole.evaluations == 1
    assert 3 < distance(part[1], face) < distance(whole.image, face)
    assert distance(cat2dog(face, **FRAMED, seed=1).image, whole.image) > 3


def test_dog2cat_is_cat2dogs_way_back(cat2dog):
    dog = cat2dog(square(CAT, 256), **FRAMED).image
    back = Translator.open("dog2cat", device="cpu")(dog, **FRAMED).image
    assert np.array_equal(back, cat2dog(dog, **FRAMED, reverse=True).image)


def test_the_command_takes_several_inputs_and_writes_a_sheet(garage, tmp_path, capsys):
    (tmp_path / "more").mkdir()
    garage.save(tmp_path / "garage.jpg")
    CAT.save(tmp_path / "more/my cat.JPG")
    Image.fromarray(data.coffee()[::4, ::4]).save(tmp_path / "more/cup.png")
    command("cat2dog", tmp_path / "garage.jpg", tmp_path / "more", "--out", tmp_path / "out", "--sheet")
    sizes = {path.name: Image.open(path).size for path in (tmp_path / "out").iterdir()}
    assert sizes == {"garage.png": garage.size, "my cat.png": CAT.size, "before-and-after.png": (514, 514)}
    assert (
        "cup.png: Found no subject like those of 'cat'; if there is one, give its --box"
        in capsys.readouterr().err
    )

    command("wild2dog", tmp_path / "more/cup.png", "--out", tmp_path / "cut", "--box", "0,0,80,90", "--crop")
    assert Image.open(tmp_path / "cut/cup.png").size == (256, 256)


def test_the_bundled_models_are_small_and_listed():
    assert sum(path.stat().st_size for path in BUNDLED.rglob("*") if path.is_file()) <= 25_000_000
    with pytest.raises(UserError, match=", ".join(bundled_names())):
        Translator.open("cat2horse")


@pytest.mark.parametrize("box", [(500, 0, 600, 50), (40, 40, 10, 10), (0, 0, float("nan"), 9)])
def test_an_empty_box_is_refused(box):
    with pytest.raises(UserError, match="451 × 300"):
        Translator.open(SCENES)(CAT, box=box)


def test_a_scene_keeps_its_size_and_its_detail():
    result = Translator.open(SCENES, "reflow")(CAT, 4)
    edges = [np.diff(np.asarray(image, float), axis=1).ravel() for image in (CAT, result.image)]
    assert result.image.shape == (300, 451, 3) and result.frames.shape == (2, 16, 24, 3)
    assert np.corrcoef(*edges)[0, 1] > 0.9
    assert distance(Image.fromarray(result.image).resize((24, 16)), result.frames[-1]) < 6


@pytest.mark.parametrize("tones_only", [False, True])
def test_nightfall_dims_the_detail_too(tones_only):
    box = Box(0, 0, *CAT.size)
    day = torch.tensor(cut(CAT, box, 96, 64)).permute(2, 0, 1)[None] / 127.5 - 1
    assert (
        distance(scene_change(day, (day + 1) / 4 - 1, tones_only).blend(CAT, box), np.asarray(CAT) / 4) < 1.5
    )


def test_a_scene_takes_no_shapes_from_the_flow():
    before = torch.tensor(cut(CAT, Box(0, 0, *CAT.size), 96, 64)).permute(2, 0, 1)[None] / 127.5 - 1
    stripes = 0.2 * (-1) ** torch.arange(96).div(2, rounding_mode="floor")
    results = [
        scene_change(before, before + stripes, only).blend(CAT, Box(0, 0, *CAT.size)) for only in (0, 1)
    ]
    likeness = [np.corrcoef(np.ravel(CAT), result.ravel())[0, 1] for result in results]
    assert likeness[0] < 0.9 and likeness[1] > 0.97


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(-80, 440), st.integers(-80, 290), st.integers(90, 700))
def test_a_change_stays_in_its_box_however_that_overhangs(left, top, side):
    box, white = (
        Box(left, top, left + side, top + side),
        LocalAffine(torch.zeros(1, 1, 64, 64), torch.ones(1, 3, 64, 64)),
    )
    assert cut(CAT, box, 16, 16).shape == (16, 16, 3)
    result, seen = Image.fromarray(white.blend(CAT, box)), box.within(CAT)
    assert (np.asarray(result, int) - CAT).min() >= -4  # bicubic enlarging rings a little
    result.paste(CAT.crop(seen), seen)
    assert np.array_equal(result, CAT)
