"""From settings to domains and backbones, refusing bad input before any long work."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from adapt.own.model import OwnModel
from adapt.own.timm_models import FOLDER, model_folder
from adapt.runs.encoder import require_made_by
from adapt.runs.own_problem import with_head, with_own_model
from adapt.settings import DEFAULT_BACKBONE, DIGITS_BACKBONE, FINETUNE_BACKBONE, PREPROCESSING, Settings
from shared.data.data_root import require_root_used
from shared.data.datasets import digits
from shared.data.datasets.domains import BENCHMARKS, benchmark_name, is_tree, open_dataset
from shared.data.domain import Domain, check_widths
from shared.data.images import UnreadableImage, read_image
from shared.data.inputs import labelled_sources, listed_files, read_domain, read_task
from shared.data.names import match_name
from shared.errors import UserError
from shared.nets.backbones import Backbone, full_name, takes_any_size
from shared.runs.migrations import without_paths

_UNRECORDED = ("data_root", "out", "device", "labels", "micro_batch", "predictions")
_RECORDED_IF_GIVEN = ("weights", "classes", "model", *PREPROCESSING)


@dataclass(frozen=True)
class Problem:
    """``settings`` have their defaults filled in. There are no ``backbones`` if all inputs are features."""

    settings: Settings
    sources: list[Domain]
    target: Domain
    test: Domain | None = None
    backbones: list[Backbone] = field(default_factory=list)
    own: OwnModel | None = None
    root: Path | None = None
    """The dataset's folder."""

    @property
    def domains(self) -> list[Domain]:
        return [*self.sources, self.target, *([self.test] if self.test else [])]

    @property
    def classes(self) -> list[str]:
        return (self.own and self.own.classes) or sorted({c for d in self.sources for c in d.classes})

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that tell one run from another, with their absolute paths."""
        settings = {name: value for name, value in asdict(self.settings).items() if name not in _UNRECORDED}
        if len(self.backbones) == 1:
            settings["image_size"] = self.backbones[0].size
        return {name: value for name, value in settings.items() if value or name not in _RECORDED_IF_GIVEN}

    @property
    def config(self) -> dict[str, Any]:
        """What a run records."""
        config = without_paths(
            {k: value for k, value in self.identity.items() if k not in ("classes", "model")}
        )
        if self.own is not None:
            config |= {"backbone": self.own.backbone.name, "own_head": self.own.head is not None}
        made_by = next((domain.backbone for domain in self.domains if domain.backbone), None)
        return config | ({"features_from": made_by} if made_by and not self.backbones else {})


def read_problem(settings: Settings, official_split: bool = False, own: OwnModel | None = None) -> Problem:
    """With ``official_split`` the domains are the train lists, and ``test`` is the target's test list.

    ``own`` is the user's model as an earlier fit of this run stored it.
    """
    settings.check()
    settings, has_own = _spelled_out(settings)
    if settings.dataset is None and not settings.source and settings.target is None:
        if settings.data_root is not None:
            raise UserError("`data_root` needs `dataset`, or `source` and `target`.")
        settings = replace(settings, dataset="digits")

    problem = _from_dataset(settings, official_split) if settings.dataset else _from_paths(settings, has_own)
    if len(set(problem.settings.source)) < len(problem.sources):
        raise UserError("`source` names the same domain twice.")
    check_widths(problem.domains)
    for domain in problem.domains:
        _require_a_readable_image(domain)
    if has_own:
        problem = _with_own_model(problem, own)
    backbones = _backbones(problem)
    require_made_by([backbone.name for backbone in backbones], problem.domains)
    settings = problem.settings
    if len(backbones) == 1 and not has_own:
        settings = replace(settings, backbone=backbones[0].name, image_size=backbones[0].size)
    elif not backbones:
        settings = replace(settings, image_size=None)
    root = settings.data_root and settings.data_root.expanduser().resolve()
    return replace(problem, settings=replace(settings, data_root=root), backbones=backbones)


def known_dataset(name: str, domains: Iterable[str | None]) -> str:
    """A tree's absolute path or a benchmark's name. Unknown ``domains`` are refused before any download."""
    if is_tree(name):
        return _absolute(name)
    name = benchmark_name(name)
    for domain in filter(None, domains):
        match_name(domain, BENCHMARKS[name].domains, f"{name} domain")
    return name


def _spelled_out(settings: Settings) -> tuple[Settings, bool]:
    """With full names and absolute paths, and whether the user brings a model."""
    folders = [model_folder(name) for name in settings.backbones]
    if settings.model is None and settings.weights is None and not any(folders):
        for name in ("classes", "predictions", *PREPROCESSING):
            if getattr(settings, name):
                raise UserError(f"`{name}` needs `model`, `weights`, or a model folder as `backbone`.")
        names = tuple(dict.fromkeys(map(full_name, settings.backbones)))
        return replace(settings, backbone=names[0] if len(names) == 1 else names or None), False
    if len(folders) > 1:
        raise UserError("A model folder must be the only `backbone`.")
    given = {name: getattr(settings, name) for name in ("weights", "classes", "predictions")}
    found: dict[str, Any] = {
        k: Path(_absolute(path)) for k, path in given.items() if isinstance(path, str | Path)
    }
    if settings.backbones:
        found["backbone"] = f"{FOLDER}{folders[0]}" if folders[0] else settings.backbones[0]
    if isinstance(settings.model, str | Path) and str(settings.model).lower().endswith(".onnx"):
        found["model"] = _absolute(settings.model)
    return replace(settings, **found), True


def _with_own_model(problem: Problem, stored: OwnModel | None) -> Problem:
    settings, inputs = problem.settings, (problem.settings, problem.sources, problem.target)
    own, sources, target = with_head(stored, *inputs) if stored else with_own_model(*inputs)
    if not isinstance(settings.model, str | None):  # Settings are stored, and Python objects cannot be.
        settings = replace(settings, model=f"python:{own.backbone.name}")
    if not isinstance(settings.classes, Path | None):
        settings = replace(settings, classes=None)
    return replace(problem, settings=settings, sources=sources, target=target, own=own)


def _from_paths(settings: Settings, has_own: bool) -> Problem:
    if settings.target is None or not (settings.source or (has_own and not settings.finetune)):
        raise UserError(
            "Give both `source` and `target`, or a `dataset` and its `target` domain, or a `target` and your "
            "own `model`."
        )
    if settings.source:
        sources, target = read_task(settings.source, settings.target, settings.data_root)
    else:
        if settings.method not in ("flow", "none"):
            raise UserError(f"The method {settings.method} needs a `source`.")
        sources, target = [], read_domain(settings.target, (), settings.data_root)
        require_root_used(settings.data_root, listed_files([target]))
    source_paths = tuple(map(_absolute, settings.source))
    return Problem(replace(settings, source=source_paths, target=_absolute(settings.target)), sources, target)


def _from_dataset(settings: Settings, official_split: bool) -> Problem:
    name = known_dataset(str(settings.dataset), (*settings.source, settings.target))
    if name == "digits":
        target_name = match_name(settings.target or "ink", digits.DOMAINS, "digits domain")
        usual = () if target_name == "plain" else ("plain",)
        settings = replace(settings, source=settings.source or usual, target=target_name)
    if settings.target is None:
        raise UserError("Name the new domain with `target`.")

    dataset = open_dataset(name, settings.data_root)
    require_root_used(settings.data_root, [dataset.root])
    split: Any = "train" if official_split else None
    target = dataset.read(settings.target, split)
    names = settings.source or [domain for domain in dataset.domains if domain != target.name]
    if not names:
        raise UserError(f"{dataset.root} has no domain besides {target.name} to serve as the source.")
    sources = labelled_sources([dataset.read(domain, split) for domain in names])
    classes = [label for source in sources for label in source.classes]
    test = dataset.read(target.name, "test").spelled_like(classes) if official_split else None
    settings = replace(settings, dataset=name, source=tuple(s.name for s in sources), target=target.name)
    return Problem(settings, sources, target.spelled_like(classes), test, root=dataset.root)


def _require_a_readable_image(domain: Domain) -> None:
    """Refuse a folder of HEIC files, say, before the other domains have been worked on."""
    reasons = {}
    for row, path in enumerate(domain.files or ()):
        try:
            read_image(path, at_least=1)
            return
        except UnreadableImage as error:
            reasons[row] = error.skipped.reason
    domain.without(reasons)  # Raises, since nothing is left.


def _backbones(problem: Problem) -> list[Backbone]:
    settings, stored = problem.settings, [domain for domain in problem.domains if domain.files is None]
    if stored and settings.finetune:
        raise UserError(f"`finetune` needs images, and {stored[0].name} holds features.")
    if stored and settings.backbone is None and problem.own is None:
        if len(stored) == len(problem.domains):
            return []
        raise UserError(
            f"{stored[0].name} holds features and other inputs are images; "
            "name the model that made the features with `backbone`."
        )

    is_digits = settings.dataset == "digits"
    usual = DIGITS_BACKBONE if is_digits else FINETUNE_BACKBONE if settings.finetune else DEFAULT_BACKBONE
    names, size = settings.backbones or (usual,), settings.image_size
    if is_digits and not problem.own and len(names) == 1 and takes_any_size(names[0]):
        size = size or digits.SIZE
    backbones: list[Backbone] = [problem.own.backbone] if problem.own else [Backbone(n, size) for n in names]
    if stored and stored[0].matrix.shape[1] != (width := sum(backbone.width for backbone in backbones)):
        raise UserError(
            f"The features in {stored[0].name} have width {stored[0].matrix.shape[1]}, "
            f"but those of {' and '.join(backbone.name for backbone in backbones)} have {width}."
        )
    return backbones


def _absolute(path: str | Path) -> str:
    return str(Path(path).expanduser().resolve())
