"""Models given as code or as ONNX: cut at the last linear layer, confirmed, stored and exported."""

import json
import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from skimage import data
from torch import nn
from torchvision import transforms as T

from adapt import AdaptedModel, Settings, export_run, run_adaptation
from adapt.own.graph import quietly
from adapt.own.reading import read_own_model
from evals.deployment.agreement import runtimes
from evals.deployment.models import MODELS, own_predictions, trained
from shared.data.datasets.digits import digits_root
from shared.data.inputs import read_domain
from shared.errors import UserError

TRANSFORM = T.Compose([T.Resize(36), T.CenterCrop(32), T.ToTensor(), T.Normalize(0.5, 0.5)])
STATED = {"resize": 36, "interpolation": "bilinear", "mean": (0.5,), "std": (0.5,)}
NUMBERS = sorted(map(str, range(12)))
"""As ImageFolder orders them: 10 comes before 2."""
SERVING = """
import torch
def build():
    return torch.load("whole.pt", weights_only=False)
"""


def body():
    return [nn.Conv2d(3, 12, 3, 2), nn.ReLU(), nn.Conv2d(12, 8, 3, 2), nn.ReLU(), nn.AvgPool2d(2)]


def opened(domain):
    return [Image.open(file).convert("RGB") for file in domain.files]


def to_onnx(model, path, example, **options):
    with quietly():
        torch.onnx.export(model, (example,), path, dynamo=False, **options)
    return str(path)


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """Twelve classes of crops from a photo, in folders 0 to 11, and a model of them in both forms."""
    home, rng = tmp_path_factory.mktemp("mine"), np.random.default_rng(0)
    for domain, gain in (("old", 1), ("new", 0.85)):
        for number in range(120):
            (folder := home / domain / str(number % 12)).mkdir(parents=True, exist_ok=True)
            top, left = 110 * np.array(divmod(number % 12, 4)) + rng.integers(24, size=2)
            pixels = gain * data.astronaut()[top : top + 120, left : left + 150]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.jpg")
    torch.manual_seed(0)
    source, target = read_domain(home / "old"), read_domain(home / "new")
    model = nn.Sequential(*body(), nn.Flatten(), nn.Linear(72, 40), nn.ReLU(), nn.Linear(40, 12))
    pair = trained((model, TRANSFORM), opened(source), [*map(NUMBERS.index, source.labels)])
    to_onnx(model, home / "mine.onnx", torch.zeros(1, 3, 32, 32), opset_version=11)
    return home, pair, target, np.array(NUMBERS)[own_predictions(pair, opened(target))]


@pytest.fixture(scope="module")
def run(mine):
    """Made from `module:function`; then the code is gone, the run is moved, and it learns from a label."""
    home, pair, _, _ = mine
    (code := home / "code").mkdir()
    (code / "my_serving.py").write_text(SERVING)
    torch.save(pair, code / "whole.pt")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(code)
        run_adaptation(
            Settings(
                model="my_serving:build", classes=NUMBERS, target=str(home / "new"), steps=20, out=home / "a"
            )
        )
    shutil.rmtree(code)
    del sys.modules["my_serving"]
    (home / "labels.csv").write_text("item,label\n3/3.jpg,3\n")
    return run_adaptation(Settings(out=shutil.move(home / "a", home / "moved"), labels=home / "labels.csv"))


def source_only(model, target):
    return model.predict(model.extract(target), adapted=False).prediction.to_numpy()


def test_a_run_is_the_users_model_without_their_code(mine, run):
    home, _, target, theirs = mine
    assert (source_only(AdaptedModel(run.run.folder), target) == theirs).all()
    assert run.backbones[0].width == 40 and run.results["own_model"]["confirmed"] and "gain" in run.results
    for file in (path for path in run.run.folder.rglob("*") if path.is_file()):
        assert str(home).encode() not in file.read_bytes() and sys.prefix.encode() not in file.read_bytes()


