"""The watch's file in a run. Its tensors are named by the fields that lead to them, which therefore stay."""

from dataclasses import fields, is_dataclass
from typing import Any

from torch import Tensor

from adapt.watch.cues import Cues
from adapt.watch.domains import Region, Router
from adapt.watch.memory import Memory
from adapt.watch.watch import Watch
from shared.runs.folder import Run
from shared.runs.tensors import load_tensors, save_tensors

STAGE = "watch"
_KINDS: dict[str, type] = {
    "target": Region,
    "source": Region,
    "memories": Memory,
    "cues": Cues,
    "routers": Router,
}


def save_watch(run: Run, watch: Watch) -> None:
    save_tensors(run.weights(STAGE), _flat(watch, ""), {})


def load_watch(run: Run) -> Watch | None:
    """Runs before format 4 have none."""
    path = run.weights(STAGE)
    return _built(Watch, load_tensors(path)[0]) if path.exists() else None


def _flat(value: Any, prefix: str) -> dict[str, Tensor]:
    if value is None or isinstance(value, Tensor):
        return {} if value is None else {prefix[:-1]: value}
    members = (
        [(f.name, getattr(value, f.name)) for f in fields(value)] if is_dataclass(value) else enumerate(value)
    )
    return {name: t for key, member in members for name, t in _flat(member, f"{prefix}{key}.").items()}


def _built(kind: type, tensors: dict[str, Tensor]) -> Any:
    """A `kind`, or a list of them if the names start with numbers."""
    members = {}
    for key in sorted({name.partition(".")[0] for name in tensors}):
        inner = {name.removeprefix(f"{key}."): t for name, t in tensors.items() if name.startswith(f"{key}.")}
        members[key] = _built(_KINDS.get(key, kind), inner) if inner else tensors[key]
    return list(members.values()) if "0" in members else kind(**members)
