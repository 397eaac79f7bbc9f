import json
from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import pytest
import torch

from shared.devices import choose_device
from shared.errors import UserError
from shared.nets.unet import UNet, UNetConfig
from shared.reports.spreadsheets import write_csv
from shared.runs.folder import FORMAT, Run
from shared.runs.networks import load_network, save_network
from shared.runs.rows import stored_rows
from shared.runs.tensors import load_tensors, save_tensors


def enter(folder, config=None):
    with Run.start(folder, "test", config or {}) as run:
        return run


def test_other_settings_are_refused_with_the_difference(tmp_path):
    run = enter(tmp_path, {"net": {"width": 8, "levels": (1, 2)}})
    run.declare("flow", {"steps": 3})
    assert enter(tmp_path, {"net": {"width": 8, "levels": (1, 2)}}).stages == {"flow": {"steps": 3}}
    with pytest.raises(UserError, match=r"\(net.width: 8 there, 16 now\)"):
        enter(tmp_path, {"net": {"width": 16, "levels": (1, 2)}})
    run.declare("flow", {"steps": 5})  # nothing is saved yet
    save_tensors(run.checkpoint("flow"), {}, {})
    with pytest.raises(UserError, match="flow.steps: 5 there, 4 now"):
        run.declare("flow", {"steps": 4})


def test_a_setting_that_was_added_later_counts_as_its_default(tmp_path):
    before = make_dataclass("Before", ["width"])
    after = make_dataclass("After", ["width", ("depth", int, 2)])
    run = enter(tmp_path, {"net": before(8)})
    run.declare("flow", before(8))
    save_tensors(run.checkpoint("flow"), {}, {})
    with pytest.raises(UserError, match="net.depth: 2 there, 3 now"):
        enter(tmp_path, {"net": after(8, 3)})
    with pytest.raises(UserError, match="flow.depth: 2 there, 3 now"):
        run.declare("flow", after(8, 3))
    run = enter(tmp_path, {"net": after(8), "other": None})
    run.declare("flow", after(8))
    assert run.config["net"] == run.stages["flow"] == {"width": 8, "depth": 2}


def test_a_run_in_use_is_refused(tmp_path):
    with Run.start(tmp_path, "test", {}), pytest.raises(UserError, match="Another process"):
        enter(tmp_path)


def test_a_folder_of_the_users_files_is_refused(tmp_path):
    (tmp_path / "predictions.csv").write_text("mine")
    with pytest.raises(UserError, match="could overwrite"):
        enter(tmp_path)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        (json.dumps({"format": FORMAT + 1}), "newer than this release"),
        ('{"format": 1, "ki', "damaged"),
        (json.dumps({"format": 1, "kind": "other", "config": {}, "stages": {}}), "kind 'other'"),
    ],
)
def test_a_run_that_cannot_be_opened_is_named(tmp_path, manifest, message):
    (tmp_path / "run.json").write_text(manifest)
    with pytest.raises(UserError, match=message):
        Run.open(tmp_path, "test")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data[:-1] + b"\x01", lambda data: b""]
)
def test_damaged_tensors_are_named(tmp_path, damage):
    path = tmp_path / "weights.safetensors"
    save_tensors(path, {"w": torch.ones(8)}, {})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match="weights.safetensors is damaged"):
        load_tensors(path)


def test_a_field_loads_without_being_described(tmp_path):
    field = UNet(UNetConfig(8, (1, 2), blocks=1, patch=2, smooth=True)).eval()
    save_network(tmp_path / "field.safetensors", field)
    x, t = torch.randn(2, 3, 16, 16), torch.rand(2)
    assert torch.equal(load_network(tmp_path / "field.safetensors", torch.device("cpu"))(x, t), field(x, t))


def test_the_default_unet_is_the_size_of_ddpm_plus_plus():
    assert sum(p.numel() for p in UNet(UNetConfig()).parameters()) == pytest.approx(61.8e6, rel=0.01)


def test_rows_resume_after_a_torn_write(tmp_path):
    path, asked = tmp_path / "rows.npy", []

    def compute(indices):
        asked.extend(indices.tolist())
        return indices[:, None].expand(-1, 3).float()

    stored_rows(path, "key", 10, compute, batch=4)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-19])
    asked.clear()
    np.testing.assert_array_equal(stored_rows(path, "key", 10, compute, batch=4)[:, 2], np.arange(10))
    assert asked == [4, 5, 6, 7, 8, 9]


def test_formulas_stay_text_in_a_csv(tmp_path):
    write_csv(tmp_path / "table.csv", pd.DataFrame({"name": ["=1+1", "@x", "-1", "a=b"]}))
    assert (tmp_path / "table.csv").read_text().split() == ["name", "'=1+1", "'@x", "-1", "a=b"]


def test_an_unknown_device_is_one_sentence():
    with pytest.raises(UserError, match="'abacus' is not available"):
        choose_device("abacus")
