"""The paths that only a CUDA GPU takes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from shared import seeds
from shared.devices import choose_device, has_bfloat16
from shared.flow.couplings import gaussian, independent
from shared.flow.matching import FlowMatching
from shared.generate.first_flow import train_flow
from shared.generate.opening import open_run
from shared.generate.real_images import Data
from shared.generate.refitting import reflow_run
from shared.generate.settings import FlowSettings, ReflowSettings
from shared.nets.unet import UNet, UNetConfig
from shared.training.loop import read_losses
from shared.training.schedule import Schedule
from shared.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
SCHEDULE = Schedule(steps=4, batch=4, rate=1e-3)


def trainer(device, schedule=SCHEDULE):
    with seeds.seeded(0):
        network = UNet(UNetConfig(16, (1, 2), blocks=1))
    task = FlowMatching(network, independent(gaussian([3, 8, 8]), gaussian([3, 8, 8])))
    return Trainer(task, schedule, choose_device(device))


def test_steps_use_bfloat16_channels_last_and_an_optimiser_on_the_card():
    gpu, outputs = trainer("cuda"), []
    gpu.task.model.enter.register_forward_hook(lambda *call: outputs.append(call[-1]))
    gpu.step()
    assert outputs[0].dtype == (torch.bfloat16 if has_bfloat16(gpu.device) else torch.float32)
    assert outputs[0].is_contiguous(memory_format=torch.channels_last)
    assert all(tensor.is_cuda for state in gpu.optimizer.state.values() for tensor in state.values())


def test_a_checkpoint_from_a_cpu_goes_on_alike_on_a_gpu(tmp_path):
    cpu, gpu = (trainer(device, replace(SCHEDULE, precision="float32")) for device in ("cpu", "cuda"))
    cpu.step()
    cpu.save(tmp_path / "state.safetensors")
    gpu.load(tmp_path / "state.safetensors")
    for _ in range(3):
        assert gpu.step() == pytest.approx(cpu.step(), rel=1e-2)


def test_compiled_training_matches_plain_and_its_run_opens_on_a_cpu(tmp_path):
    (tmp_path / "images").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (8, 8, 8, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(tmp_path / "images" / f"{index}.png")
    logs = []
    for compile in (False, True):
        settings = FlowSettings(preset="cpu", size=8, width=8, steps=4, compile=compile)
        run = train_flow(tmp_path / str(compile), settings, Data(str(tmp_path / "images")), device="cuda")
        logs.append(read_losses(run.log("flow")))
    assert logs[1] == [pytest.approx(record, rel=0.05) for record in logs[0]]
    reflow_run(run.folder, ReflowSettings(steps=2, pairs=4, pair_steps=2), device="cuda")
    cpu, gpu = (open_run(run.folder, device=device).sample([0]).astype(int) for device in ("cpu", "cuda"))
    assert np.abs(cpu - gpu).max() <= 2
