"""Where a run's inputs lie on this machine. It is kept in the user's cache, so the run holds no path."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from adapt.settings import Settings
from shared.data.cache import cache_folder, cache_key
from shared.errors import UserError
from shared.runs.atomic import write_text
from shared.runs.folder import Run
from shared.runs.settings import plain

FITTED_ON = "adapter.inputs"
"""The run's file with a digest of all that its adapter was fitted on."""
_PATHS = ("data_root", "weights", "classes")


@dataclass(frozen=True)
class LocalInputs:
    settings: Settings
    references: list[str] = field(default_factory=list)
    """The files of the source images whose features the report's data keeps."""
    pictures: dict[str, str] = field(default_factory=dict)
    """The files of the target's items that are up for review or judged unknown."""

    def save(self, run: Run) -> None:
        write_text(_file(run), json.dumps(plain(self)))


def local_inputs(run: Run) -> LocalInputs | None:
    """None for a run that was fitted elsewhere."""
    if not (run.folder / FITTED_ON).is_file() or not _file(run).is_file():
        return None
    saved = json.loads(_file(run).read_bytes())
    values: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in saved.pop("settings").items()
    }
    values |= {name: Path(values[name]) for name in _PATHS if values[name]}
    return LocalInputs(replace(Settings(**values), out=run.folder, labels=None), **saved)


def completed(settings: Settings) -> Settings:
    """``out`` and ``labels`` alone stand for the settings of the run that is there."""
    only = Settings(out=settings.out, labels=settings.labels, device=settings.device)
    if settings != only or settings.out is None or settings.labels is None or not settings.out.exists():
        return settings
    if (inputs := local_inputs(Run.open(settings.out, "adapt"))) is None:
        raise UserError(f"{settings.out} was fitted elsewhere; repeat its settings beside `labels`.")
    return replace(inputs.settings, labels=settings.labels, device=settings.device)


def _file(run: Run) -> Path:
    key = cache_key((run.folder / FITTED_ON).read_text(), json.dumps(run.config, sort_keys=True))
    return cache_folder("runs") / f"{key}.json"
