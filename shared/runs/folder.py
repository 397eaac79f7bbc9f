"""A run: a folder that describes itself and holds no path that it needs in order to open.

run.json                          format version, kind, configuration, each stage's settings
<stage>.safetensors               a finished stage's model
checkpoints/<stage>.safetensors   the state of an unfinished stage
logs/<stage>.jsonl                its losses
pairs/                            what a stage made for the next to learn from
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shared import processes
from shared.errors import UserError
from shared.runs import MANIFEST
from shared.runs.atomic import PARTIAL, locked, write_json
from shared.runs.migrations import FORMAT, migrate_manifest
from shared.runs.settings import differences, members, plain

_OUR_SUFFIXES = {".json", ".jsonl", ".csv", ".html", ".safetensors", ".png"}


@dataclass(frozen=True)
class Run:
    folder: Path
    kind: str
    config: dict[str, Any]
    stages: dict[str, Any] = field(default_factory=dict)
    """The settings of each declared stage, in the order of declaration."""

    @classmethod
    def open(cls, folder: Path | str, kind: str | None = None) -> Run:
        """Read an existing run, which must be of `kind` if that is given."""
        folder = Path(folder)
        path = folder / MANIFEST
        if not path.is_file():
            raise UserError(f"{folder} is not a run: it has no {MANIFEST}.")
        try:
            manifest = json.loads(path.read_bytes())
            if (version := manifest["format"]) <= FORMAT:
                manifest = migrate_manifest(manifest)
                run = cls(folder, manifest["kind"], dict(manifest["config"]), dict(manifest["stages"]))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged; restore it from a copy.") from error
        if version > FORMAT:
            raise UserError(f"{folder} has format {version}, newer than this release; upgrade Straightflow.")
        if kind is not None and run.kind != kind:
            raise UserError(f"{folder} is a run of kind '{run.kind}', and this needs one of kind '{kind}'.")
        return run

    @classmethod
    @contextmanager
    def start(cls, folder: Path | str, kind: str, *config: Any) -> Iterator[Run]:
        """Create the run or re-enter it, and hold its lock. `config` is dataclasses or mappings.

        A different configuration, a second process and a folder of other files are refused.
        """
        run = cls(Path(folder), kind, plain(members(*config)))
        with locked(run.folder):
            processes.on_main(lambda: run._claim(config))
            yield cls.open(folder)

    def declare(self, stage: str, *settings: Any) -> None:
        """Record a stage's settings. Once the stage has saved anything, other settings are refused."""
        if self.has_saved(stage) and stage in self.stages:
            self._refuse(differences(self.stages[stage], *settings, prefix=f"{stage}."))
        self.stages[stage] = plain(members(*settings))
        processes.on_main(self.write_manifest)

    def has_saved(self, stage: str) -> bool:
        return processes.on_main(lambda: self.weights(stage).exists() or self.checkpoint(stage).exists())

    def weights(self, stage: str) -> Path:
        return self.folder / f"{stage}.safetensors"

    def checkpoint(self, stage: str) -> Path:
        return self.folder / "checkpoints" / f"{stage}.safetensors"

    def log(self, stage: str) -> Path:
        return self.folder / "logs" / f"{stage}.jsonl"

    def finished(self) -> list[str]:
        """The declared stages that have their model, in order."""
        return [stage for stage in self.stages if self.weights(stage).is_file()]

    def _claim(self, config: tuple[Any, ...]) -> None:
        for leftover in [*self.folder.glob(f"{PARTIAL}*"), *self.folder.glob(f"*/{PARTIAL}*")]:
            leftover.unlink()
        if (self.folder / MANIFEST).exists():
            stored = self.open(self.folder, self.kind)
            self._refuse(differences(stored.config, *config))
            self.stages.update(stored.stages)
        elif any(path.suffix.lower() in _OUR_SUFFIXES for path in self.folder.iterdir()):
            raise UserError(f"{self.folder} holds files that a run could overwrite; choose a new `out`.")
        self.write_manifest()

    def write_manifest(self) -> None:
        manifest = {"format": FORMAT, "kind": self.kind, "config": self.config, "stages": self.stages}
        write_json(self.folder / MANIFEST, manifest)

    def _refuse(self, found: Iterator[str]) -> None:
        if changes := "; ".join(found):
            raise UserError(f"{self.folder} was made with other settings ({changes}); choose another `out`.")
