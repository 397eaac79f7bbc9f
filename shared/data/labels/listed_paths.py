"""Find the images that a list names, although it may have been written on another machine."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path, PureWindowsPath

from shared.data.images import IMAGE_SUFFIXES, content_digest
from shared.data.names import name_key
from shared.errors import UserError

Parts = tuple[str, ...]


def starting_folders(listing: Path, data_root: Path | None, own_paths: bool = True) -> list[Path]:
    """Where the paths in the file ``listing`` may start. Paths that were cut short name their folder."""
    if data_root is not None:
        return [data_root]
    home = listing.absolute().parent
    return [home, home.parent, *((home / "images", home / listing.stem) if own_paths else ()), Path.cwd()]


def locate(entries: Sequence[str], listing: Path, data_root: Path | None) -> list[Path | None]:
    """The file of each entry, or None where it is missing.

    Entries that start alike are found in one way: under one of the ``starting_folders``, after
    dropping the fewest leading folders that let any be found. An image's own folder is dropped only
    for ``data_root``. A missing image is therefore never replaced by another of the same name.
    """
    found: list[Path | None] = [None] * len(entries)
    groups: dict[Parts, dict[int, Parts]] = {}
    for row, entry in enumerate(entries):
        path = PureWindowsPath(entry)  # Splits at both kinds of slash.
        start = path.parts[:2] if path.root else ()
        groups.setdefault(start, {})[row] = path.parts[1:] if path.anchor else path.parts

    tree = _Tree()
    for start, group in groups.items():
        here = {row: Path(entries[row]) for row in group if start and os.path.isfile(entries[row])}
        for row, file in (here or _search(group, listing, data_root, tree)).items():
            found[row] = file
    return found


def _search(group: dict[int, Parts], listing: Path, data_root: Path | None, tree: _Tree) -> dict[int, Path]:
    for dropped in range(max(map(len, group.values()))):
        kept = 2 if dropped and data_root is None else 1
        tails = {row: parts[dropped:] for row, parts in group.items() if len(parts) >= dropped + kept}
        if len(set(tails.values())) < len({group[row] for row in tails}):
            break  # Different entries would become one file.
        bases = starting_folders(listing, data_root, own_paths=not dropped)
        best, *others = sorted((tree.files(base, tails) for base in bases), key=len, reverse=True)
        if best:
            _refuse_a_rival(best, others)
            return best
    return {}


def _refuse_a_rival(best: dict[int, Path], others: list[dict[int, Path]]) -> None:
    """Two folders that each hold most of the entries could each be the one that is meant."""
    for other in others:
        both = best.keys() & other.keys()
        if 2 * len(both) > len(best):
            ours, theirs = best[min(both)], other[min(both)]
            if content_digest(ours) != content_digest(theirs):
                raise UserError(
                    f"A listed image could be {ours} or {theirs}; "
                    "give `data_root`, or put its folder's name in the list's paths."
                )


class _Tree:
    """Looks paths up by listing each folder once.

    ``Real_World`` also finds ``Real World``, and ``0007`` finds ``0007.jpg``.
    """

    def __init__(self) -> None:
        self._folder = cache(self._find_folder)
        self._files = cache(self._list_files)
        self._subfolders = cache(self._list_subfolders)

    def files(self, base: Path, tails: dict[int, Parts]) -> dict[int, Path]:
        found = {}
        for row, parts in tails.items():
            folder = self._folder(base, parts[:-1])
            names = self._files(folder).get(_file_key(parts[-1])) if folder else None
            if folder and names:
                if parts[-1] not in names and len(names) > 1:
                    raise UserError(f"The listed {parts[-1]} could be {names[0]} or {names[1]} in {folder}.")
                found[row] = folder / (parts[-1] if parts[-1] in names else names[0])
        return found

    def _find_folder(self, base: Path, parts: Parts) -> Path | None:
        if not parts:
            return base if os.path.isdir(base) else None
        parent = self._folder(base, parts[:-1])
        if parent is None:
            return None
        if os.path.isdir(parent / parts[-1]):
            return parent / parts[-1]
        return self._subfolders(parent).get(name_key(parts[-1]))

    @staticmethod
    def _list_subfolders(folder: Path) -> dict[str, Path]:
        return {name_key(e.name): folder / e.name for e in _entries(folder) if os.path.isdir(e)}

    @staticmethod
    def _list_files(folder: Path) -> dict[str, list[str]]:
        names = defaultdict(list)
        for entry in _entries(folder):
            stem, suffix = os.path.splitext(_file_key(entry.name))
            if not entry.is_dir(follow_symlinks=False):
                for key in (stem + suffix, stem) if suffix in IMAGE_SUFFIXES else (stem + suffix,):
                    names[key].append(entry.name)
        return names


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    return sorted(os.scandir(folder), key=lambda entry: entry.name) if os.access(folder, os.R_OK) else []


def _file_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
