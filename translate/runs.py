"""Translation runs, the user's own and the bundled ones."""

from dataclasses import replace
from pathlib import Path

from shared.errors import UserError
from shared.nets.lpips import VGG
from shared.runs.folder import MANIFEST, Run
from shared.stages.model import distilled_steps, flow_stages
from translate.names import KIND, Space

BUNDLED = Path(__file__).parent / "models"
REVERSED = {"dog2cat": "cat2dog", "dog2wild": "wild2dog", "wild2cat": "cat2wild"}
"""Bundled models that are the way back of another."""


def bundled_names() -> list[str]:
    return sorted([*(path.parent.name for path in BUNDLED.glob(f"*/{MANIFEST}")), *REVERSED])


def bundled_run(name: str) -> Run:
    run = Run.open(BUNDLED / REVERSED.get(name, name), KIND)
    return turned_round(run) if name in REVERSED else run


def find_run(name: Path | str) -> Run:
    """A run's folder, or the name of a bundled model such as "cat2dog"."""
    if not (Path(name) / MANIFEST).is_file() and str(name).lower() in bundled_names():
        return bundled_run(str(name).lower())
    if not (Path(name) / MANIFEST).is_file():
        raise UserError(f"{name} is not a run, nor one of the bundled models: {', '.join(bundled_names())}.")
    return Run.open(name, KIND)


def turned_round(run: Run) -> Run:
    """A run on tokens, read as one from its target to its source."""
    config = run.config
    sides = {"source": config["target"], "target": config["source"], "turned": not config.get("turned")}
    return replace(run, config=config | sides)


def space_of(run: Run) -> Space:
    return run.config.get("space", "pixels")


def usable_stages(run: Run) -> list[str]:
    """The finished stages that translate, in the order in which they build on each other."""
    return sorted(flow_stages(run), key=lambda stage: distilled_steps(run, stage) is not None)


def trained_against(run: Run) -> set[str]:
    """The pretrained networks in the losses of a run on pixels."""
    networks = {run.stages.get("classifier", {}).get("backbone")} - {None}
    if (last := run.stages.get("distill")) and last["loss"] != "l2":
        networks |= {n["backbone"] for n in last["critic"]["networks"]} if last["loss"] == "critic" else {VGG}
    return networks
