import copy
import errno
import os
import signal
import threading
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from shared import seeds
from shared.errors import UserError
from shared.flow import couplings
from shared.flow.matching import FlowMatching
from shared.nets.unet import UNet, UNetConfig
from shared.runs.folder import Run
from shared.runs.tensors import load_tensors
from shared.training.loop import read_losses, train
from shared.training.prefetch import Prefetcher
from shared.training.schedule import Schedule
from shared.training.trainer import Trainer

CPU = torch.device("cpu")
SCHEDULE = Schedule(steps=6, batch=6, rate=1e-2, shape="cosine", weight_decay=0.1)


def task(dropout=0.1):
    with seeds.seeded(0):
        field = UNet(UNetConfig(8, (1,), blocks=1, attention=(), dropout=dropout))
    noise = couplings.gaussian([3, 4, 4])
    return FlowMatching(field, couplings.independent(noise, noise))


def weights(model):
    return torch.cat([parameter.flatten() for parameter in model.parameters()])


def at_step(step, action):
    return lambda trainer: action(trainer) if trainer.done == step else None


def crash(*_):
    raise RuntimeError("power cut")


@pytest.fixture
def run(tmp_path):
    with Run.start(tmp_path / "run", "test", {}) as started:
        yield started


@pytest.fixture(scope="module")
def uninterrupted():
    return weights(train(task(), SCHEDULE, CPU))


def test_resuming_after_a_crash_is_exact_and_logs_each_step_once(run, uninterrupted):
    with pytest.raises(RuntimeError, match="power cut"):
        train(task(), SCHEDULE, CPU, run=run, checkpoint_every=2, on_step=at_step(4, crash))
    with run.log("flow").open("a") as log:
        log.write('{"step": 4, "lo')
    taken = []
    resumed = train(task(), SCHEDULE, CPU, run=run, on_step=lambda trainer: taken.append(trainer.done))
    assert taken == [3, 4, 5, 6]
    assert torch.equal(weights(resumed), uninterrupted)
    assert [record["step"] for record in read_losses(run.log("flow"))] == [1, 2, 3, 4, 5, 6]


def test_ctrl_c_saves_the_current_step(run, uninterrupted):
    with pytest.raises(KeyboardInterrupt):
        train(
            task(), SCHEDULE, CPU, run=run, on_step=at_step(3, lambda _: os.kill(os.getpid(), signal.SIGINT))
        )
    assert load_tensors(run.checkpoint("flow"))[1]["step"] == 3
    assert torch.equal(weights(train(task(), SCHEDULE, CPU, run=run)), uninterrupted)


def test_a_full_disk_leaves_the_last_good_checkpoint(run, uninterrupted, monkeypatch):
    write = Path.write_bytes

    def half_written(path, data):
        write(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    fill = at_step(3, lambda _: monkeypatch.setattr(Path, "write_bytes", half_written))
    with pytest.raises(UserError, match="no room left in .*checkpoints"):
        train(task(), SCHEDULE, CPU, run=run, checkpoint_every=2, on_step=fill)
    monkeypatch.undo()
    assert list(run.checkpoint("flow").parent.iterdir()) == [run.checkpoint("flow")]
    assert torch.equal(weights(train(task(), SCHEDULE, CPU, run=run)), uninterrupted)


def test_nan_stops_the_run_and_keeps_the_last_good_state(run):
    def poison(trainer):
        trainer.task.coupling = lambda size, _: (torch.full((size, 3, 4, 4), torch.nan),) * 2

    with pytest.raises(UserError, match="NaN or infinite at step 4.*last good state"):
        train(task(), SCHEDULE, CPU, run=run, checkpoint_every=1, on_step=at_step(3, poison))
    state, header = load_tensors(run.checkpoint("flow"))
    assert header["step"] == 3
    assert all(tensor.isfinite().all() for tensor in state.values())


def test_running_out_of_memory_names_the_remedy():
    def exhaust(*_):
        raise torch.OutOfMemoryError

    greedy = task()
    greedy.register_forward_pre_hook(exhaust)
    with pytest.raises(UserError, match="6 rows in one pass. Lower `micro_batch`"):
        Trainer(greedy, SCHEDULE, CPU).step()


def test_micro_batches_give_the_whole_batchs_gradient():
    whole, parts = (Trainer(task(0.0), replace(SCHEDULE, micro_batch=rows), CPU) for rows in (None, 4))
    assert whole.step() == pytest.approx(parts.step())
    for a, b in zip(whole.task.parameters(), parts.task.parameters(), strict=True):
        torch.testing.assert_close(a.grad, b.grad)


def test_the_average_follows_its_ramp():
    trainer = Trainer(task(), replace(SCHEDULE, average=0.999999), CPU)
    expected = copy.deepcopy(weights(trainer.averaged))
    for step in range(4):
        trainer.step()
        decay = (1 + step) / (10 + step)
        expected = decay * expected + (1 - decay) * weights(trainer.task.model)
    torch.testing.assert_close(weights(trainer.averaged), expected)


def test_gradients_are_clipped():
    trainer = Trainer(task(), replace(SCHEDULE, clip=1e-3), CPU)
    trainer.step()
    assert torch.cat([p.grad.flatten() for p in trainer.task.parameters()]).norm() == pytest.approx(
        1e-3, rel=1e-3
    )


def test_one_cycle_follows_torchs():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    reference = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, total_steps=1000, cycle_momentum=False)
    ours = Schedule(1000, 1, 1.0, shape="one_cycle")
    for step in range(999):
        assert ours.rate_factor(step) == pytest.approx(reference.get_last_lr()[0], abs=0.01)
        optimizer.step()
        reference.step()


def test_prefetching_gives_each_step_its_own_batch_from_a_thread():
    draw = Prefetcher(lambda step: (step, threading.current_thread() is threading.main_thread()))
    assert [draw(step) for step in (0, 1, 2, 7, 8)] == [
        (0, True),
        (1, False),
        (2, False),
        (7, True),
        (8, False),
    ]
