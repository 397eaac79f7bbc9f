"""Weights that `torch.save` wrote, read without running any code from the file.

torch does that only for its zip format. Many published weights are from before PyTorch 1.6, whose format is
five pickles and then the bytes of each storage.
"""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "Double": torch.float64,
    "Float": torch.float32,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Long": torch.int64,
    "Int": torch.int32,
    "Short": torch.int16,
    "Char": torch.int8,
    "Byte": torch.uint8,
    "Bool": torch.bool,
}


class _View(NamedTuple):
    """A tensor as the pickle describes it. No real one exists while the pickle could still change it."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_KNOWN: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "__builtin__.set": set,
    "_codecs.encode": lambda text, _: text.encode("latin1"),
    "torch.Size": tuple,
    "torch.device": lambda kind, *_: str(kind),
    "torch._utils._rebuild_tensor": _View,
    "torch._utils._rebuild_tensor_v2": lambda *saved: _View(*saved[:4]),
    "torch._utils._rebuild_parameter": lambda view, *_: view,
    **{f"{module}.{kind}Storage": kind for kind in _DTYPES for module in ("torch", "torch.cuda")},
}


def load_torch_file(path: Path, stand_ins: Mapping[str, Any] | None = None) -> Any:
    """The saved object, on the CPU. `stand_ins` take the place of other classes and functions, by name.

    Any further name raises an `UnpicklingError` that says "GLOBAL <name>", as torch's own does.
    """
    stand_ins = stand_ins or {}
    if zipfile.is_zipfile(path):
        with torch.serialization.safe_globals([(stand_in, name) for name, stand_in in stand_ins.items()]):
            return torch.load(path, "cpu", weights_only=True)
    with path.open("rb") as file:
        dtypes: dict[str, torch.dtype] = {}
        pickles = (_Unpickler(file, {**stand_ins, **_KNOWN}, dtypes).load() for _ in range(5))
        if next(pickles) != _MAGIC:
            raise pickle.UnpicklingError("torch.save did not write this file")
        _version, _system, saved, keys = pickles
        size = path.stat().st_size
        return _with_tensors(saved, {key: _read_storage(file, dtypes[key], size) for key in keys})


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, known: Mapping[str, Any], dtypes: dict[str, torch.dtype]) -> None:
        super().__init__(file, encoding="utf-8")
        self.known, self.dtypes = known, dtypes

    def find_class(self, module: str, name: str) -> Any:
        if (full := f"{module}.{name}") not in self.known:
            raise pickle.UnpicklingError(f"GLOBAL {full} is not allowed")
        return self.known[full]

    def persistent_load(self, reference: Any) -> str:
        """A storage's key. A whole model's classes come this way too, after `find_class` has refused them."""
        _, kind, key, _device, _count, view = reference
        if view is not None:
            raise pickle.UnpicklingError("storages that are views of others are not read")
        self.dtypes[key] = _DTYPES[kind]
        return key


def _read_storage(file: BinaryIO, dtype: torch.dtype, file_size: int) -> Tensor:
    count = int.from_bytes(header := file.read(8), "little")
    if len(header) < 8 or count * dtype.itemsize > file_size - file.tell():
        raise EOFError("the file is cut short")
    storage = torch.empty(count, dtype=dtype)
    file.readinto(storage.view(torch.uint8).numpy())  # type: ignore[attr-defined]
    return storage


def _with_tensors(value: Any, storages: Mapping[str, Tensor]) -> Any:
    if isinstance(value, _View):
        return storages[value.storage].as_strided(value.shape, value.strides, value.offset)
    if isinstance(value, dict):
        value.update({key: _with_tensors(member, storages) for key, member in value.items()})
    elif isinstance(value, list):
        value[:] = [_with_tensors(member, storages) for member in value]
    return value
