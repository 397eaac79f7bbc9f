"""Devices that the test machine may lack, through stand-ins for torch's view of them."""

import logging
from dataclasses import make_dataclass
from unittest.mock import Mock

import pytest
import torch

from shared import devices, seeds
from shared.cli import main
from shared.devices import can_compile, choose_device
from shared.errors import UserError

CUDA = torch.device("cuda", 0)


@pytest.fixture
def card(monkeypatch, caplog):
    """A machine with nvidia-smi and a card, whose first computation is the returned mock."""
    compute, ones = Mock(), torch.ones
    monkeypatch.setattr(torch, "ones", lambda n, device: compute() if device.type == "cuda" else ones(n))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Stand-in")
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    monkeypatch.setattr(devices, "_chosen", None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    caplog.set_level(logging.INFO, "straightflow")
    devices._best_device.cache_clear()
    devices._announce.cache_clear()
    yield compute
    devices._best_device.cache_clear()


def test_a_working_card_is_named_once(card, caplog):
    assert choose_device() == choose_device("cuda") == CUDA
    assert caplog.messages == ["Device: cuda:0 (Stand-in)"]


def test_commands_configure_their_process_and_the_library_does_not(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr("ctypes.CDLL", libc := Mock())
    choose_device("cpu")
    assert torch.backends.cudnn.allow_tf32 and not libc.called
    main(make_dataclass("Options", []), print, [])
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    ("is_seen", "cause", "remedy"),
    [
        (True, RuntimeError("CUDA error: no kernel image is available\nmore"), "matching PyTorch"),
        (True, RuntimeError("CUDA error: out of memory"), "End the jobs"),
        (False, RuntimeError("The NVIDIA driver on your system is too old"), "update its driver"),
        (False, AssertionError("Torch not compiled with CUDA enabled"), "matching PyTorch"),
    ],
)
def test_auto_goes_on_with_the_cpu_and_says_why(card, caplog, monkeypatch, is_seen, cause, remedy):
    card.side_effect = cause
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_seen)
    assert choose_device().type == choose_device().type == "cpu"
    warning, device = caplog.messages
    assert str(cause).splitlines()[0] in warning and remedy in warning and device.startswith("Device: cpu")
    with pytest.raises(UserError, match=remedy):
        choose_device("cuda")


def test_one_process_of_several_does_not_fall_back_alone(card, monkeypatch):
    card.side_effect = RuntimeError("CUDA error: invalid device ordinal")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match="one process for each"):
        choose_device()


def test_compiling_needs_a_c_compiler_and_pythons_headers(monkeypatch, tmp_path):
    monkeypatch.setattr(devices, "find_spec", Mock())
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    monkeypatch.setattr(devices.sysconfig, "get_path", lambda name: tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    (tmp_path / "Python.h").touch()
    assert not can_compile(CUDA)
    (tmp_path / "clang").touch(0o755)
    assert can_compile(CUDA) and not can_compile(torch.device("cpu"))
    (tmp_path / "Python.h").unlink()
    assert not can_compile(CUDA)


def test_dropout_on_mps_is_seeded_and_its_generator_restored(monkeypatch):
    generator = torch.Generator()
    monkeypatch.setattr(torch.mps, "_get_default_mps_generator", lambda: generator)
    monkeypatch.setattr(torch._C, "_has_mps", True)
    before = generator.get_state()
    with seeds.seeded(3, "dropout", device=torch.device("mps")):
        drawn = torch.rand(4, generator=generator)
    assert torch.equal(drawn, torch.rand(4, generator=seeds.generator(3, "dropout")))
    assert torch.equal(generator.get_state(), before)
