"""A domain: images or features, with class names where they are known."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from shared.data.features.large_arrays import in_parts, stacked
from shared.data.images import Skipped, printable
from shared.data.names import name_key
from shared.errors import UserError

UNLABELLED = ""


@dataclass(frozen=True)
class Domain:
    """Row ``i`` is the input ``items[i]``, of class ``labels[i]`` (or ``UNLABELLED``).

    A domain of images has ``files``, and ``features`` (N, width) once they are extracted. One that
    was read from an ``.npz`` has features only. Rows are dropped through ``without`` alone, which
    keeps all of these in step and records the reason. Where a list's class numbers were replaced by
    folder names, ``numbers`` gives each name's number; it is None for folders.
    """

    name: str
    items: list[str]
    labels: list[str]
    files: list[Path] | None = None
    features: np.ndarray | None = None
    skipped: list[Skipped] = field(default_factory=list)
    numbers: dict[str, str] | None = None
    backbone: str | None = None
    """The model that made the features, if their file names it."""
    appearance: np.ndarray | None = None
    """What the features overlook of each image, which is extracted with them for a run's watch."""

    def __len__(self) -> int:
        return len(self.items)

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.labels) - {UNLABELLED})

    @property
    def matrix(self) -> np.ndarray:
        """The features, for callers that know they are there."""
        if self.features is None:
            raise ValueError(f"The features of {self.name} have not been extracted.")
        return self.features

    def take(self, rows: Sequence[int]) -> Domain:
        """The given rows, in that order."""

        def taken(array: np.ndarray | None) -> np.ndarray | None:
            if array is None:
                return None
            return stacked(in_parts(array, np.array(rows, int)), (len(rows), array.shape[1]), array.dtype)

        return replace(
            self,
            items=[self.items[row] for row in rows],
            labels=[self.labels[row] for row in rows],
            files=None if self.files is None else [self.files[row] for row in rows],
            features=taken(self.features),
            appearance=taken(self.appearance),
        )

    def without(self, reasons: dict[int, str]) -> Domain:
        """Leave out the rows in ``reasons``. Raises if that leaves nothing."""
        if not reasons:
            return self
        names: Sequence[str | Path] = self.files or [f"{self.name}, row {item}" for item in self.items]
        skipped = [Skipped(printable(names[row]), reason) for row, reason in sorted(reasons.items())]
        if len(reasons) == len(self):
            raise UserError(f"Nothing in {self.name} can be used ({skipped[0].item}: {skipped[0].reason}).")
        kept = self.take([row for row in range(len(self)) if row not in reasons])
        return replace(kept, skipped=self.skipped + skipped)

    def spelled_like(self, classes: Iterable[str]) -> Domain:
        """Spell each class as ``classes`` do. Classes that differ only in spelling stay as they are."""
        theirs, ours = set(classes), self.classes
        counts = Counter(map(name_key, theirs)) | Counter(map(name_key, ours))
        spelling = {name_key(name): name for name in theirs if counts[name_key(name)] == 1}
        return self.renamed({name: spelling.get(name_key(name), name) for name in ours})

    def renamed(self, names: dict[str, str]) -> Domain:
        """With the classes in ``names`` under their new names."""
        return replace(self, labels=[names.get(label, label) for label in self.labels])


def spelled_alike(domains: Sequence[Domain]) -> list[Domain]:
    """Each class under the spelling of the first domain that has it."""
    result: list[Domain] = []
    classes: set[str] = set()
    for domain in domains:
        result.append(domain.spelled_like(classes))
        classes.update(result[-1].labels)
    return result


def merge(domains: Sequence[Domain]) -> Domain:
    """Several domains as one, with classes matched by name. Large features are kept on disk."""
    if len(domains) == 1:
        return domains[0]
    files = None
    if all(domain.files is not None for domain in domains):
        files = [path for domain in domains for path in domain.files or ()]
    if all(domain.features is not None for domain in domains):
        check_widths(domains)
    return Domain(
        name=" + ".join(domain.name for domain in domains),
        items=[_qualified(domain, item) for domain in domains for item in domain.items],
        labels=[label for domain in spelled_alike(domains) for label in domain.labels],
        files=files,
        features=_joined([domain.features for domain in domains]),
        skipped=[entry for domain in domains for entry in domain.skipped],
        appearance=_joined([domain.appearance for domain in domains]),
    )


def _joined(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """The rows of all `arrays`, unless one is missing."""
    matrices = [array for array in arrays if array is not None]
    if len(matrices) < len(arrays):
        return None
    shape = (sum(map(len, matrices)), matrices[0].shape[1])
    return stacked(
        (part for matrix in matrices for part in in_parts(matrix)), shape, np.result_type(*matrices)
    )


def _qualified(domain: Domain, item: str) -> str:
    """An item's name among those of other domains. A single image keeps the path that it was given by."""
    is_image = domain.items == [Path(domain.name).name]
    return domain.name if is_image else f"{domain.name}/{item}"


def check_widths(domains: Sequence[Domain]) -> None:
    """Refuse features of different widths, among the domains that have features."""
    widths = {d.features.shape[1]: d.name for d in domains if d.features is not None}
    if len(widths) > 1:
        listed = ", ".join(f"{name} has {width}" for width, name in widths.items())
        raise UserError(f"The features differ in width ({listed}); use one backbone for all.")
