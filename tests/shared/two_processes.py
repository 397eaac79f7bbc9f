"""The work that `test_processes.py` does in one process, and through a launcher in two."""

import atexit
import json
import os
import runpy
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch

from shared import processes, seeds
from shared.cli import main
from shared.errors import UserError
from shared.flow.couplings import gaussian, independent
from shared.flow.matching import FlowMatching
from shared.generate.__main__ import run as generate
from shared.generate.command.options import Command
from shared.nets.mlp import MLP, MLPConfig
from shared.runs.folder import Run
from shared.runs.networks import save_network
from shared.runs.rows import stored_rows
from shared.training.loop import train
from shared.training.schedule import Schedule
from translate.domains import Origin
from translate.pipeline import train_translator

SCHEDULE = Schedule(steps=12, batch=7, rate=1e-2, micro_batch=2)  # neither split is even


def fit(folder, stop_at=None):
    """Train, with Ctrl-C in the last process alone at step `stop_at`. Return the times that were seen."""
    with seeds.seeded(0):
        task = FlowMatching(MLP(MLPConfig(3, 8, 1)), independent(gaussian([3]), gaussian([3])))
    seen = []
    task.register_forward_pre_hook(lambda _, batch: seen.extend(batch[-1].tolist()))

    def stop(trainer):
        if trainer.done == stop_at and processes.rank() == processes.count() - 1:
            signal.raise_signal(signal.SIGINT)

    with suppress(KeyboardInterrupt), Run.start(folder, "test", {}) as run:
        run.declare("flow", SCHEDULE)
        field = train(task, SCHEDULE, torch.device("cpu"), run=run, on_step=stop)
        processes.on_main(lambda: save_network(run.weights("flow"), field))
    return seen


def store(path):
    computed = []

    def compute(indices):
        computed.extend(indices.tolist())
        return indices[:, None] * torch.ones(2)

    assert stored_rows(path, "key", 13, compute, batch=3)[:, 0].tolist() == list(range(13))
    return computed


@patch("shared.devices.has_bfloat16", lambda device: False)  # float32 allows a tight comparison
def generate_in_stages(folder, images):
    common = ["--steps", "3", "--batch", "4", "--device", "cpu"]
    new = ["--preset", "cpu", "--size", "8", "--width", "4"]
    main(Command, generate, ["train", "--data", str(images), "--out", str(folder), *new, *common])
    pairs = ["--pairs", "5", "--pair-steps", "2", "--real-share", "0.5", "--loss", "l2"]
    main(Command, generate, ["reflow", str(folder), *pairs, *common])
    main(Command, generate, ["distill", str(folder), *pairs, *common])


@patch("shared.devices.has_bfloat16", lambda device: False)
@patch("translate.pipeline.announce", lambda *_: None)
def translate_in_stages(folder, images):
    tiny = runpy.run_path(str(Path(__file__).parents[1] / "translate" / "conftest.py"))["TINY"]
    origin = Origin(source=str(images), target=str(images.with_name("others")))
    train_translator(origin, tiny, folder, steps=3, device="cpu")
    on_tokens = partial(
        train_translator, origin, tiny.with_flags(batch=3), steps=3, device="cpu", space="tokens"
    )
    first = on_tokens(folder.with_name("tokens"))
    on_tokens(folder.with_name("reusing"), stages=["decoder"], decoder=str(first.folder))
    on_tokens(folder.with_name("reusing"), stages=["classifier"])  # resumes with the decoder that it took


def refusal(folder):
    try:
        with Run.start(folder, "test", {"other": "settings"}):
            return None
    except UserError as error:
        return str(error)


def gloo_threads():
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    return sum("gloo" in name for name in names)


def work(root):
    # Registered first, so it runs after every other exit handler.
    atexit.register(lambda: os.write(2, f"{gloo_threads()} Gloo threads at exit\n".encode()))
    written = []

    def watch(event, arguments):
        if (
            event == "open"
            and str(arguments[0]).startswith(str(root))
            and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        ):
            written.append(str(arguments[0]))

    sys.addaudithook(watch)
    report = {"trained": fit(root / "whole"), "stored": store(root / "rows.npy"), "written": written}
    report["resumed"] = fit(root / "begun-by-one")
    fit(root / "begun-by-two", stop_at=5)
    generate_in_stages(root / "generation", root / "images")
    if os.environ.get("TRANSLATE"):
        translate_in_stages(root / "translation", root / "images")
    report["refusal"] = refusal(root / "whole")
    report["threads"] = gloo_threads()
    reports = processes.gather(report)
    if processes.is_main():
        (root / "reports.json").write_text(json.dumps(reports))


if __name__ == "__main__":
    work(Path(sys.argv[1]))
