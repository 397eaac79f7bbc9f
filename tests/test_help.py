import re
from importlib import import_module

import pytest

from shared.cli import main

GENERATE = ("train", "reflow", "distill", "sample", "invert", "interpolate", "edit")
COMMANDS = [
    *(f"shared.generate.command.options:{name.title()}" for name in GENERATE),
    *(f"adapt.settings:{name}" for name in ("Settings", "ApplySettings", "ExportSettings")),
    *(f"evals.adaptation.options:{name}" for name in ("Sweep", "Harm", "Calibration")),
    "demos.app.__main__:Options",
    "demos.toy.__main__:Options",
    "evals.ablation:Options",
    "evals.deployment.options:Agreement",
    "evals.deployment.options:Watching",
    "evals.generation.options:Options",
    "evals.scenes.options:Options",
    "evals.speed.options:Options",
    "evals.table2:Table2",
    "evals.translation.options:Options",
    "translate.apply:Options",
    "translate.pack:Options",
    "translate.train:Options",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_described(command, capsys):
    module, name = command.split(":")
    with pytest.raises(SystemExit, match="0"):
        main(getattr(import_module(module), name), print, ["--help"])
    page = re.sub(r"[\s│]+", " ", capsys.readouterr().out)
    before_defaults = re.findall(r"(\S+) \((?:default:|required)", page)
    assert before_defaults and all(word.endswith(".") for word in before_defaults)
