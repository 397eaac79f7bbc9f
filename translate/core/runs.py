"""Translation runs, the user's own and the bundled ones."""

from dataclasses import replace
from pathlib import Path

from shared.errors import UserError
from shared.runs.folder import MANIFEST, Run
from shared.runs.settings import plain
from shared.runs.tensors import stored_checksum
from shared.stages.model import choose_stage
from translate.core.record import Record
from translate.names import KIND

BUNDLED = Path(__file__).parents[1] / "models"
LICENCE = "LICENSE.txt"


def bundled_names() -> list[str]:
    """Each bundled run, and its way back."""
    names = [path.parent.name for path in BUNDLED.glob(f"*/{MANIFEST}")]
    return sorted([*names, *map(_way_back, names)])


def bundled_run(name: str) -> Run:
    if (BUNDLED / name / MANIFEST).is_file():
        return Run.open(BUNDLED / name, KIND)
    run = Run.open(BUNDLED / _way_back(name), KIND)
    return replace(run, config=run.config | plain(Record.of(run).turned_round()))


def find_run(name: Run | Path | str) -> Run:
    """A run's folder, or the name of a bundled model such as "cat2dog"."""
    if isinstance(name, Run):
        return name
    if (Path(name) / MANIFEST).is_file():
        return Run.open(name, KIND)
    if str(name).lower() in bundled_names():
        return bundled_run(str(name).lower())
    raise UserError(f"{name} is not a run, nor one of the bundled models: {', '.join(bundled_names())}.")


def default_stage(run: Run) -> str:
    """The distilled stage, also where a flow was added after it, or else the last."""
    return choose_stage(run, "distill" if "distill" in run.finished() else None)


def licence_of(run: Run) -> Path | None:
    """The run's own terms, or those of the bundled model whose encoder and decoder it has taken over."""
    if (run.folder / LICENCE).is_file():
        return run.folder / LICENCE
    taken = run.stages.get("encoder", {}).get("taken")
    encoders = BUNDLED.glob("*/encoder.safetensors") if taken else ()
    return next((path.with_name(LICENCE) for path in encoders if stored_checksum(path) == taken), None)


def _way_back(name: str) -> str:
    return "2".join(name.split("2")[::-1])
