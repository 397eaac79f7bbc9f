import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from skimage import data

from shared.cli import main
from shared.data.pixels.squares import square
from translate import apply
from translate.model import Translator

RUN = Path(__file__).parents[1] / "fixtures" / "translation-1"
CAT = Image.fromarray(data.chelsea())


def command(*words):
    main(apply.Options, apply.run, [str(word) for word in words])


def pixels(path):
    return np.asarray(Image.open(path))


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("stage", ["flow", "reflow", "distill"])
def test_a_format_1_run_still_gives_its_results_after_a_move(tmp_path, stage):
    moved = shutil.copytree(RUN, tmp_path / "elsewhere")
    translator, steps = Translator.open(moved, stage, "cpu"), 1 if stage == "distill" else 4
    for result in (translator(square(CAT, 16), steps), translator(CAT, steps, crop=True)):
        np.testing.assert_allclose(result.image, pixels(RUN / f"expected-{stage}.png").astype(int), atol=1)


def test_an_output_depends_on_the_image_and_the_seed_alone(photos, tmp_path):
    command(RUN, photos[0], "--out", tmp_path / "all")
    for seed in (0, 1):
        command(RUN, photos[0] / "7.png", "--out", tmp_path / str(seed), "--seed", seed)
    assert len(names(tmp_path / "all")) == 10
    assert np.array_equal(pixels(tmp_path / "all/7.png"), pixels(tmp_path / "0/7.png"))
    assert not np.array_equal(pixels(tmp_path / "0/7.png"), pixels(tmp_path / "1/7.png"))


def test_equal_stems_get_an_output_each_and_a_second_run_adds_none(tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    for turn, name in enumerate(["a.bmp", "a.jpg", "sub/a.jpg"]):
        CAT.rotate(90 * turn).save(tmp_path / "in" / name)
    for _ in range(2):
        command(RUN, tmp_path / "in", "--out", tmp_path / "out")
    command(RUN, tmp_path / "in/sub/a.jpg", "--out", tmp_path / "out")
    assert names(tmp_path / "out") == ["a.jpg-2.png", "a.jpg.png", "a.png", "sub/a.png"]


def test_another_models_output_is_kept(tmp_path):
    CAT.save(tmp_path / "a.jpg")
    for stage in ("distill", "reflow", "distill"):
        command(RUN, tmp_path / "a.jpg", "--out", tmp_path / "out", "--stage", stage)
    assert names(tmp_path / "out") == ["a.jpg.png", "a.png"]


def test_no_file_of_the_users_is_overwritten(tmp_path):
    CAT.save(tmp_path / "a.png")
    CAT.rotate(90).save(tmp_path / "a.jpg")
    before = (tmp_path / "a.png").read_bytes()
    command(RUN, tmp_path / "a.jpg", "--out", tmp_path)
    for _ in range(2):
        command(RUN, tmp_path, "--out", tmp_path)
    assert (tmp_path / "a.png").read_bytes() == before
    assert names(tmp_path) == ["a.jpg", "a.jpg.png", "a.png", "a.png.png"]


def test_earlier_outputs_in_an_input_folder_are_not_translated_again(tmp_path):
    CAT.save(tmp_path / "a.jpg")
    command(RUN, tmp_path, "--out", tmp_path / "first")
    command(RUN, tmp_path, "--out", tmp_path / "second")
    command(RUN, tmp_path / "first", "--out", tmp_path / "chained")
    assert names(tmp_path) == ["a.jpg", "chained/a.png", "first/a.png", "second/a.png"]


def test_an_unreadable_image_is_named_and_counted(photos, tmp_path, capsys):
    (photos[0] / "phone.heic").write_bytes(b"ftypheic")
    command(RUN, photos[0], "--out", tmp_path / "out")
    printed = capsys.readouterr()
    assert "phone.heic" in printed.err and "10 images" in printed.out and "left out 1" in printed.out


def test_a_trajectory_runs_from_the_input_to_the_output(photos, tmp_path):
    flags = "--stage", "reflow", "--steps", 3, "--solver", "heun", "--trajectory", "--crop"
    command(RUN, photos[0] / "1.png", "--out", tmp_path / "out", *flags)
    strip = pixels(tmp_path / "out/trajectories/1.strip.png")
    assert strip.shape == (16, 4 * 18 - 2, 3)
    assert np.array_equal(strip[:, :16], square(Image.open(photos[0] / "1.png"), 16))
    assert np.array_equal(strip[:, -16:], pixels(tmp_path / "out/1.png"))
    assert Image.open(tmp_path / "out/trajectories/1.animation.png").n_frames == 4


def test_reverse_undoes_the_flow():
    translator = Translator.open(RUN, "flow")
    there = translator(CAT, solver="adaptive", crop=True)
    back = translator(there.image, 10, "midpoint", reverse=True)
    distance = [np.abs(image - there.frames[0].astype(float)).mean() for image in (back.image, there.image)]
    assert distance[0] < distance[1] / 2
    assert back.evaluations == 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--steps", 5], "cannot take 5 steps; use --stage reflow"),
        (["--reverse"], "cannot run in reverse"),
        (["--trajectory"], "cannot show a trajectory"),
        (["--solver", "heun"], "cannot use the heun solver"),
        (["--stage", "classifier"], "choose from flow, reflow, distill"),
    ],
)
def test_what_a_stage_cannot_do_is_said(photos, tmp_path, capsys, words, message):
    with pytest.raises(SystemExit, match="1"):
        command(RUN, photos[0], "--out", tmp_path / "out", *words)
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
