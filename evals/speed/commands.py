"""Every command and public call, timed whole in a new process, on a small and a large input."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from PIL import Image

from adapt.settings import DEFAULT_BACKBONE
from evals.speed.options import Options
from evals.speed.scale import DOMAINNET, QUICK, write_features
from evals.speed.timing import timed
from shared.data.datasets.digits import digits_root
from shared.data.images import find_images, read_image
from shared.data.inputs import read_sources
from shared.errors import UserError
from shared.messages import log

Case = tuple[str, str, list[str]]
"""What is timed, its input, and Python's arguments."""

_REPEATED_UNDER = 8.0
_FIT = """import numpy as np; from adapt import FlowAdapter
s, t = (dict(np.load(f"{}/{{name}}.npz")) for name in ("source", "target"))
FlowAdapter().fit(s["features"], s["labels"], t["features"]).predict(t["features"])"""
_PLAIN = """import torch; from torchvision import datasets, transforms as t
from shared.nets.backbones import pretrained_model
model = pretrained_model("{}", num_classes=0).eval(); config = model.pretrained_cfg
steps = t.Compose([t.Resize((224, 224)), t.ToTensor(), t.Normalize(config["mean"], config["std"])])
images = datasets.ImageFolder("many", steps)
chosen = torch.utils.data.Subset(images, [row for row, side in enumerate(images.targets) if side >= {}])
with torch.no_grad(): torch.cat([model(batch) for batch, _ in torch.utils.data.DataLoader(chosen, 32)])"""
_EXPLAIN = """from adapt import AdaptedModel; from shared.data.images import read_image
AdaptedModel("few-run").explain(read_image("one.png"))"""
_TRANSLATE = """from translate.model import Translator; from shared.data.images import read_image
Translator.open("wild2dog")(read_image("photo.jpg"))"""
_SERVE = """from demos.app.catalogue import find_runs; from demos.app.server import serving
with serving(find_runs()): pass"""