def test_the_export_answers_as_the_run_in_onnxruntime_and_openvino(mine, run, tmp_path):
    home, _, target, _ = mine
    Image.new("RGB", (50, 70)).save(tmp_path / "black.png")
    Image.fromarray(data.coffee()).save(tmp_path / "large.jpg")
    export_run(run.run.folder, tmp_path / "model.onnx")
    assert "Resize" not in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    sessions = runtimes(tmp_path / "model.onnx")
    for domain in (target.take(range(0, 120, 6)), read_domain(home / "old/5", ()), read_domain(tmp_path, ())):
        expected = run.predict(run.extract(domain))
        ours, openvinos = (
            [run_it(np.asarray(i)[None]) for i in opened(domain)] for run_it in sessions.values()
        )
        assert [run.classes[outputs[0].argmax()] for outputs in ours] == expected.prediction.tolist()
        np.testing.assert_allclose([outputs[1][0] for outputs in ours], expected.unknown, atol=0.03)
        for output in (0, 1):  # With its default settings, also on a processor that has bfloat16.
            np.testing.assert_allclose(
                *([o[output] for o in found] for found in (ours, openvinos)), atol=3e-3
            )


def test_a_large_export_of_prepared_tensors_has_its_weights_beside_it(mine, run, tmp_path, monkeypatch):
    home, _, target, _ = mine
    monkeypatch.setattr("adapt.own.graph.LARGEST_FILE", 1000)
    files = export_run(run.run.folder, tmp_path / "model.onnx", prepared=True)
    assert [file.name for file in files] == ["model.onnx", "model.onnx.data"]
    session = onnxruntime.InferenceSession(files[0])
    probabilities, _ = session.run(None, {"images": torch.stack([*map(TRANSFORM, opened(target))]).numpy()})
    classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]))
    assert (classes[probabilities.argmax(1)] == run.predict(run.extract(target)).prediction).all()
    with pytest.raises(UserError, match="not an earlier export"):
        export_run(run.run.folder, home / "mine.onnx")


def test_a_guess_claims_no_gain_until_flags_or_predictions_confirm_it(mine, tmp_path):
    home, _, target, theirs = mine
    pd.DataFrame({"file": target.files, "label": "wrong", "pred": theirs}).to_csv(tmp_path / "theirs.csv")

    def fitted(name, **settings):
        usual = {"model": str(home / "mine.onnx"), "target": str(home / "new"), "method": "none"}
        return run_adaptation(Settings(**usual, **settings, out=tmp_path / name))

    guess = fitted("guess", classes=NUMBERS).results
    assert "gain" not in guess and guess["own_model"]["missing"] == ["resize", "interpolation", "mean", "std"]
    assert "No gain over your model is claimed" in (tmp_path / "guess/report.html").read_text()
    for model in (fitted("flags", **STATED), fitted("found", predictions=tmp_path / "theirs.csv")):
        assert model.classes == NUMBERS and "gain" in model.results
        assert (source_only(model, target) == theirs).all()


def test_source_labels_find_any_order_of_classes_and_doubt_a_wrong_one(mine, tmp_path):
    home, _, target, theirs = mine
    names = dict(zip(NUMBERS, "kcahbdlfegji", strict=True))
    for number, name in names.items():
        shutil.copytree(home / "old" / number, tmp_path / "old" / name)
    usual = {
        "model": str(home / "mine.onnx"),
        "source": (str(tmp_path / "old"),),
        "target": str(home / "new"),
    }
    found = run_adaptation(Settings(**usual, **STATED, method="none", out=tmp_path / "a"))
    assert source_only(found, target).tolist() == [names[number] for number in theirs]
    wrong = run_adaptation(
        Settings(**usual, **STATED, classes=sorted(names.values()), method="none", out=tmp_path / "b")
    )
    assert found.results["own_model"]["confirmed"] and wrong.results["own_model"]["missing"] == ["classes"]


class TwoHeads(nn.Module):
    """Channels last and in bytes; averaged heads, a temperature, and an embedding as an output."""

    def __init__(self):
        super().__init__()
        self.body, self.a, self.b = nn.Sequential(*body(), nn.Flatten()), nn.Linear(72, 5), nn.Linear(36, 5)

    def forward(self, images):
        x = self.body(images.permute(0, 3, 1, 2) / 255)
        return x, ((self.a(x) + self.b(x[:, :36])) / 0.3).softmax(1)


