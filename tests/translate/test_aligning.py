"""Cropping the faces of everyday photos for training."""

import json
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from shared.data.pixels.squares import load_pixels
from shared.errors import UserError
from translate.core.probe import magnification
from translate.core.training import CPU, Job
from translate.domains import Origin, is_seen
from translate.pipeline import train_translator
from translate.tokens import aligning
from translate.tokens.aligning import Alignment
from translate.tokens.poses import Pose


def test_turned_faces_in_landscapes_come_back_upright_and_an_aligned_set_stays(kit, tmp_path, monkeypatch):
    monkeypatch.setattr(aligning, "_SAMPLE", 4)
    monkeypatch.setattr(aligning, "_ROUNDS", 1)
    cats, scenes = (sorted((kit / folder).iterdir())[:6] for folder in ("afhq/val/cat", "monet2photo/testB"))
    random, truths = np.random.default_rng(0), []
    for number, (cat, scene) in enumerate(zip(cats, scenes, strict=True)):
        photo, degrees = Image.open(scene).resize((480, 360)), random.uniform(-40, 40)
        face = Image.open(cat).resize((170, 170)).convert("RGBA").rotate(degrees, expand=True)
        left, top = int(random.integers(240)), int(random.integers(120))
        photo.paste(face, (left, top), face)
        photo.save(tmp_path / f"{number}.png")
        truths.append((left + face.width / 2, top + face.height / 2, 170, -math.radians(degrees)))
    dogs = load_pixels(sorted((kit / "afhq/val/dog").iterdir())[::20], 256)
    loose = load_pixels(sorted(tmp_path.glob("*.png")), 256)

    alignment = Alignment.find([loose, dogs], Job(tmp_path, CPU))
    found = alignment.poses[loose.key].float().numpy() * [480, 480, 480, 1]
    assert (np.median(np.abs(found - truths), axis=0) < [17, 17, 30, 0.2]).all()
    assert alignment.cropped(["cats", "dogs"])[1] is dogs


def test_magnification_is_the_zoom_between_two_maps():
    coarse = torch.randn(1, 24, 5, 5, generator=torch.Generator().manual_seed(0))
    whole = F.interpolate(coarse, 64, mode="bicubic")
    wide, close = (
        F.adaptive_avg_pool2d(maps, 16)[0].permute(1, 2, 0) for maps in (whole, whole[..., 8:56, 8:56])
    )
    found = [magnification(*pair) for pair in ((wide, close), (close, wide), (wide, wide))]
    assert found == pytest.approx([4 / 3, 3 / 4, 1], rel=0.05)


def test_overhang_is_the_share_beyond_the_photo():
    photo = Image.new("RGB", (100, 100))
    assert [Pose(x, y, 40).overhang(photo) for x, y in ((50, 50), (0, 50), (0, 0))] == [0, 0.5, 0.75]
    assert Pose(50, 50, 100, math.pi / 4).overhang(photo) == pytest.approx(3 - 2 * 2**0.5, abs=0.06)


def searched(monkeypatch, *poses):
    """Every set is loose, and has these poses in its first photos. The others have a good one."""
    rows = torch.tensor([*poses, *[(0.5, 0.5, 0.9, 0.0)] * 8][:8]).half()
    monkeypatch.setattr(aligning, "_congealed", lambda *_: None)
    monkeypatch.setattr(aligning, "needs_cropping", lambda *_: [True, True])
    monkeypatch.setattr(aligning, "_poses", lambda *_: rows)


def test_a_run_counts_what_it_leaves_out_and_resumes_with_its_own_poses(
    tiny, photos, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("translate.pipeline.announce", lambda *_: None)
    caplog.set_level("INFO")

    def go(*stages):
        origin, recipe = Origin(None, *map(str, photos)), tiny.with_flags(align=True)
        return train_translator(origin, recipe, tmp_path / "run", stages=stages, steps=2, space="tokens")

    searched(monkeypatch, [math.nan] * 4, (0.5, 0.5, 0.1, 0), (0, 0, 0.9, 0))
    run = go("encoder")
    assert "Cropped 5 of the 8 photos of 'cold'. 1 left out: no face was found." in caplog.text
    reasons = {entry["reason"] for entry in json.loads((run.folder / "data.json").read_text())["skipped"]}
    assert reasons == {"no face was found", "the face is too small", "the photo cuts the face off"}
    assert run.config["source"]["images"] == 5 and Image.open(run.folder / "crops.png").size == (648, 258)
    originals = load_pixels(Origin.of(run).open()[0].train, 64).array
    assert is_seen(originals, run, originals).all()

    searched(monkeypatch)
    assert "decoder" in go("decoder").finished()


def test_photos_with_no_faces_are_refused(tiny, photos, tmp_path, monkeypatch):
    searched(monkeypatch, *[[math.nan] * 4] * 8)
    with pytest.raises(UserError, match="Cropped 0 of the 8 .* too few"):
        origin = Origin(None, *map(str, photos))
        train_translator(origin, tiny.with_flags(align=True), tmp_path / "run", space="tokens")
