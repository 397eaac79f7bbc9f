import json
from functools import partialmethod

import pytest
import torch
from PIL import Image

from evals.translation.evaluation import trained_against
from shared.cli import main
from shared.errors import UserError
from shared.runs.folder import Run
from shared.training.trainer import Trainer
from translate import train
from translate.domains import Origin
from translate.model import Translator
from translate.names import STAGES, stage_names
from translate.pipeline import train_translator
from translate.pixels.recipes import PAPER
from translate.recipes import PRESETS


def command(*words):
    main(train.Options, train.run, [str(word) for word in (*words, "--device", "cpu")])


def origin(photos):
    return Origin(None, *map(str, photos))


def test_one_command_keeps_every_stage_and_a_gallery(tiny, photos, tmp_path, capsys):
    out = tmp_path / "run"
    (photos[1] / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    command("--source", photos[0], "--target", photos[1], "--steps", 2, "--out", out)
    assert "Expected time on cpu: about" in capsys.readouterr().err
    run = Run.open(out)
    assert run.finished() == list(STAGES)
    assert run.stages["flow"]["eq20"] > 0 and run.stages["reflow"]["pairs"]["count"] == 2
    assert not list((out / "checkpoints").iterdir())
    assert "broken.jpg" in json.loads((out / "data.json").read_text())["skipped"][0]["item"]
    page = (out / "gallery.html").read_text()
    assert page.count("<img") == 4 * 2 + 1
    assert "warm &lt;b&gt;" in page and "<b>" not in page


def test_a_crash_in_every_stage_ends_in_the_same_weights(tiny, photos, tmp_path, monkeypatch):
    def go(name):
        return train_translator(
            origin(photos), tiny, tmp_path / name, steps=2, checkpoint_every=1, device="cpu"
        )

    monkeypatch.setattr("translate.pipeline.announce", lambda *_: 0)
    whole, save = go("whole"), Trainer.save

    def save_and_crash(trainer, path):
        save(trainer, path)
        raise RuntimeError("power cut")

    monkeypatch.setattr(Trainer, "save", save_and_crash)
    for _ in range(2 * len(STAGES)):
        with pytest.raises(RuntimeError, match="power cut"):
            go("broken")
    resumed = go("broken")
    for stage in STAGES:
        assert resumed.weights(stage).read_bytes() == whole.weights(stage).read_bytes()
    assert (resumed.folder / "gallery.html").read_text() == (whole.folder / "gallery.html").read_text()


def test_a_failed_compilation_goes_on_uncompiled(tiny, photos, tmp_path, monkeypatch, caplog):
    def go(name):
        return train_translator(
            origin(photos), tiny.with_flags(eq20=0.0), tmp_path / name, stages=["flow"], steps=2
        )

    plain = go("plain")
    monkeypatch.setattr("shared.stages.runner.can_compile", lambda device: True)
    monkeypatch.setattr(
        torch.nn.Module, "compile", partialmethod(torch.nn.Module.compile, backend=lambda *_: 1 / 0)
    )
    assert go("failed").weights("flow").read_bytes() == plain.weights("flow").read_bytes()
    assert "goes on without it" in caplog.text


def test_a_resumed_stage_expects_only_the_steps_that_are_left(tiny, photos, tmp_path, monkeypatch, capsys):
    save = Trainer.save

    def save_and_crash(trainer, path):
        save(trainer, path)
        raise RuntimeError("power cut")

    monkeypatch.setattr(Trainer, "save", save_and_crash)
    monkeypatch.setattr("translate.timing.quickest", lambda *_: 10.0)
    flags = "--stages", "flow", "--eq20", 0, "--steps", 5, "--checkpoint-every", 2, "--out", tmp_path / "run"
    for left in (50, 30):
        with pytest.raises(RuntimeError, match="power cut"):
            command("--source", photos[0], "--target", photos[1], *flags)
        assert f"(flow {left} seconds)" in capsys.readouterr().err


def test_stages_bring_what_they_need_and_later_ones_can_be_added(tiny, photos, tmp_path):
    def go(stages, recipe=tiny):
        return train_translator(origin(photos), recipe, tmp_path / "run", stages=stages, steps=1)

    assert go(["flow"]).finished() == ["classifier", "flow"]
    run = go(["distill"], tiny.with_stage("distill", loss="lpips"))
    assert run.stages["distill"]["parent"] == "flow"
    assert trained_against(run) == {"resnet18.a1_in1k", "vgg16.tv_in1k"}
    with pytest.raises(UserError, match="flow.eq20: 0.5 there, 1.0 now"):
        go(["reflow"], tiny.with_stage("flow", eq20=1.0))


@pytest.mark.parametrize("coupling", ["independent", "minibatch"])
def test_a_train_a_train_b_root_with_the_plain_recipe(tiny, photos, tmp_path, coupling):
    for folder, name in zip(photos, ("trainA", "trainB"), strict=True):
        folder.rename(tmp_path / name)
    flags = "--eq20", 0, "--coupling", coupling, "--distill-loss", "l2", "--stages", "distill"
    command("--pair", tmp_path, "--steps", 1, "--out", tmp_path / "run", *flags)
    assert Run.open(tmp_path / "run").finished() == ["flow", "distill"]


def test_the_real_cpu_preset_runs_on_digits(tmp_path):
    command("--pair", "Digits", "--steps", 1, "--out", tmp_path / "run")
    run = Run.open(tmp_path / "run")
    assert (run.finished(), run.config["size"], run.config["augment"]) == (list(STAGES), 64, "none")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Say what to translate"),
        (["--pair", "cat2horse"], "horse"),
        (["--pair", "digits", "--stages", "polish"], "no stage 'polish'"),
        (["--pair", "digits", "--steps", "0"], "--steps must be above zero"),
        (["--pair", "digits", "--eq20", "2"], "between 0 and 1"),
        (["--pair", "digits", "--size", "33"], "multiple of"),
        (["--pair", "digits", "--space", "tokens", "--size", "80"], "multiple of 32"),
        (["--pair", "digits", "--data-root", "."], "none is read"),
        (["--pair", "digits", "--layer", "9"], "no stage 9"),
        (["--pair", "digits", "--backbone", "resnet1"], "no pretrained model"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_no_run(tiny, tmp_path, capsys, words, message):
    with pytest.raises(SystemExit, match="1"):
        command(*words, "--out", tmp_path / "run")
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_stage_lists():
    assert stage_names(["flow,distil"]) == stage_names(["2", "4"]) == {"flow", "distill"}
    assert stage_names(["3"]) == set(STAGES[:3])


def test_epochs_become_steps():
    assert PAPER.counted(source_images=5000).flow.schedule.steps == 1000 * 5000 // 4


def test_the_flow_learns_the_targets_colour(tiny, photos, tmp_path):
    recipe = tiny.with_stage("flow", steps=80, rate=1e-2, warmup=5).with_stage("classifier", steps=2)
    run = train_translator(origin(photos), recipe, tmp_path / "run", stages=["flow"], device="cpu")
    before, after = Translator.open(run.folder)(Image.open(photos[0] / "0.png"), 8).frames.mean((1, 2))
    assert before[0] > before[2] + 80 and after[2] > after[0] + 80


def test_reflow_repeats_and_distils_to_k_steps(tiny, photos, tmp_path):
    flags = "--eq20", 0, "--rounds", 2, "--k", 2, "--distill-loss", "l2", "--steps", 2
    command(
        "--source", photos[0], "--target", photos[1], "--out", tmp_path / "run", *flags, "--stages", "2,3,4"
    )
    translator = Translator.open(tmp_path / "run")
    assert [stage["parent"] for stage in translator.run.stages.values()] == [
        None,
        "flow",
        "reflow",
        "reflow-2",
    ]
    assert translator(Image.open(photos[0] / "0.png")).evaluations == 2


@pytest.mark.parametrize("steps", [20, 3000, 7000, 18_000])
def test_distortion_is_limited_in_a_stage_of_any_length(steps):
    measured = PRESETS["cpu"].with_flags(distill_steps=steps).recipe("pixels").distill.measured
    assert measured and measured.stop < 0.95 * steps


def test_each_distillation_loss_brings_its_optimiser():
    def betas(preset, loss):
        return PRESETS[preset].with_flags(distill_loss=loss).recipe("pixels").distill.schedule.betas

    assert betas("cpu", "l2") == betas("paper", None) != betas("cpu", None) == betas("paper", "critic")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("preset", "space"), [("gpu", "tokens"), ("gpu", "pixels"), ("paper", "pixels")])
def test_the_large_presets_fit_in_24_gb(photos, tmp_path, preset, space):
    torch.cuda.reset_peak_memory_stats()
    run = train_translator(
        origin(photos), PRESETS[preset], tmp_path / "run", steps=2, device="cuda", space=space
    )
    assert set(run.finished()) >= set(STAGES)
    assert torch.cuda.max_memory_allocated() < 24e9


def test_a_folder_wins_over_a_datasets_name_but_a_run_does_not(photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos[0].rename("cat")
    with Run.start("digits", "translation", {}):
        mine, digits = Origin(source="cat", target="digits").absolute().open()
        assert Origin("digits").absolute() == Origin("digits")
    assert (len(mine.train), digits.name) == (8, "digits-plain")
