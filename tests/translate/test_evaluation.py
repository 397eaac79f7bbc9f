import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from evals.metrics.identity import identity_scores, reidentification
from evals.metrics.realism import realism_scorer
from evals.translation import __main__ as evaluation
from evals.translation import ablation
from evals.translation.samples import from_folders, held_out
from shared.cli import main
from shared.data.pixels.squares import load_pixels, read_square, square
from shared.errors import UserError
from shared.metrics.judges import Clip
from shared.runs.folder import Run
from shared.runs.tensors import load_tensors, save_tensors
from translate.domains import Origin, is_seen, record_seen
from translate.model import Translator
from translate.pipeline import train_translator
from translate.verdict import verdict


def command(*words):
    main(evaluation.Options, evaluation.run, [str(word) for word in words])


def test_a_run_is_scored_between_its_two_reference_rows(tiny, photos, tmp_path):
    recipe = tiny.with_stage("distill", loss="lpips").with_stage("flow", eq20=0.0)
    run = train_translator(
        Origin(None, *map(str, photos)), recipe, tmp_path / "run", stages=["distill"], steps=1
    )
    moved = [folder.rename(tmp_path / f"moved{n}") for n, folder in enumerate(photos)]
    command(run.folder, "--source", moved[0], "--target", moved[1], "--size", 32)
    results = json.loads((run.folder / "evaluation/results.json").read_text())
    unchanged, ours, unrelated = results["rows"].values()
    assert list(results["rows"]) == ["input unchanged", "distill, 1 evaluation", "unrelated real image"]
    assert results["images"] == {"inputs": 2, "real": 2, "training": 8}
    assert (unchanged["ssim"], unchanged["l2"], unchanged["psnr"]) == (pytest.approx(1), 0, None)
    assert ours["psnr"] > unrelated["psnr"] and ours["reidentification"] == 100
    assert "lpips" not in ours and "trained against" in results["notes"][0] and results["size"] == 32
    assert "fid" not in ours


def test_held_out_images_that_were_trained_on_are_left_out(tiny, photos, tmp_path):
    for folder, side in zip(photos, "AB", strict=True):
        (tmp_path / f"test{side}").mkdir()
        (folder / "0.png").rename(tmp_path / f"test{side}/new.png")
        Image.open(folder / "1.png").save(tmp_path / f"test{side}/copy.jpg", quality=98, subsampling=0)
        folder.rename(tmp_path / f"train{side}")
    run = train_translator(Origin(str(tmp_path)), tiny, tmp_path / "run", stages=["classifier"], steps=1)
    samples = held_out(run, limit=10, size=16)
    assert (len(samples.inputs), len(samples.real)) == (1, 1)
    assert [entry.item[-8:] for entry in samples.skipped] == ["copy.jpg"] * 2


def test_line_drawings_are_told_apart_and_their_copies_known(tmp_path):
    random, drawings, copies = np.random.default_rng(0), [], []
    for _ in range(200):
        drawing = Image.new("RGB", (128, 128), "white")
        ImageDraw.Draw(drawing).line(random.integers(128, size=8).tolist(), "black")
        drawing.resize((200, 200)).save(tmp_path / "copy.jpg", quality=85)
        drawings.append(square(drawing, 64))
        copies.append(read_square(tmp_path / "copy.jpg", 64))
    run, seen = Run(tmp_path, "translation", {}), np.stack(drawings[:100])
    record_seen(run, seen)
    for _format in (2, 1):
        assert is_seen(np.stack(copies), run, seen).tolist() == [True] * 100 + [False] * 100
        colours = load_tensors(tmp_path / "seen.safetensors")[0]["fingerprints"]
        save_tensors(tmp_path / "seen.safetensors", {"fingerprints": colours}, {})