def measure(options: Options) -> pd.DataFrame:
    """Each starts with an empty feature cache. The short ones are the median of three."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cases = [("import torch, timm", "", ["-c", "import torch, timm"]), *_on_features(folder, options)]
        if not options.quick:
            cases += [*_on_images(folder, options), *_translating(folder, options), *_OTHERS]
        rows = [(what, given, _seconds(words, folder, options.quick)) for what, given, words in cases]
    table = pd.DataFrame(rows, columns=["command", "input", "seconds"])
    return table.assign(times_the_import=table.seconds / table.seconds[0])


def _seconds(words: list[str], folder: Path, once: bool) -> float:
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = os.environ | {"STRAIGHTFLOW_CACHE": str(folder / "cache"), "PYTHONPATH": paths}
    run = partial(subprocess.run, cwd=folder, env=environment, capture_output=True, text=True)
    outputs = [words[words.index("--out") + 1]] if "--out" in words else []
    once |= not {"reflow", "distill"}.isdisjoint(words)  # A second run would find its stage finished.
    times: list[float] = []
    while not times or (len(times) < 3 and times[0] < _REPEATED_UNDER and not once):
        for name in ("cache", *outputs):
            shutil.rmtree(folder / name, ignore_errors=True)
        seconds, done = timed(run, [sys.executable, *words])
        if done.returncode:
            raise UserError(f"python {' '.join(words)} failed: {done.stderr[-500:]}")
        times.append(seconds)
    log.info(f"{median(times):.1f} s: python {' '.join(words).splitlines()[0]}")
    return median(times)


def _command(given: str, line: str) -> Case:
    words = line.split()
    return " ".join(words[: 2 if words[0] == "shared.generate" else 1]), given, ["-m", *words]


def _on_features(folder: Path, options: Options) -> Iterator[Case]:
    rows, width, classes = QUICK if options.quick else DOMAINNET
    sizes = {"small": (max(100, rows // 200), 31)} | (
        {} if options.quick else {"large": (rows // 20, classes)}
    )
    for size, (count, kinds) in sizes.items():
        (folder / size).mkdir()
        paths = [folder / size / f"{name}.npz" for name in ("source", "target")]
        for side, path in enumerate(paths):
            if size == "small" and options.features:
                shutil.copy(options.features[side], path)
            else:
                write_features(path, count, width, min(kinds, classes))
        given = " + ".join(f"{len(np.load(path)['labels']):,}" for path in paths) + " features"
        yield _command(given, f"adapt.run --source {size}/source.npz --target {size}/target.npz --out run")
        yield _command(given.partition("+ ")[2], f"adapt.apply run {size}/target.npz")
        yield "FlowAdapter fit, predict", given, ["-c", _FIT.format(size)]
        sweep = f"--dataset {size} --targets target --seeds 0 --out sweep"
        yield _command(given, f"evals.adaptation {sweep} --methods flow")
        yield _command(given, f"evals.harm {sweep} --cases whole")


def _on_images(folder: Path, options: Options) -> Iterator[Case]:
    (images,) = read_sources([options.images or digits_root() / "photos"])
    order, files = np.random.default_rng(0).permutation(len(images)), images.files or []
    read_image(files[0]).save(folder / "one.png")
    for size, count in {"few": 100, "many": 1000}.items():
        for place, row in enumerate(rows := order[:count]):
            parent = folder / size / ("target" if place % 2 else f"source/{images.labels[row]}")
            parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(files[row], parent / f"{row}{files[row].suffix}")
        line = f"adapt.run --source {size}/source --target {size}/target --out {size}-run"
        yield _command(f"{len(rows):,} images", line)
    yield _command("1 image", "adapt.apply many-run one.png")
    yield _command(f"{len(rows) // 2:,} images", "adapt.apply many-run many/target")
    for first, count in enumerate((len(rows), len(rows) // 2)):
        yield "timm + ImageFolder", f"{count:,} images", ["-c", _PLAIN.format(DEFAULT_BACKBONE, first)]
    yield "AdaptedModel explain", "1 image", ["-c", _EXPLAIN]
    yield _command("DINOv2-S", "adapt.export many-run")


def _translating(folder: Path, options: Options) -> Iterator[Case]:
    if options.faces is None:
        log.info("Translation is left out; it needs `faces`.")
        return
    (folder / "faces").mkdir()
    for number, path in enumerate(islice(cycle(find_images(options.faces)), 200)):
        shutil.copy(path, folder / "faces" / f"{number}{path.suffix}")
    read_image(path).save(folder / "face.png")
    photo = Image.new("RGB", (4032, 3024), "olive")
    photo.paste(read_image(path).resize((1600, 1600)), (2000, 700))
    photo.save(folder / "photo.jpg")
    for given, name in {"1 face": "face.png", "4032 × 3024 px": "photo.jpg", "200 faces": "faces"}.items():
        yield _command(given, f"translate.apply wild2dog {name} --out translated")
        yield _command(given.replace("face", "image"), f"translate.apply horse2zebra {name} --out striped")
    yield "Translator", "4032 × 3024 px", ["-c", _TRANSLATE]
    yield _command("200 faces", "evals.translation faces translated --quick --out scores")


_OTHERS = [
    _command("digits, 20 steps", "translate.train --pair digits --steps 20 --out trial"),
    _command("that run", "translate.pack trial --out packed"),
    _command("digits, 200 steps", "shared.generate train --data digits-plain --steps 200 --out drawing"),
    _command("1 image", "shared.generate sample drawing --count 1 --out samples"),
    _command("256 images", "shared.generate sample drawing --count 256 --out samples"),
    _command("1 image", "shared.generate invert drawing --images one.png --out samples"),
    _command("8 frames", "shared.generate interpolate drawing --out samples"),
    _command("1 pair", "shared.generate edit drawing --images one.png one.png --out samples"),
    _command("200 steps, 256 pairs", "shared.generate reflow drawing --steps 200 --pairs 256"),
    _command("200 steps, 256 pairs", "shared.generate distill drawing --steps 200 --pairs 256"),
    _command("that run", "evals.generation drawing --out scores"),
    _command("three rounds", "demos.toy --out toy"),
    ("demos.app", "until it serves", ["-c", _SERVE]),
]
