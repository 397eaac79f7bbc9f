"""Outside the change, a photo comes back with its own values, depth, transparency and profile."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps
from skimage import data

from shared.cli import main
from shared.data.images import read_image
from translate import apply
from translate.model import Translator

RUN = Path(__file__).parents[1] / "fixtures" / "translation-1"
CAT = data.chelsea()[::4, ::4].copy()
BOX = 30, 10, 80, 60
NOISE = np.random.default_rng(0).integers(64, size=CAT.shape, dtype=np.uint16)
ALPHA = np.broadcast_to(np.linspace(0, 500, CAT.shape[1]).clip(0, 255).astype(np.uint8), CAT.shape[:2])


def command(*words):
    main(apply.Options, apply.run, [str(word) for word in (RUN, *words)])


def values(path):
    return tifffile.imread(path) if path.suffix == ".tif" else imagecodecs.png_decode(path.read_bytes())


def wide_profile():
    primaries = {
        "whitepoint": (0.3127, 0.329, 1),
        "primaries": (0.708, 0.292, 1, 0.17, 0.797, 1, 0.131, 0.046, 1),
    }
    return bytes(imagecodecs.cms_profile("rgb", gamma=2.2, **primaries))


FILES = {
    "plain.png": CAT,
    "cutout.png": np.dstack([CAT, ALPHA]),
    "dark.png": CAT * np.uint16(50) + NOISE,
    "deep cutout.png": np.dstack([CAT * np.uint16(256) + NOISE, ALPHA * np.uint16(257)]),
    "grey.png": CAT[..., 1].copy(),
    "deep grey.png": CAT[..., 1] * np.uint16(16),
    "float.tif": (CAT + NOISE / 64).astype(np.float32) / 256,
    "signed.tif": CAT[..., 1].astype(np.int16) * 8 - 1000,
    "wide.png": CAT,
}


@pytest.mark.parametrize("name", FILES)
def test_only_the_box_changes_and_it_shows_the_translation(tmp_path, name):
    given, path = FILES[name], tmp_path / name
    if name == "wide.png":
        Image.fromarray(given).save(path, icc_profile=wide_profile())
    elif path.suffix == ".tif":
        tifffile.imwrite(path, given, photometric="rgb" if given.ndim == 3 else "minisblack")
    else:
        path.write_bytes(imagecodecs.png_encode(given))
    command(path, "--out", tmp_path / "same", "--strength", 0)
    same = values(tmp_path / "same" / name)
    assert same.dtype == given.dtype and np.array_equal(same, given)

    for _again in range(2):
        command(path, "--out", tmp_path / "out", "--box", *BOX)
    (written,) = (tmp_path / "out").iterdir()
    changed = values(written) != np.atleast_3d(given)
    assert changed[10:60, 30:80, :3].sum() == changed.sum() > 1000
    if name == "wide.png":
        assert Image.open(written).info["icc_profile"] == Image.open(path).info["icc_profile"]
    if name in ("plain.png", "wide.png", "float.tif", "grey.png"):
        wanted = Translator.open(RUN)(read_image(path), box=BOX).image
        assert np.abs(np.asarray(read_image(written), int) - wanted).mean() < 0.5


@pytest.mark.parametrize("turn", range(1, 9))
def test_a_photo_comes_back_upright_and_without_its_place(tmp_path, turn):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = turn
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    Image.fromarray(CAT).save(tmp_path / "a.jpg", exif=exif)
    command(tmp_path / "a.jpg", "--out", tmp_path, "--strength", 0)
    assert np.array_equal(values(tmp_path / "a.png"), ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")))
    assert not Image.open(tmp_path / "a.png").getexif()


def test_a_phones_photo_becomes_a_jpeg_in_its_own_colours(tmp_path):
    exif, profile = Image.Exif(), wide_profile()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(CAT).save(tmp_path / "a.heic", quality=95, exif=exif.tobytes(), icc_profile=profile)
    for _again in range(2):
        command(tmp_path, "--out", tmp_path, "--strength", 0, "--format", "jpg")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.heic", "a.jpg"]
    result = Image.open(tmp_path / "a.jpg")
    assert result.info["icc_profile"] == profile and np.abs(np.rot90(result).astype(int) - CAT).mean() < 4
    srgb = ImageCms.profileToProfile(result, io.BytesIO(profile), ImageCms.createProfile("sRGB"))
    assert np.abs(np.asarray(read_image(tmp_path / "a.heic"), int) - srgb).mean() < 4


def test_what_cannot_be_translated_whole_is_named_and_the_batch_goes_on(tmp_path, capsys):
    first, second = Image.fromarray(CAT), Image.fromarray(255 - CAT)
    for name in ("moving.gif", "stack.tif", "with a depth map.mpo"):
        first.save(tmp_path / name, save_all=True, append_images=[second])
    (tmp_path / "clip.MOV").write_bytes(b"\0\0\0\x14ftypqt  ")
    first.resize((20, 20)).save(tmp_path / "small.png")
    command(tmp_path, "--out", tmp_path / "out", "--box", *BOX)
    said = capsys.readouterr().err
    causes = (
        "moving.gif: it holds 2 frames",
        "stack.tif: it holds 2",
        "MOV: it is a video",
        "small.png: --box is",
    )
    assert all(cause in said for cause in causes)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["with a depth map.png"]
