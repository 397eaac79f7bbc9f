"""Training on patch tokens, with a very small recipe."""

import errno
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from shared.cli import main
from shared.data.datasets.image_sets import open_image_set
from shared.data.pixels.batches import spread
from shared.data.pixels.squares import load_pixels
from shared.nets.token_decoder import DecoderConfig, TokenDecoder
from shared.nets.token_encoder import EncoderConfig, TokenEncoder
from shared.runs.folder import Run
from shared.runs.networks import load_network
from shared.stages.model import open_codec, open_model
from shared.training.trainer import Trainer
from translate import pack, train
from translate.core.probe import DatasetProbe, content_of, shows_subjects
from translate.core.record import Record
from translate.core.runs import find_run
from translate.domains import Origin, is_seen
from translate.kinds import choose_space
from translate.model import Translator
from translate.pipeline import train_translator
from translate.recipes import PRESETS
from translate.tokens.drawing import start_noise
from translate.tokens.pairing import TokenPairing

CPU = torch.device("cpu")
FIXTURE = Path(__file__).parents[1] / "fixtures" / "translation-2"
EVERY_STAGE = ["encoder", "decoder", "subject", "classifier", "guide", "flow", "reflow", "distill", "polish"]


def command(photos, out, *words):
    words = "--source", photos[0], "--target", photos[1], "--out", out, "--device", "cpu", *words
    main(train.Options, train.run, [str(word) for word in words])
    return Run.open(out)


@pytest.fixture
def unannounced(monkeypatch):
    monkeypatch.setattr("translate.pipeline.announce", lambda *_: None)


def test_one_command_trains_every_stage_and_says_that_it_is_a_trial(tiny, photos, tmp_path, capsys):
    run = command(photos, tmp_path / "run", "--space", "tokens", "--steps", 2, "--guidance", 1)
    said = capsys.readouterr().err
    assert "runs on tokens" in said and "Expected time" in said and "This was a trial" in said
    assert run.finished() == EVERY_STAGE and run.config["trial"]
    assert run.stages["flow"]["eq20"] > 0
    assert (run.folder / "gallery.html").read_text().count("<img") == 6 * 2 + 1
    assert command(photos, tmp_path / "run", "--steps", 2, "--guidance", 1).config["space"] == "tokens"

    main(pack.Options, pack.run, [str(run.folder), "--out", str(tmp_path / "packed")])
    main(pack.Options, pack.run, [str(tmp_path / "packed"), "--out", str(tmp_path / "int8"), "--int8"])
    private = (
        str(tmp_path),
        photos[0].name,
        f'"{photos[1].name}"',
        run.config["source"]["content"],
        "fingerprints",
    )
    for path in (tmp_path / "packed").iterdir():
        assert not any(word.encode() in path.read_bytes() for word in private)
    given = np.asarray(Image.open(photos[0] / "5.png"))
    whole, *packed = (
        Translator.open(tmp_path / n)(given, box=(0, 0, len(given), len(given)), crop=True).image
        for n in ("run", "packed", "int8")
    )
    assert np.abs(whole.astype(int) - packed).mean((1, 2, 3)).max() < 1
    half, quarter = ((tmp_path / name / "distill.safetensors").stat().st_size for name in ("packed", "int8"))
    assert quarter < 0.6 * half


def test_crashes_end_in_the_same_weights(tiny, photos, tmp_path, monkeypatch, unannounced):
    def go(name):
        origin, options = Origin(None, *map(str, photos)), {"checkpoint_every": 1, "device": "cpu"}
        return train_translator(origin, tiny, tmp_path / name, steps=2, space="tokens", **options)

    whole, save = go("whole"), Trainer.save

    def save_and_crash(trainer, path):
        save(trainer, path)
        if trainer.done == 1 and path.stem in ("decoder", "flow", "distill"):
            raise RuntimeError("power cut")

    monkeypatch.setattr(Trainer, "save", save_and_crash)
    for _ in range(3):
        with pytest.raises(RuntimeError, match="power cut"):
            go("broken")
    resumed = go("broken")
    for stage in EVERY_STAGE:
        assert resumed.weights(stage).read_bytes() == whole.weights(stage).read_bytes()


def test_a_later_pair_takes_the_decoder_and_a_run_trains_on(tiny, photos, tmp_path, capsys, unannounced):
    short = "--eq20", 0, "--flow-steps", 8, "--stages", "flow"
    first = command(photos, tmp_path / "first", "--decoder-steps", 2, *short)
    others = [shutil.copytree(folder, tmp_path / f"fewer{n}") for n, folder in enumerate(photos[::-1])]
    (others[0] / "0.png").unlink()
    for _resuming in range(2):
        second = command(others, tmp_path / "second", "--space", "tokens", *short)
    assert "Reusing the decoder of first" in capsys.readouterr().err
    assert second.weights("decoder").read_bytes() == first.weights("decoder").read_bytes()
    taught = load_pixels(open_image_set(photos[1]).train, 64).array
    assert is_seen(taught, second, taught).all()

    longer = command(photos, tmp_path / "longer", "--init", first.folder, *short, "--rate", 1e-9)
    before, after = (load_network(run.weights("flow"), CPU).state_dict() for run in (first, longer))
    torch.testing.assert_close(after, before)
    with pytest.raises(SystemExit):
        command(photos, tmp_path / "larger", "--decoder", first.folder, "--size", 128)
    assert "no finished decoder for 128 px" in capsys.readouterr().err


