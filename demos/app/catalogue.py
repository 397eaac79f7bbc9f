"""The runs that the page offers. The page chooses one by its name here, never by a path."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from adapt.runs.model import KIND as ADAPT
from shared.data.images import printable
from shared.errors import UserError
from shared.generate.opening import KIND as GENERATION
from shared.messages import log
from shared.runs.folder import MANIFEST, Run
from shared.stages.model import flow_stages
from translate.core.runs import bundled_names, bundled_run
from translate.names import KIND as TRANSLATION

KINDS = (TRANSLATION, ADAPT, GENERATION)
Catalogue = dict[str, dict[str, Run]]
"""By kind, runs by name: the bundled ones, then those that were given, then those that were found."""


@dataclass(frozen=True)
class _Listed(Run):
    """A run with the stages that were finished at the start. If it moves later, opening it says so."""

    listed: tuple[str, ...] = ()

    def finished(self) -> list[str]:
        return list(self.listed)


def find_runs(given: Sequence[str | Path] = (), root: Path = Path("runs")) -> Catalogue:
    """A run in `given` that cannot be shown is an error; one up to two levels below `root` is left out."""
    bundled = {name: _finished(bundled_run(name)) for name in bundled_names()}
    named = [name for name in given if str(name) not in bundled or Path(name, MANIFEST).is_file()]
    runs = [_finished(Run.open(folder)) for folder in named]
    for folder in _run_folders(root):
        try:
            if (run := Run.open(folder)).kind in KINDS:
                runs.append(_finished(run))
        except (UserError, OSError) as error:
            log.warning(f"Left out: {error}")
    first = {TRANSLATION: bundled}
    return {kind: _by_name([run for run in runs if run.kind == kind], first.get(kind, {})) for kind in KINDS}


def _run_folders(root: Path) -> list[Path]:
    return sorted(path.parent for level in ("*", "*/*") for path in root.glob(f"{level}/{MANIFEST}"))


def _finished(run: Run) -> Run:
    if run.kind not in KINDS:
        raise UserError(f"{run.folder} is a run of kind '{run.kind}'; the demo shows {', '.join(KINDS)}.")
    if not (run.weights("adapter").is_file() if run.kind == ADAPT else flow_stages(run)):
        raise UserError(f"{run.folder} has no finished model yet; run its training command again to go on.")
    return _Listed(run.folder, run.kind, run.config, run.stages, tuple(run.finished()))


def _by_name(runs: list[Run], first: dict[str, Run]) -> dict[str, Run]:
    """Each folder once, under its own name or, if that is taken, under its path."""
    named = dict(first)
    for place, run in {run.folder.resolve(): run for run in runs}.items():
        spellings = map(printable, (Path(place.name), run.folder, place))
        named[next(name for name in spellings if name not in named)] = run
    return named
