"""The watch on later images, through `adapt.apply`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageEnhance
from skimage import data

from adapt import AdaptedModel, Settings, apply, run_adaptation
from adapt.settings import ApplySettings
from adapt.watch.domains import Region, View, views_of
from adapt.watch.storage import load_watch
from evals.deployment.options import Watching
from evals.deployment.samples import listed, shuffled
from evals.deployment.watching import EMPTY, _with_classifier
from shared.cli import main
from shared.data.datasets.digits import digits_root
from shared.data.inputs import read_domain
from shared.runs.folder import Run

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Runs from plain to inked digits, with the source and without it, and folders of later images."""
    home, rng = tmp_path_factory.mktemp("watch"), np.random.default_rng(0)
    plain, ink = (shuffled(read_domain(digits_root() / name), 550) for name in ("plain", "ink"))
    source, target = (
        listed(d.take(range(400)), home / f"{n}.csv") for n, d in (("source", plain), ("target", ink))
    )
    own = vars(_with_classifier(plain.take(range(400)), Watching(home, home, (), image_size=64, out=home)))
    labels = Path(listed(ink.take(range(40)), home / "labels.csv"))
    for name, given in {"with": {"source": (source,)}, "without": {"labels": labels}}.items():
        run_adaptation(Settings(**own | given | {"target": target, "steps": 60, "out": home / name}))
    listed(plain.take(range(400, 550)), home / "old.csv")
    listed(later := ink.take(range(400, 550)), home / "later.csv")
    changes = EMPTY | {
        "dark": lambda image, _: ImageEnhance.Brightness(image).enhance(0.6),
        "photos": lambda _, rng: Image.fromarray(
            data.chelsea()[rng.integers(150) :, rng.integers(300) :][:150, :150]
        ),
    }
    for name, change in changes.items():
        (home / name).mkdir()
        for number, file in enumerate(later.files[:20]):
            change(Image.open(file).convert("RGB"), rng).save(home / name / f"{number}.png")
    return home


def applied(run, out, *inputs):
    main(ApplySettings, apply.apply, [*map(str, [run, *inputs]), "--out", str(out / "found.csv")])
    return json.loads((out / "found.batches.json").read_text()), pd.read_csv(out / "found.csv")


@pytest.mark.parametrize("run", ["with", "without"])
def test_blank_noise_and_foreign_images_are_flagged_and_the_targets_are_not(home, run, tmp_path):
    report, table = applied(
        home / run, tmp_path, *(home / name for name in ("later.csv", "blank", "noise", "photos"))
    )
    later, blank, *others = report["batches"]
    assert later["looks_like"] == "target" and sum(later["flagged"].values()) <= 3
    assert sum(later["class_shares"].values()) == pytest.approx(1, abs=1e-3)
    assert all(b["unknown_share"] >= 0.95 and b["looks_like"] == "neither" for b in (blank, *others))
    assert blank["flagged"]["blank"] >= 10 and blank["estimated_accuracy"]["value"] <= 5
    assert (table.unknown[150:] >= 0.5).mean() >= 0.95


@pytest.mark.parametrize("run", ["with", "without"])
def test_the_original_domain_is_unharmed_and_the_target_still_gains(home, run, tmp_path):
    old, later = (applied(home / run, tmp_path, home / name)[0] for name in ("old.csv", "later.csv"))
    assert old["gain"]["value"] >= -1 and later["gain"]["value"] > 10
    assert old["batches"][0]["looks_like"] == {"with": "source", "without": "neither"}[run]


def test_drift_is_named_and_becomes_an_exit_status(home, tmp_path, capsys):
    assert not applied(home / "without", tmp_path, home / "later.csv", "--fail-on-drift")[0]["drift"]
    with pytest.raises(SystemExit, match="3"):
        applied(home / "without", tmp_path, home / "dark", "--fail-on-drift")
    printed = capsys.readouterr().out
    assert "20 items have drifted" in printed and "darker" in printed and "not to be trusted" in printed
    assert len(pd.read_csv(tmp_path / "found.csv")) == 20


def test_an_image_gets_the_same_answer_alone_and_as_jpeg_or_png(home, tmp_path):
    Image.open(read_domain(home / "later.csv").files[0]).convert("RGB").resize((640, 480)).save(
        tmp_path / "a.jpg"
    )
    Image.open(tmp_path / "a.jpg").save(tmp_path / "a.png")
    model = AdaptedModel(home / "with")
    assert np.array_equal(
        *(model.extract(read_domain(tmp_path / name)).matrix for name in ("a.jpg", "a.png"))
    )
    old = model.extract(read_domain(home / "old.csv"))
    pd.testing.assert_frame_equal(model.predict(old, batch_size=1), model.predict(old), atol=1e-3)


def test_a_run_from_before_the_watch_applies_and_says_what_it_cannot_tell(tmp_path, capsys):
    run = shutil.copytree(FIXTURES / "adapt-2", tmp_path / "run")
    assert applied(run, tmp_path, run / "target.npz")[0]["batches"][0]["looks_like"] is None
    with pytest.raises(SystemExit, match="1"):
        applied(run, tmp_path, run / "target.npz", "--fail-on-drift")
    assert "adapt.run command" in capsys.readouterr().err


@pytest.mark.parametrize("copies", [1, 8])
def test_the_limit_holds_for_new_rows_also_if_the_fitted_ones_are_frames_of_videos(copies):
    torch.manual_seed(copies)
    scales = torch.logspace(0, -2, 40)
    points = (torch.randn(300, 40) * scales).repeat(copies, 1) + 0.002 * torch.randn(300 * copies, 40)
    region = Region.of(views_of(points, None), torch.zeros(len(points), dtype=torch.long))
    near, far = (
        region.compare(views_of(x, None))[0] for x in (torch.randn(2000, 40) * scales, torch.randn(200, 40))
    )
    assert (near > 0).float().mean() <= 0.025 and (far > 0).float().mean() >= 0.95


def test_bland_rows_in_the_middle_of_a_varied_domain_are_found_by_their_likeness_to_textures():
    torch.manual_seed(0)

    def drawn(count, spread=1.0, grain=0.0):
        points = [spread * torch.randn(count, 40) + grain * torch.eye(40)[0] for _ in range(2)]
        return [View(points[0], torch.zeros(count, 0)), View(points[1], 0.1 * torch.randn(count, 7))]

    domain, later, bland = drawn(400), drawn(2000), drawn(200, 0.8, 5)
    plain, exposed = (Region.of(domain, torch.zeros(400).long(), t) for t in (None, drawn(24, 0.8, 5)))
    assert (plain.compare(bland)[0] > 0).float().mean() < 0.3
    assert (exposed.compare(bland)[0] > 0).float().mean() > 0.8
    assert (exposed.compare(later)[0] > 0).float().mean() <= 0.02


def test_a_watch_on_images_as_format_4_stored_it_keeps_its_scores():
    folder, rows = FIXTURES / "watch-4", torch.linspace(-1, 3, 55).view(5, 11)
    region = load_watch(Run(folder, "adapter", {})).target
    excess = region.compare([View(rows[:, :4], rows[:, :0]), View(rows[:, 4:8], rows[:, 8:])])[0]
    np.testing.assert_allclose(excess, np.loadtxt(folder / "expected.txt"), atol=1e-3)