def test_the_flow_learns_both_directions(tiny, photos, tmp_path, unannounced):
    recipe = tiny.with_stage("decoder", steps=1).with_stage("flow", steps=120, batch=16, rate=1e-2, eq20=0.0)
    for number, path in enumerate(photos[1].iterdir()):
        Image.fromarray(np.kron(np.eye(8)[::-1] + number / 20, np.full((8, 8), 150))).convert("RGB").save(
            path
        )
    origin = Origin(None, *map(str, photos))
    run = train_translator(origin, recipe, tmp_path / "run", stages=["flow"], space="tokens", device="cpu")
    translator = Translator.open(run)
    model = translator.model
    codes = [model.codec.encode(load_pixels(side.held_out, 64).array) for side in origin.open()]
    for back in (False, True):
        ends = replace(model, backwards=back).generate(codes[back] + model.noise(range(2)))[:, :-3].mean(0)
        own, other = ((ends - codes[side][:, :-3].mean(0)).norm() for side in (back, not back))
        assert other < 0.75 * own


def test_the_decoder_learns(tiny, photos, tmp_path, unannounced):
    """Its thumbnail alone shows none of the stripes, which the first set has and the second has not."""
    stripes = 60 * (np.arange(64) // 4 % 2)[:, None] - 30
    for number, path in enumerate(photos[0].iterdir()):
        Image.fromarray(np.full((64, 64, 3), 90 + 8 * number + stripes, np.uint8)).save(path)
    origin, recipe = (
        Origin(None, *map(str, photos)),
        tiny.with_stage("decoder", steps=250, batch=4, rate=4e-3),
    )
    run = train_translator(origin, recipe, tmp_path / "run", stages=["decoder"], space="tokens", device="cpu")
    codec, given = open_codec(run, CPU), load_pixels(origin.open()[0].held_out, 64).array
    columns = codec.decode(codec.encode(given)).mean((0, 1, 3))
    assert abs(np.corrcoef(columns, stripes[:, 0])[0, 1]) > 0.7  # the feature losses take either phase
    assert columns.std() > 0.5 * stripes.std()


def test_a_way_back_is_gone_on_from_as_that(tiny, photos, tmp_path, unannounced):
    origin, options = Origin(None, *map(str, photos)), {"stages": ["flow"], "steps": 8, "space": "tokens"}
    first = train_translator(origin, tiny.with_flags(eq20=0.0, rate=0.1), tmp_path / "first", **options)
    replace(first, config=first.config | {"turned": True}).write_manifest()
    still = tiny.with_flags(eq20=0.0, rate=1e-9)
    second = train_translator(origin, still, tmp_path / "second", init=first.folder, **options)
    way_back, continued, way_there = (
        open_model(r, "flow", CPU) for r in (Run.open(first.folder), second, first)
    )
    ends = [model.generate(model.noise([0])) for model in (way_back, continued, way_there)]
    assert (ends[0] - ends[1]).abs().max() < 1e-3 < (ends[0] - ends[2]).abs().mean()


def test_a_bundled_run_opens_as_a_model_that_goes_its_own_way():
    there, back = (open_model(find_run(name), "distill", CPU) for name in ("cat2dog", "dog2cat"))
    pictures = there.sample([0]), back.sample([0])
    assert pictures[0].shape == (1, 256, 256, 3) and np.abs(np.subtract(*pictures, dtype=int)).mean() > 3


@pytest.mark.parametrize("name", ["translation-2", "translation-3"])
def test_a_stored_run_still_gives_its_result(name):
    """The second is the first, packed in 8 bits."""
    translator = Translator.open(FIXTURE.with_name(name), device="cpu")
    given = np.asarray(Image.open(FIXTURE / "input.png"))
    expected = np.asarray(Image.open(FIXTURE / "expected.png"), int)
    assert (
        np.abs(translator(given, box=(0, 0, len(given), len(given)), crop=True).image - expected).mean()
        < 1.5
        < np.abs(given - expected).mean() / 4
    )


def test_a_pack_keeps_its_direction_and_borrowed_terms_and_survives_a_full_disk(
    tmp_path, monkeypatch, capsys
):
    borrower = shutil.copytree(
        find_run("cat2dog").folder, tmp_path / "mine", ignore=shutil.ignore_patterns("LIC*")
    )
    words = [str(borrower), "--out", str(tmp_path / "packed"), "--names", "a", "b"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("shutil.copyfile", Mock(side_effect=OSError(errno.ENOSPC, "full")))
        main(pack.Options, pack.run, words)
    assert "no room left" in capsys.readouterr().err
    main(pack.Options, pack.run, words)
    assert "CC BY-NC" in (tmp_path / "packed/LICENSE.txt").read_text()
    assert Record.of(Run.open(tmp_path / "packed")).target.name == "b"
    main(pack.Options, pack.run, ["dog2cat", "--out", str(tmp_path / "back")])
    record = Record.of(Run.open(tmp_path / "back"))
    assert (record.source.name, record.turned) == ("dog", True)


@pytest.mark.parametrize("coupling", ["plan", "minibatch", "independent"])
def test_pairs_go_both_ways_and_share_their_broad_colours(coupling):
    generator = torch.Generator().manual_seed(0)
    codes = [torch.randn(40, 8, 16, 16, generator=generator) + shift for shift in (-5, 5)]
    recipe = replace(PRESETS["cpu"].with_stage("flow", coupling=coupling).recipe("tokens"), noise=0.0)
    x0, x1 = TokenPairing(codes, recipe, seed=0)(30, generator)
    back = x0[:, -1, 0, 0] == 1
    assert back.sum() == 10 and torch.equal(x0[:, -1], x1[:, -1])
    assert torch.equal(x0[:, 0].mean((1, 2)) > 0, back) and torch.equal(x1[:, 0].mean((1, 2)) < 0, back)
    assert (x0 - x1)[:, -4:-1].mean((2, 3)).abs().max() < 0.05


def test_the_projection_keeps_the_largest_components_at_unit_variance():
    tokens = torch.randn(20_000, 384, generator=torch.Generator().manual_seed(0))
    tokens[:, :2] *= torch.tensor([9.0, 4.0])
    encoder = TokenEncoder(EncoderConfig(channels=5))
    encoder.fit(tokens + 3)
    assert encoder.basis.abs().argmax(0).tolist() == [0, 1]
    torch.testing.assert_close((tokens @ encoder.basis).var(0), torch.tensor([18, 8]) / 13, atol=0.02, rtol=0)


def test_a_crop_is_drawn_as_in_the_whole_picture():
    decoder, codes = TokenDecoder(DecoderConfig(8, (8, 8), 1)).eval(), torch.randn(1, 8, 10, 10)
    crop = decoder(codes, torch.tensor([[3, 1]]), 6)
    torch.testing.assert_close(crop[..., 8:-8, 8:-8], decoder(codes)[..., 20:28, 12:20])


def test_drawing_crops_compiles_as_one_graph():
    decoder, codes = TokenDecoder(DecoderConfig(8, (8, 8), 1)).eval(), torch.randn(2, 8, 10, 10)
    given = codes, torch.tensor([[3, 1], [0, 4]]), 6
    assert torch.equal(torch.compile(decoder, fullgraph=True, backend="eager")(*given), decoder(*given))


def test_start_noise_is_normal_differs_between_pictures_and_survives_small_changes():
    a, b, error = torch.randn(3, 1, 64, 16, 16, generator=torch.Generator().manual_seed(0))
    noise = start_noise(a, 0)
    others = start_noise(a + 0.1 * error, 0), start_noise(b, 0), start_noise(a, 1)
    same, *different = ((noise * other).mean() for other in others)
    assert abs(noise.std() - 1) < 0.03 and same > 0.97 and max(map(abs, different)) < 0.4


def test_faces_and_scenes_each_get_their_kind(kit):
    faces, scenes = Origin("cat2dog", data_root=str(kit)), Origin(str(kit / "monet2photo"))
    for origin, space in ((faces, "tokens"), (scenes, "scenes")):
        sets = [replace(images, train=images.train[::16][:12]) for images in origin.open()]
        assert choose_space(PRESETS["cpu"].recipes, partial(content_of, sets, 256, CPU))[0] == space
    three_cameras = np.repeat(load_pixels(scenes.open()[1].train[:3], 256).array, 4, axis=0)
    lighting = np.linspace(0.3, 1, 12)[:, None, None, None]
    assert not shows_subjects([(three_cameras * lighting).astype(np.uint8)], CPU)


def test_the_bundled_decoder_suits_wild_animals_and_not_people(kit):
    encoder = load_network(find_run("cat2dog").weights("encoder"), CPU)
    folders = "afhq/val/wild", "afhq/val/dog", "pacs-sample/photo/person"
    wild, dogs, people = (sorted((kit / folder).iterdir()) for folder in folders)
    assert DatasetProbe(
        [load_pixels(spread(side, 30), 256).array for side in (wild, dogs)], encoder.config, CPU, 30
    ).suits(encoder)
    assert not DatasetProbe(
        [load_pixels(spread(side, 10), 256).array for side in (people, dogs)], encoder.config, CPU, 10
    ).suits(encoder)
