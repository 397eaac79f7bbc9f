"""The paths and labels in a ``path label`` list, or in a CSV with path and label columns."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath

from shared.data.domain import UNLABELLED
from shared.data.images import IMAGE_SUFFIXES
from shared.data.names import name_key
from shared.errors import UserError

MAX_LIST_BYTES = 2**29
_PATH_COLUMNS = [
    *("path", "filepath", "imagepath", "imgpath"),
    *("file", "filename", "fname", "imagefile", "imgfile", "imagename", "imgname"),
    *("image", "img", "item", "imageid", "imgid", "id"),
]
_LABEL_COLUMNS = ["label", "labels", "classname", "class", "category", "target"]
_HEADER_WITHIN = 20

_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_ENTRY = re.compile(
    rf'"?(?P<path>.*(?:{_SUFFIX}))"?(?:(?P<gap>[\s,;]+)"?(?P<label>.*?)"?)?[\s,;]*', re.IGNORECASE
)
_NUMBER_AMONG_WORDS = re.compile(r"-?[\d.]+ .*|.* -?[\d.]+")

Entry = tuple[str, str]
Row = dict[str, str]


def read_entries(path: Path, exists: Callable[[str], bool]) -> list[Entry]:
    """Each row's path and label. A line that starts with ``#`` is a comment, unless its path ``exists``."""
    return [(row["item"], row["label"]) for row in read_rows(path, exists)]


def read_rows(path: Path, exists: Callable[[str], bool]) -> list[Row]:
    """As ``read_entries``, under ``item`` and ``label``, with a CSV's other columns under their own names."""
    text = _read_text(path)
    for start, line in enumerate(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN]):
        delimiter = max(",;\t|", key=line.count)
        header = [name_key(cell).strip('#"') for cell in line.split(delimiter)]
        if _ENTRY.fullmatch(line.strip()):
            break
        if not set(header).isdisjoint(_PATH_COLUMNS):
            return _rows(path, text, start, delimiter)
    return [{"item": item, "label": label} for item, label in _lines(path, text, exists)]


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_LIST_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_LIST_BYTES // 2**20} MiB for a list.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' or UTF-8.") from error


def _rows(path: Path, text: str, start: int, delimiter: str) -> list[Row]:
    body = io.StringIO(text.split("\n", start)[-1])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
    entries = []
    try:
        titles = [cell.strip() for cell in next(reader)]
        header = [name_key(cell).lstrip("#") for cell in titles]
        item, label = _column(path, header, _PATH_COLUMNS), _column(path, header, _LABEL_COLUMNS)
        others = {
            at: title if title and titles.count(title) == 1 else f"{title or 'column'} {at + 1}"
            for at, title in enumerate(titles)
            if at not in (item, label)
        }
        for row in reader:
            cells = dict(enumerate(cell.strip() for cell in row))
            if any(cell.strip() for cell in row[len(header) :]):
                raise csv.Error(f"more cells than the header; quote values that hold '{delimiter}'")
            if cells.get(item) and name_key(cells[item]) != header[item]:
                entry = {"item": cells[item], "label": cells.get(label, UNLABELLED)}
                entries.append({title: cells.get(at, "") for at, title in others.items()} | entry)
                if "\n" in "".join(entry.values()):
                    raise csv.Error("a path or label spans lines; a quote may be left open")
    except csv.Error as error:
        raise UserError(f"{path}, line {start + reader.line_num}: {error}.") from error
    return entries


def _column(path: Path, header: list[str], names: Sequence[str]) -> int:
    """The position of the column with the earliest of ``names``, or -1."""
    for name in names:
        if header.count(name) > 1:
            raise UserError(f"{path} has two columns named {name}; keep one.")
        if name in header:
            return header.index(name)
    return -1


def _lines(path: Path, text: str, exists: Callable[[str], bool]) -> list[Entry]:
    entries: list[Entry] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        match = _ENTRY.fullmatch(line)
        is_header = not match and name_key(line.partition(" ")[0]) in _PATH_COLUMNS
        is_comment = line.startswith("#") and not (match and exists(match["path"]))
        if not line.strip(",; \t") or is_header or is_comment:
            continue
        if match is None or _has_more_columns(match):
            raise UserError(
                f"{path}, line {number}: expected two columns, an image's path and its label, but found "
                f"{line[:80]!r}; for anything else, use a CSV whose header has path and label."
            )
        entries.append((match["path"], match["label"] or UNLABELLED))
    return entries


def _has_more_columns(entry: re.Match[str]) -> bool:
    """Where spaces separate, ``3 0`` may be two columns. It is one if the image's folder has that name."""
    label = entry["label"] or ""
    if _NUMBER_AMONG_WORDS.fullmatch(label) and not entry["gap"].strip(" "):
        return name_key(label) != name_key(PureWindowsPath(entry["path"]).parent.name)
    return re.search(r"[,;\t]", label) is not None
