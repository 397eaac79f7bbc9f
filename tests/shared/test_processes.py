"""Two CPU processes on loopback against one."""

import json
import os
import runpy
import socket
import subprocess
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from shared.runs.folder import Run
from shared.runs.tensors import load_tensors
from shared.training.loop import read_losses

SCRIPT = Path(__file__).with_name("two_processes.py")
work = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
LAUNCHERS = {
    "torchrun": "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port",
    "accelerate": "accelerate.commands.launch --multi_gpu --num_processes 2 "
    "--main_process_ip 127.0.0.1 --main_process_port",
}


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    root = tmp_path_factory.mktemp("one")
    (root / "images").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(root / "images" / f"{index}.png")
    (root / "others").mkdir()
    for path in (root / "images").iterdir():
        ImageOps.invert(Image.open(path)).save(root / "others" / path.name)
    work.translate_in_stages(root / "translation", root / "images")
    work.generate_in_stages(root / "generation", root / "images")
    return SimpleNamespace(root=root, trained=work.fit(root / "whole"))


@pytest.fixture(scope="module", params=LAUNCHERS)
def two(request, one, tmp_path_factory):
    root = tmp_path_factory.mktemp("two")
    for name in ("images", "others"):
        (root / name).symlink_to(one.root / name)
    work.fit(root / "begun-by-one", stop_at=5)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    loopback = socket.if_nameindex()[0][1]
    environment = {
        "PYTHONPATH": str(SCRIPT.parents[2]),
        "GLOO_SOCKET_IFNAME": loopback,
        "CUDA_VISIBLE_DEVICES": "",
        "TRANSLATE": "yes" * (request.param == "torchrun"),
    }
    words = [sys.executable, "-m", *LAUNCHERS[request.param].split(), str(port), SCRIPT, root]
    done = subprocess.run(words, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    first, second = json.loads((root / "reports.json").read_text())
    return SimpleNamespace(root=root, first=first, second=second, messages=done.stderr)


def assert_same_training(found, expected):
    weights, wanted = (load_tensors(folder / "flow.safetensors")[0] for folder in (found, expected))
    torch.testing.assert_close(weights, wanted, atol=1e-5, rtol=1e-4)
    logged, log = (read_losses(folder / "logs" / "flow.jsonl") for folder in (found, expected))
    assert logged == [pytest.approx(record, rel=1e-5) for record in log]


def test_two_processes_train_what_one_does(one, two):
    assert_same_training(two.root / "whole", one.root / "whole")


def test_each_item_is_handled_once(one, two):
    assert sorted(two.first["trained"] + two.second["trained"]) == sorted(one.trained)
    assert len(two.first["trained"]) == 12 * 3
    assert two.first["stored"] == [0, 1, 2, 6, 7, 8, 12]
    assert two.second["stored"] == [3, 4, 5, 9, 10, 11]


def test_one_process_writes_and_speaks_and_both_hear_a_refusal(two):
    assert two.first["written"] and not two.second["written"]
    assert two.messages.count("Stage 'reflow-1' is finished") == 1
    assert "other settings" in two.first["refusal"] and two.second["refusal"] == two.first["refusal"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_thread_is_left_to_abort_the_exit(two):
    assert two.first["threads"] and two.messages.count("Gloo threads at exit") == 2
    assert two.messages.splitlines().count("0 Gloo threads at exit") == 2


def test_a_run_resumes_on_another_number_of_processes(one, two):
    assert len(two.first["resumed"] + two.second["resumed"]) == 7 * 7
    assert_same_training(two.root / "begun-by-one", one.root / "whole")
    assert len(work.fit(two.root / "begun-by-two")) == 7 * 7
    assert_same_training(two.root / "begun-by-two", one.root / "whole")


@pytest.mark.parametrize("stage", ["flow", "reflow-1", "reflow-1-distill-1"])
def test_the_generation_commands_need_no_change(one, two, stage):
    found, expected = (side.root / "generation" for side in (two, one))
    settings = [Run.open(folder).stages[stage] | {"parent_digest": None} for folder in (found, expected)]
    assert settings[0] == settings[1]
    logged, log = (read_losses(folder / "logs" / f"{stage}.jsonl") for folder in (found, expected))
    assert logged == [pytest.approx(record, rel=2e-3) for record in log]


@pytest.mark.parametrize(
    ("run", "stage"),
    [
        *product(["translation", "tokens"], ["classifier", "flow", "reflow", "distill"]),
        *[("tokens", "decoder"), ("tokens", "polish"), ("reusing", "classifier")],
    ],
)
def test_translation_agrees_on_two_processes(one, two, run, stage):
    if not (two.root / run).exists():
        pytest.skip("one launcher is enough")
    logged, log = (read_losses(side.root / run / "logs" / f"{stage}.jsonl") for side in (two, one))
    assert len(log) == 3 and logged == [pytest.approx(record, rel=5e-3, abs=1e-4) for record in log]
