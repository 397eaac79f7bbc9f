"""State dicts, their notes and their lists of classes, as people save them."""

import argparse
import collections
import pathlib

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from skimage import data

from adapt.own.classes import read_classes
from adapt.own.reading import read_own_model
from adapt.runs.encoder import load_backbone
from adapt.settings import Settings
from shared.data.features.extraction import Extractor
from shared.errors import UserError
from shared.runs.tensors import save_tensors

CLASSES = ["zero", "one", "two"]


class AttributeDict(dict):
    """As Lightning keeps its hyper-parameters."""


class Touches:
    """Unpickled in the usual way, it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture(scope="module")
def state():
    return timm.create_model("test_resnet", num_classes=3).state_dict()


@pytest.fixture
def load(tmp_path):
    def saved_and_read(saved, legacy=False, **settings):
        torch.save(saved, tmp_path / "mine.pth", _use_new_zipfile_serialization=not legacy)
        return read_own_model(
            Settings(**{"backbone": "test_resnet", "weights": tmp_path / "mine.pth"} | settings), []
        )

    return saved_and_read


def test_weights_load_whatever_lies_beside_them_and_no_code_runs(state, load, tmp_path):
    usual = {
        "args": argparse.Namespace(out=tmp_path),
        "best": np.float32(0.9),
        "confusion": np.eye(3, dtype=int),
    }
    unusual = {
        "hyper_parameters": AttributeDict(
            rate=0.1, classes=np.array(CLASSES), loss=torch.nn.CrossEntropyLoss()
        ),
        "data": pathlib.PureWindowsPath("C:/data"),
        "history": collections.defaultdict(list, loss=[np.float64(1)]),
        "random": np.random.RandomState(0).get_state(),
        "other": Touches(tmp_path / "touched"),
    }
    save_file(state, tmp_path / "a.safetensors")
    models = [
        load({}, weights=tmp_path / "a.safetensors"),
        load({key.replace("fc.", "fc.1."): value for key, value in state.items()}),
        load({key: value.numpy() for key, value in state.items()}),
        load({"model": state, **usual}, legacy=True),
        load({"state_dict": {f"module.{key}": value for key, value in state.items()}, **usual, **unusual}),
    ]
    for own in models:
        assert torch.equal(own.head.weight, state["fc.weight"])
        assert torch.equal(own.backbone.model.conv1[0].weight, state["conv1.0.weight"])
        assert "mean" in own.guessed
    assert models[-1].classes == CLASSES and not (tmp_path / "touched").exists()


def test_timms_arguments_and_averaged_weights_are_used(state, load):
    unset = dict.fromkeys(["std", "input_size", "gp"])
    args = argparse.Namespace(
        model="test_resnet", img_size=48, crop_pct=0.8, mean=[0.1], interpolation="", **unset
    )
    averaged = state | {"fc.bias": torch.ones(3)}
    own = load({"state_dict": state, "state_dict_ema": averaged, "args": args}, backbone=None)
    expected = timm.data.resolve_data_config(vars(args), model=timm.create_model("test_resnet"))
    found = own.backbone.preprocessing
    assert own.guessed == () and own.head.bias.tolist() == [1, 1, 1]
    assert (found.mean, found.std, found.framing.interpolation) == (
        expected["mean"],
        expected["std"],
        expected["interpolation"],
    )
    assert (found.framing.size, found.framing.resized) == ((48, 48), (60, 60))


def test_what_is_refused_is_named(state, load):
    wrapped = {
        f"backbone.{key}" if "fc" not in key else key.replace("fc", "classifier"): t
        for key, t in state.items()
    }
    two_layers = {key.replace("fc.", "fc.0."): value for key, value in state.items()} | {
        "fc.2.weight": torch.eye(3)
    }
    for saved, settings, message in [
        (torch.nn.Linear(2, 2), {}, r"whole pickled model \(torch.nn.modules.linear.Linear\)"),
        (
            {"model": state, "when": pathlib.PurePosixPath("a")},
            {"legacy": True},
            "holds pathlib.*PurePosixPath",
        ),
        (state | {"fc.bias": torch.full((3,), torch.nan)}, {}, "last layer of mine.pth holds NaN"),
        (state, {"classes": CLASSES[:2]}, "3 outputs"),
        (state, {"backbone": "test_vit"}, "does not fit.*`model`"),
        (state, {"backbone": None}, "does not record its architecture"),
        (wrapped, {}, "classifier.weight is no part.*`model`"),
        (two_layers, {}, "not one linear layer.*`model`"),
    ]:
        with pytest.raises(UserError, match=message):
            load(saved, **settings)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufeffzero\r\none \r\ntwo\r\n\r\n"),
        ("a.txt", "0 zero\n1 one\n2 two"),
        ("a.txt", "2: two\n0: zero\n1: one"),
        ("a.txt", "1. zero\n2. one\n3. two"),
        ("a.csv", 'name,index\n"zero",0\none,1\ntwo,2'),
        ("a.csv", '"id";"checked";"class"\n"2.0";"no";"two"\n"0.0";"no";"zero"\n"1.0";"no";"one"'),
        ("a.txt", "zero, one, two"),
        ("a.json", '{"one": 1, "two": 2, "zero": 0}'),
        ("a.json", '{"id2label": {"0": "zero", "2": "two", "1": "one"}}'),
    ],
)
def test_classes_are_read_as_people_list_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_classes(tmp_path / name, 3, "It") == CLASSES


@pytest.mark.parametrize(
    "names",
    [
        ["grade 1", "grade 2", "grade 3"],
        ["1 euro", "2 euro", "3 euro"],
        ["0.5", "1.0", "2.5"],
        ["2", "0", "1"],
    ],
)
def test_numbers_that_belong_to_the_names_stay(tmp_path, names):
    (tmp_path / "a.txt").write_text("\n".join(names))
    assert read_classes(tmp_path / "a.txt", 3, "It") == names


def test_the_kits_numbered_classes(kit):
    path = kit / "cases/answers/classes_numbered.txt"
    names = read_classes(path, len(path.read_text().split()) // 2, "It")
    assert set(names) <= {folder.name for folder in (kit / "office31/amazon/images").iterdir()}


def test_a_backbone_as_format_3_stored_it_keeps_its_preprocessing(tmp_path):
    config = {"input_size": [3, 48, 48], "mean": [0.4, 0.5, 0.6], "std": [0.2] * 3, "crop_pct": 0.9}
    config |= {"crop_mode": "center", "interpolation": "bicubic"}
    model, image = timm.create_model("test_resnet", num_classes=0).eval(), Image.fromarray(data.coffee())
    design = {"architecture": "test_resnet", "arguments": {}, "preprocessing": config}
    header = {"name": "test_resnet", "size": 48, "design": design}
    save_tensors(tmp_path / "backbone", model.state_dict(prefix="model."), header)
    backbone = load_backbone(tmp_path / "backbone")
    found = backbone(torch.tensor(backbone.framing(image)).permute(2, 0, 1)[None] / 255)
    torch.testing.assert_close(found, model(timm.data.create_transform(**config)(image)[None]))


def test_a_graph_as_format_4_stored_it_keeps_its_features():
    folder = pathlib.Path(__file__).parents[2] / "fixtures/own-graph-4"
    extractor = Extractor(load_backbone(folder / "backbone.safetensors"), torch.device("cpu"), "float32")
    found = np.hstack(extractor.describe([Image.fromarray(data.astronaut())]))[0]
    np.testing.assert_allclose(found, np.loadtxt(folder / "expected.txt"), atol=2e-3)