def test_two_folders_are_matched_by_name_and_copying_shows(photos, tmp_path):
    outputs = tmp_path / "outputs"
    outputs.mkdir()
    for name in ("3", "5", "8", "stray"):
        shutil.copy(photos[1] / f"{name if name.isdigit() else 0}.png", outputs / f"{name}.jpg")
    (photos[0] / "5.png").write_bytes(b"broken")
    command(
        photos[0],
        outputs,
        "--target",
        photos[1],
        "--training",
        photos[1],
        "--limit",
        4,
        "--size",
        32,
        "--out",
        tmp_path / "e",
    )
    results = json.loads((tmp_path / "e/results.json").read_text())
    assert results["images"]["inputs"] == 2
    assert len(results["skipped"]) == 7 + 1 + 1
    assert results["rows"]["outputs"]["copy_median"] < 1e-3 < results["rows"]["input unchanged"]["copy_min"]
    assert results["rows"]["outputs"]["lpips"] > 0


def test_an_output_with_two_possible_inputs_is_refused(photos):
    shutil.copy(photos[0] / "1.png", photos[0] / "1.jpg")
    with pytest.raises(UserError, match="several inputs named 1"):
        from_folders(*photos, None, None, limit=10)


def test_the_ablation_trains_each_variant_once(tiny, photos, tmp_path, monkeypatch):
    every = ablation.variants()
    monkeypatch.setattr(
        ablation, "variants", lambda: {name: every[name] for name in ("plain L2", "critic alone")}
    )
    origin = Origin(None, *map(str, photos))
    table = ablation.ablate(origin, tmp_path / "out", seconds=0.01, limit=2)
    assert table["stage"].tolist() == ["flow", "reflow", "distill", "distill"]
    monkeypatch.delattr(ablation, "train_translator")
    assert ablation.ablate(origin, tmp_path / "out", seconds=0.01, limit=2).equals(table)


def test_baselines_stand_in_for_the_flow(tiny, photos, tmp_path):
    run = train_translator(
        Origin(None, *map(str, photos)), tiny, tmp_path / "run", stages=["flow"], steps=2, space="tokens"
    )
    command(run.folder, "--baselines", "--quick", "--size", 64, "--steps", 2)
    rows = json.loads((run.folder / "evaluation/results.json").read_text())["rows"]
    assert list(rows)[1:-1] == ["decoder alone", "mean shift", "nearest target tokens", "flow, 2 evaluations"]
    assert len({row["l2"] for row in rows.values()}) == 6


def test_the_bundled_model_makes_dogs_that_keep_their_cats(kit):
    translator = Translator.open("cat2dog")
    cats, dogs = (
        load_pixels(sorted((kit / "afhq/val" / k).iterdir())[:60], 256).array for k in ("cat", "dog")
    )
    outputs = np.stack([translator.regardless(cat).image for cat in cats])
    assert realism_scorer(dogs, Clip(translator.model.device), inputs=cats)(outputs)["gap_closed"] >= 0.65
    assert identity_scores(cats, outputs)["psnr"] >= 16.3
    assert reidentification(cats, outputs) >= 95


@pytest.mark.parametrize(("becomes", "said"), [(0, "The result is weak"), (1, "It closes")])
def test_the_verdict_tells_a_translation_from_none(tiny, photos, tmp_path, monkeypatch, becomes, said):
    for number, path in enumerate(photos[1].iterdir()):
        Image.effect_mandelbrot((30, 30), (-2 + number / 20, -1, 1, 1), 20).save(path)
    origin = Origin(None, *map(str, photos))
    run = train_translator(origin, tiny.with_flags(eq20=0.0), tmp_path / "run", stages=["flow"], steps=1)
    results = iter(load_pixels(origin.open()[becomes].held_out, 256).array)
    monkeypatch.setattr(Translator, "regardless", lambda *_: SimpleNamespace(image=next(results)))
    _, unchanged, translated, words = verdict(run).splitlines()
    assert unchanged.split()[-2:] == ["0.00", "1.00"] and words.startswith(said)
    assert (translated.split()[-2:] == ["0.00", "1.00"]) == (not becomes)
