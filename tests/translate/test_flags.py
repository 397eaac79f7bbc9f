"""Each flag of `translate.train` changes the stage that it is meant for, or is refused."""

from dataclasses import fields

import numpy as np
import pytest

from shared.cli import main
from shared.errors import UserError
from shared.runs.settings import differences, plain
from shared.runs.tensors import load_tensors
from translate import train
from translate.domains import Origin
from translate.kinds import KINDS
from translate.model import Translator
from translate.pipeline import train_translator
from translate.recipes import PRESETS

FLAGS = {
    "size": (128, "size"),
    "augment": ("none", "augment"),
    "noise": (0.77, "noise"),
    "align": (True, "align"),
    "coupling": ("minibatch", "flow.coupling"),
    "eq20": (0.77, "flow.eq20"),
    "layer": (1, "flow.layer"),
    "backbone": ("resnet34", "classifier.backbone"),
    "distill_loss": ("critic", "distill.loss"),
    "anchor": (7.0, "distill.critic.anchor"),
    "guidance": (0.7, "reflow.pairs.guidance"),
    "rounds": (7, "reflow.rounds"),
    "k": (7, "distill.k"),
    "rate": (0.077, "flow.schedule.rate"),
    "batch": (7, "flow.schedule.batch"),
    "micro_batch": (7, "flow.schedule.micro_batch"),
} | {
    field.name: (7, field.name.replace("_steps", ".schedule.steps"))
    for field in fields(train.Options)
    if field.name.endswith("_steps")
}
EVERY_RECIPE = [(name, space) for space, kind in KINDS.items() for name in kind.presets]


def test_the_table_has_every_flag():
    assert set(FLAGS) == set(train.recipe_flags(train.Options()))


@pytest.mark.parametrize(("name", "space"), EVERY_RECIPE)
def test_a_flag_reaches_its_setting_or_is_refused(name, space):
    for flag, (value, place) in FLAGS.items():
        try:
            setting = plain(PRESETS[name].with_flags(**{flag: value}).recipe(space))
        except UserError as error:
            assert flag in str(error) or f"'{value}'" in str(error)
            continue
        for key in place.split("."):
            setting = setting[key]
        assert setting == value


@pytest.mark.parametrize(("name", "space"), EVERY_RECIPE)
def test_what_errors_advise_reaches_every_stage(name, space):
    recipe = PRESETS[name].with_flags(rate=0.077, batch=7, micro_batch=3).recipe(space)
    schedules = {stage: settings.schedule for stage, settings in recipe.stages.items()}
    assert schedules.pop("classifier").micro_batch == 3
    assert {(s.rate, s.batch, s.micro_batch) for s in schedules.values()} == {(0.077, 7, 3)}


def test_a_setting_changes_nothing_else_and_a_typo_is_refused():
    before, after = PRESETS["cpu"], PRESETS["cpu"].with_stage("flow", eq20=1.0, rate=None)
    for space in KINDS:
        (change,) = differences(plain(before.recipe(space)), after.recipe(space))
        assert change.startswith("flow.eq20")
    with pytest.raises(UserError, match="no setting 'stpes'"):
        before.with_stage("decoder", stpes=10)
    with pytest.raises(UserError, match="cannot be 'plane'"):
        before.with_stage("flow", coupling="plane")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--preset paper --guidance 0.7", "no --guidance"),
        ("--preset paper --polish-steps 5", "no --polish-steps"),
        ("--preset paper --anchor 1", "--anchor needs --distill-loss critic"),
        ("--preset paper --space tokens", "--preset has no recipe"),
        ("--guidance 0.7", "small images, where there is no --guidance; that needs --space tokens"),
        ("--eq20 0 --layer 1", "--layer needs --eq20 above 0"),
        ("--space tokens --layer 1", "no --layer"),
        ("--space tokens --augment mild", "cannot be 'mild'"),
        ("--space pixels --decoder new", "no --decoder"),
        ("--space pixels --stages decoder", "no stage 'decoder'"),
    ],
)
def test_the_command_refuses_what_its_kind_has_no_place_for(tiny, photos, tmp_path, capsys, words, message):
    places = "--source", photos[0], "--target", photos[1], "--out", tmp_path / "run"
    with pytest.raises(SystemExit, match="1"):
        main(train.Options, train.run, [*map(str, places), *words.split()])
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


@pytest.mark.parametrize("space", KINDS)
def test_the_gallery_shows_what_is_applied(tiny, photos, tmp_path, monkeypatch, space):
    monkeypatch.setattr("translate.pipeline.announce", lambda *_: None)
    recipe = tiny.with_flags(eq20=0.0)
    run = train_translator(Origin(None, *map(str, photos)), recipe, tmp_path / "run", steps=2, space=space)
    first, *_, last = (rows := load_tensors(run.folder / "gallery.safetensors"))[1]
    for given, shown in zip(rows[0][first].numpy(), rows[0][last].numpy(), strict=True):
        assert np.abs(Translator.open(run).regardless(given).image - shown.astype(int)).max() <= 1
