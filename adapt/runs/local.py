"""Where a run's inputs lie on this machine. It is kept in the user's cache, so the run holds no path."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from adapt.settings import Settings
from shared.data.cache import cache_folder, cache_key
from shared.errors import UserError
from shared.runs import MANIFEST
from shared.runs.atomic import write_text
from shared.runs.folder import Run
from shared.runs.settings import plain

FITTED_ON = "adapter.inputs"
"""The run's file with a digest of all that its adapter was fitted on."""
_PATHS = ("data_root", "weights", "classes", "predictions")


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
    return _read(_file(run), run) if (run.folder / FITTED_ON).is_file() else None


def remember_settings(run: Run, settings: Settings) -> None:
    """Before a fit changes the run, so that `completed` works however early that fit is stopped."""
    write_text(_unfinished(run), json.dumps(plain(LocalInputs(settings))))


def completed(settings: Settings) -> Settings:
    """``out`` alone, or with ``labels``, stands for the settings of the run that is there."""
    only = Settings(out=settings.out, labels=settings.labels, device=settings.device)
    if settings != only or settings.out is None or not (settings.out / MANIFEST).exists():
        return settings
    run = Run.open(settings.out, "adapt")
    if inputs := local_inputs(run) or _read(_unfinished(run), run):
        return replace(inputs.settings, labels=settings.labels, device=settings.device)
    if settings.labels is None:
        return settings
    raise UserError(f"{settings.out} was fitted elsewhere; repeat its settings beside `labels`.")


def _read(path: Path, run: Run) -> LocalInputs | None:
    if not path.is_file():
        return None
    saved = json.loads(path.read_bytes())
    values: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in saved.pop("settings").items()
    }
    values |= {name: Path(values[name]) for name in _PATHS if values.get(name)}
    return LocalInputs(replace(Settings(**values), out=run.folder, labels=None), **saved)


def _file(run: Run) -> Path:
    return _place(run, (run.folder / FITTED_ON).read_text())


def _unfinished(run: Run) -> Path:
    return _place(run, str(run.folder.resolve()))


def _place(run: Run, key: str) -> Path:
    return cache_folder("runs") / f"{cache_key(key, json.dumps(run.config, sort_keys=True))}.json"
