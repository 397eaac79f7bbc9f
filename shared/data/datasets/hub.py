"""Download a dataset's Hugging Face copy once, as ordinary image files in the user's cache."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCard, HfApi
from PIL import Image

from shared.data.cache import dataset_built
from shared.data.datasets.catalogue import Entry
from shared.errors import UserError
from shared.messages import log, progress
from shared.runs.atomic import write_json, writing_in

_Row = tuple[str, str, int]
"""An image's split, its path below the dataset's folder, and its size in bytes."""


def download(copy: Entry) -> Path:
    """The dataset's folder in the cache. An interrupted download goes on at the shard it was in."""
    remedy = f"fetch it from {copy.homepage}, unpack it anywhere and pass that folder as `data_root`"
    if not copy.repo:
        raise UserError(f"{copy.title} has no copy to download; {remedy}.")

    def fill(staging: Path) -> None:
        log.warning(f"Downloading {copy.title} from {copy.repo} into {staging.parent}.")
        log.warning(f"Terms: {copy.terms} See {copy.homepage}")
        try:
            with writing_in(staging.parent):
                _fill(staging, copy)
        except UserError:
            raise
        except Exception as error:  # HTTP, Parquet and disk errors share no base class.
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"Could not download {copy.repo} ({cause}); try again, or {remedy}.") from error

    return dataset_built(copy.repo.replace("/", "--"), fill)


def _fill(staging: Path, copy: Entry) -> None:
    work = staging / ".work"
    if not (work / "shards.json").exists():
        files = HfApi().list_repo_files(copy.repo, repo_type="dataset", revision=copy.revision)
        shards = sorted(name for name in files if name.endswith(".parquet"))
        if not shards:
            raise ValueError("it holds no Parquet files")
        write_json(work / "shards.json", shards)

    shards = json.loads((work / "shards.json").read_bytes())
    written: list[_Row] = []
    for number, shard in enumerate(progress(shards, copy.title, unit="shard")):
        receipt = work / f"{number}.json"
        if not _is_whole(receipt, staging):
            local = _fetch(copy, shard, work)
            try:
                split = next(iter(re.findall("train|val|test", shard)), "train")
                rows = list(_unpack(local, split, number, staging, copy))
            finally:
                local.unlink()
            write_json(receipt, rows)
        written += json.loads(receipt.read_bytes())

    if len(written) != copy.images:
        log.warning(f"This copy has {len(written):,} images where {copy.title} has {copy.images:,}.")
    if copy.split_lists:
        _write_split_lists(staging, written)


def _fetch(copy: Entry, name: str, folder: Path | None = None) -> Path:
    where: dict[str, Any] = {"repo_type": "dataset", "revision": copy.revision, "local_dir": folder}
    return Path(HfApi().hf_hub_download(copy.repo, name, **where))


def _is_whole(receipt: Path, root: Path) -> bool:
    """Whether every image of a shard is still there, at its size. Only other shards are fetched."""
    try:
        return all((root / path).stat().st_size == size for _, path, size in json.loads(receipt.read_bytes()))
    except OSError, ValueError:
        return False


def _unpack(shard: Path, split: str, number: int, root: Path, copy: Entry) -> Iterator[_Row]:
    """Write each row's image, unchanged, and yield what was written."""
    from pyarrow import parquet, types

    # By default, pyarrow reads all of a shard's chosen columns into memory first.
    with parquet.ParquetFile(shard, pre_buffer=False, buffer_size=2**20) as table:
        schema = table.schema_arrow
        columns = [name for name in re.findall(r"{(\w+)}", copy.layout) if name != "split"]
        for column in (copy.image_column, *columns):
            if column not in schema.names:
                raise ValueError(f"it has no column '{column}'")
        numbered = [column for column in columns if types.is_integer(schema.field(column).type)]
        names = {column: _names_of(column, schema.metadata or {}, copy) for column in numbered}

        batches = table.iter_batches(64, columns=[copy.image_column, *columns])
        for index, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            values = {c: names[c][row[c]] if c in names else row[c] for c in columns}
            parts = {column: _folder_name(value) for column, value in values.items()}
            content = row[copy.image_column]["bytes"]
            folder = copy.layout.format(split=split, **parts)
            relative = f"{folder}/{number:03d}-{index:06d}{_suffix(content)}"
            (root / folder).mkdir(parents=True, exist_ok=True)
            (root / relative).write_bytes(content)
            yield split, relative, len(content)


def _names_of(column: str, metadata: Mapping[bytes, bytes], copy: Entry) -> list[str]:
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    names = features.get(column, {}).get("names") or copy.names.get(column)
    return list(names or _names_on_card(column, copy))


def _names_on_card(column: str, copy: Entry) -> list[str]:
    card = _fetch(copy, "README.md")
    info: Any = DatasetCard.load(card).data.get("dataset_info") or {}
    for feature in (info[0] if isinstance(info, list) else info).get("features", []):
        if feature["name"] == column and "class_label" in feature["dtype"]:
            names = feature["dtype"]["class_label"]["names"]
            return names if isinstance(names, list) else [names[n] for n in sorted(names, key=int)]
    raise ValueError(f"it gives no names for the numbers in column '{column}'")


def _folder_name(value: object) -> str:
    """A downloaded name as a single, visible folder name."""
    return re.sub(r"[^\w \-]", "_", str(value)) or "_"


def _suffix(content: bytes) -> str:
    try:
        kind = Image.open(io.BytesIO(content)).format
    except OSError:
        return ".jpg"  # Kept, so that reading the dataset names and counts it.
    return ".jpg" if kind in ("JPEG", "MPO") else f".{kind}".lower()


def _write_split_lists(root: Path, written: list[_Row]) -> None:
    lists: dict[str, list[str]] = {}
    for split, relative, _ in written:
        domain, label, _ = relative.split("/")
        lists.setdefault(f"{domain}_{split}.txt", []).append(f"{relative} {label}\n")
    for name, lines in lists.items():
        (root / name).write_text("".join(lines), encoding="utf-8")
