"""Read a domain from whatever path a user gives."""

from collections.abc import Collection, Sequence
from pathlib import Path

from shared.data.data_root import require_root_used
from shared.data.domain import UNLABELLED, Domain, spelled_alike
from shared.data.features.files import read_feature_file
from shared.data.images import IMAGE_SUFFIXES, printable
from shared.data.labels.class_folders import read_folder
from shared.data.labels.lists import read_list
from shared.data.labels.spellings import are_numbers
from shared.data.names import name_key
from shared.errors import UserError

_LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".list", ".lst", "")


def read_domain(
    path: str | Path, classes: Collection[str] | None = None, data_root: Path | None = None
) -> Domain:
    """A folder (flat or of classes), a list file, a CSV, an ``.npz`` or a single image.

    ``classes`` are those of a source that was read before: they decide which folders count as
    labels, and how labels are spelled. ``data_root`` is where a list's paths start.
    """
    return _read(path, classes, data_root).spelled_like(classes or ())


def read_sources(paths: Sequence[str | Path], data_root: Path | None = None) -> list[Domain]:
    """Labelled domains whose classes are matched by name. Rows without a label are ``skipped``."""
    return labelled_sources(_numbered_alike(_read_sources(paths, data_root)))


def read_task(
    sources: Sequence[str | Path], target: str | Path, data_root: Path | None = None
) -> tuple[list[Domain], Domain]:
    """As ``read_sources``, with a target whose classes are numbered and spelled as theirs are."""
    domains = _read_sources(sources, data_root)
    domains.append(_read(target, _classes(domains), data_root))
    require_root_used(data_root, listed_files(domains))
    *domains, unlabelled = _numbered_alike(domains)
    domains = labelled_sources(domains)
    return domains, unlabelled.spelled_like(_classes(domains))


def listed_files(domains: Sequence[Domain]) -> list[Path]:
    """The images that were found through lists."""
    return [file for domain in domains if domain.numbers is not None for file in domain.files or ()]


def labelled_sources(domains: Sequence[Domain]) -> list[Domain]:
    """Check that ``domains`` can train one classifier, and spell their classes alike."""
    for domain in domains:
        if not domain.classes:
            raise UserError(
                f"The source {domain.name} has no labels; it needs a folder for each of two or "
                "more classes, a label column or a 'labels' array."
            )
    numbered = {are_numbers(domain.labels): domain for domain in domains}
    if len(numbered) == 2 and set(numbered[True].classes).isdisjoint(numbered[False].classes):
        raise UserError(
            f"{numbered[True].name} numbers its classes and {numbered[False].name} names them, "
            "so they cannot be matched; use names in both."
        )
    domains = spelled_alike(domains)
    classes = _classes(domains)
    if len(classes) < 2:
        raise UserError(
            f"The source has only the class '{classes.pop()}'; it needs two or more. "
            "Labels such as -1 and NA stand for none."
        )
    return [
        domain.without(
            {row: "it has no label" for row, name in enumerate(domain.labels) if name == UNLABELLED}
        )
        for domain in domains
    ]


def _read(path: str | Path, classes: Collection[str] | None, data_root: Path | None) -> Domain:
    if data_root is not None and not data_root.is_dir():
        raise UserError(f"`data_root` {data_root} is not a folder.")
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir():
        return read_folder(path, classes)
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if suffix == ".npz":
        return read_feature_file(path, classes or ())
    if suffix in IMAGE_SUFFIXES:
        return Domain(printable(path), [printable(path.name)], [UNLABELLED], [path])
    if suffix in _LIST_SUFFIXES:
        return read_list(path, classes or (), data_root)
    raise UserError(f"{path} is not a folder, an image, a .txt list, a .csv or an .npz file.")


def _read_sources(paths: Sequence[str | Path], data_root: Path | None) -> list[Domain]:
    domains = [_read(path, None, data_root) for path in paths]
    classes = _classes([domain for domain in domains if len(domain.classes) > 1])
    for index, path in enumerate(paths):
        if classes and len(domains[index].classes) < 2:  # It may add to one of the others' classes.
            domains[index] = _read(path, classes, data_root)
    return domains


def _numbered_alike(domains: list[Domain]) -> list[Domain]:
    """If one list or feature file has only numbers for its classes, the other lists keep theirs too."""
    named = [domain for domain in domains if domain.numbers]
    bare = [domain for domain in domains if domain.numbers == {} and are_numbers(domain.labels)]
    pairs = {(name_key(name), n) for domain in named for name, n in (domain.numbers or {}).items()}
    used = _classes(bare)
    as_names, as_numbers = len(used & dict(pairs).keys()), len(used & {number for _, number in pairs})
    is_placeholder = len(used) < 2 and not as_names  # Such as a 0 beside every test image.
    if is_placeholder or as_names > as_numbers:
        return domains
    if not len(pairs) == len(dict(pairs)) == len({number for _, number in pairs}):
        raise UserError(
            f"{bare[0].name} has only numbers for its classes, and {' and '.join(d.name for d in named)} "
            "number theirs differently from each other; use names in all."
        )
    return [domain.renamed(domain.numbers or {}) for domain in domains]


def _classes(domains: Sequence[Domain]) -> set[str]:
    return {name for domain in domains for name in domain.classes}