@pytest.mark.parametrize(
    ("layers", "width", "link"),
    [
        (lambda: [nn.Flatten(), nn.Linear(72, 5), nn.BatchNorm1d(5), nn.LogSoftmax(1)], 72, torch.exp),
        (lambda: [nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 5, 1), nn.Flatten()], 8, lambda y: y.softmax(1)),
        (lambda: [nn.Flatten(), nn.Linear(72, 1), nn.Sigmoid()], 72, lambda y: torch.cat([1 - y, y], 1)),
        (lambda: [nn.Flatten(), nn.Linear(72, 5), nn.Tanh()], 5, lambda y: y.softmax(1)),
        (None, 108, lambda y: y[1]),
    ],
)
@torch.no_grad()
def test_the_cut_keeps_the_probabilities(layers, width, link, tmp_path):
    torch.manual_seed(0)
    model, views = (
        (nn.Sequential(*body(), *layers()) if layers else TwoHeads()).eval(),
        torch.rand(5, 3, 32, 32),
    )
    views = (255 * views).round() / 255
    given = views if layers else (255 * views).round().byte().permute(0, 2, 3, 1)
    colours = {"mean": (0,), "std": (1,)} if layers else {}
    own = read_own_model(Settings(model=to_onnx(model, tmp_path / "a.onnx", given[:2]), **colours), [])
    assert own.backbone.width == width and own.backbone.inner_width == 8
    torch.testing.assert_close(own.head(own.backbone(views)).softmax(1), link(model(given)))


class Checked(nn.Module):
    """`torch.export` cannot follow it."""

    def forward(self, x):
        return x.nan_to_num() if x.isnan().any() else x


@pytest.mark.parametrize("name", [*MODELS, "a branch on the data"])
def test_models_of_each_kind_agree_with_their_owners_predictions(name):
    if name == "Hugging Face folder":
        pytest.importorskip("transformers")
    digits = read_domain(digits_root() / "ink")
    digits = digits.take(range(0, len(digits), len(digits) // 40))
    torch.manual_seed(0)
    pair = (
        MODELS[name](10, 32)
        if name in MODELS
        else (nn.Sequential(Checked(), *body(), nn.Flatten(), nn.Linear(72, 10)), TRANSFORM)
    )
    if name in ("efficientnet_b0", "convnext_tiny"):  # A stage's further blocks only take time to convert.
        for stage in (stage for stage in pair[0].features if hasattr(stage[0], "block")):
            del stage[2 if len(stage) == 2 else 1 :]
    model, transform = trained(pair, images := opened(digits), [*map(digits.classes.index, digits.labels)])
    with quietly():
        own = read_own_model(Settings(model=(model, transform)), [digits])
        views = torch.tensor(np.array([*map(own.backbone.framing, images)])).permute(0, 3, 1, 2) / 255
        assert torch.equal(own.head(own.backbone(views)).argmax(1), own_predictions(pair, images))
    assert own.backbone.width > 10 and own.backbone.inner_width > 0


def test_mistakes_get_one_sentence(mine, tmp_path):
    home, (model, transform), _, _ = mine
    (tmp_path / "cut.onnx").write_bytes((home / "mine.onnx").read_bytes()[:500])
    broken = nn.Sequential(*body(), nn.Flatten(), nn.Linear(72, 3))
    nn.init.constant_(broken[-1].bias, torch.nan)
    for settings, message in [
        ({"model": "no_such_module:build"}, "ModuleNotFoundError"),
        ({"model": "mine.pth"}, "module:function or an .onnx file"),
        ({"model": "builtins:list"}, "two things"),
        ({"model": str(tmp_path / "cut.onnx")}, "damaged"),
        ({"model": str(home / "mine.onnx"), "image_size": 64}, "leave out `image_size`"),
        ({"model": (model, transform), "mean": (0.5,)}, "leave out `mean`"),
        ({"model": (nn.Linear(2, 2), transform)}, "cannot classify"),
        ({"model": (broken, transform)}, "NaN"),
    ]:
        with pytest.raises(UserError, match=message):
            run_adaptation(Settings(**settings, target=str(home / "new"), out=tmp_path / "run"))
    assert not (tmp_path / "run").exists()
