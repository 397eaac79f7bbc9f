"""The adaptation benchmarks, and any tree of domains or folder of ``.npz`` files like them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from shared.data.datasets.catalogue import DATASETS
from shared.data.datasets.location import dataset_folder, domain_paths
from shared.data.domain import Domain
from shared.data.inputs import read_domain
from shared.data.names import match_name, name_key
from shared.errors import UserError

BENCHMARKS = {name: entry for name, entry in DATASETS.items() if entry.domains}


@dataclass(frozen=True)
class Dataset:
    """``paths`` gives the folder or ``.npz`` file of each domain that is present."""

    name: str
    root: Path
    paths: dict[str, Path]

    @property
    def domains(self) -> list[str]:
        return list(self.paths)

    def has_split(self, domain: str) -> bool:
        """Whether the domain has official train and test lists, as DomainNet's do."""
        return all(self._split_list(domain, split).is_file() for split in ("train", "test"))

    def read(self, domain: str, split: Literal["train", "test"] | None = None) -> Domain:
        """One domain, or one side of its official split, with classes by name."""
        domain = match_name(domain, self.paths, f"{self.name} domain")
        path = self.paths[domain] if split is None else self._split_list(domain, split)
        return replace(read_domain(path, data_root=self.root), name=domain)

    def _split_list(self, domain: str, split: str) -> Path:
        return self.root / f"{domain}_{split}.txt"


def benchmark_name(name: str) -> str:
    """``Office-Home`` -> ``office_home``. Raises for a name that is not in ``BENCHMARKS``."""
    return match_name(name.replace("-", "_"), BENCHMARKS, "dataset")


def is_tree(name: str) -> bool:
    """Whether ``name`` means a folder of domains. A benchmark's name always means the benchmark."""
    return Path(name).is_dir() and name_key(name.replace("-", "")) not in map(name_key, BENCHMARKS)


def open_dataset(name: str | Path, data_root: Path | None = None) -> Dataset:
    """One of ``BENCHMARKS``, or a folder that has a subfolder or ``.npz`` file for each domain.

    ``data_root`` is a benchmark's folder or its parent; without it the benchmark is downloaded.
    """
    if isinstance(name, str) and not is_tree(name):
        name = benchmark_name(name)
        root = dataset_folder(name, data_root)
        return Dataset(name, root, domain_paths(root, BENCHMARKS[name].domains))
    root = Path(name)
    paths = domain_paths(root)
    if len(paths) < 2:
        raise UserError(f"{root} needs a folder or an .npz file for each of two or more domains.")
    return Dataset(root.resolve().name, root, paths)
