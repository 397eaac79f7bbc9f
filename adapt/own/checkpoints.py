"""Read a checkpoint as training scripts save it, without running any code from the file."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from shared.errors import UserError
from shared.messages import log
from shared.nets.torch_files import load_torch_file

_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?)(?![a-z])", re.IGNORECASE)
_SETTINGS = ("args", "hyper_parameters", "hparams", "config", "cfg", "meta")
_OTHERWISE = "give the function that builds the model as `model`"


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    """Those in nested dictionaries have dotted names."""
    notes: dict[str, Any]
    """What else it records: its top level, with the training script's arguments."""


class _Record:
    """Stands for any class or function that a pickle names. It gives a dictionary of the object's state."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _Pickled:
    """Keeps the arguments and state of a NumPy array or type, which NumPy itself never gets to see."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = ()

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _array(dtype: _Pickled, data: Any) -> np.ndarray:
    if isinstance(data, list):
        return np.array([str(value) for value in data])
    return np.frombuffer(data, np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1]))


_STAND_INS: dict[str, Any] = {
    "numpy.dtype": _Pickled,
    **{f"numpy.{core}.multiarray._reconstruct": _Pickled for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": lambda *saved: _array(*saved).item() for core in ("core", "_core")},
}
_USUAL = ["argparse.Namespace", "pathlib.PosixPath", "pathlib.WindowsPath", "numpy.ndarray", *_STAND_INS]


def read_checkpoint(path: Path) -> Checkpoint:
    """A safetensors or torch file. Every class that it names is replaced by an inert stand-in."""
    if not path.is_file():
        raise UserError(f"The weights {path} do not exist, or are not a file.")
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        names = _USUAL if is_safetensors else _named_in(path)
        stand_ins = {name: _STAND_INS.get(name, _Record) for name in names}
        saved = load(path.read_bytes()) if is_safetensors else load_torch_file(path, stand_ins)
        inner = saved.get("model") if isinstance(saved, dict) else None
        if hasattr(saved, "_modules") or hasattr(inner, "_modules"):
            whole = [name for name in names if not name.startswith("torch.")] or names
            raise UserError(
                f"{path} is a whole pickled model ({min(whole)}), which could run code; save "
                f"model.state_dict(), or {_OTHERWISE}."
            )
        saved = _plain(saved)
    except UserError:
        raise
    except (
        pickle.UnpicklingError,
        SafetensorError,
        RuntimeError,
        EOFError,
        LookupError,
        TypeError,
        AttributeError,
        ValueError,
    ) as error:
        if named := re.search(r"GLOBAL (\S+)|TorchScript", str(error)):
            raise UserError(
                f"{path} holds {named[1] or named[0]}, which could run code; save model.state_dict() "
                f"alone, or {_OTHERWISE}."
            ) from error
        raise UserError(
            f"{path} is damaged, or holds no weights; save them with torch.save(model.state_dict(), path)."
        ) from error
    notes = dict(saved) if isinstance(saved, dict) else {}
    for part in (notes.get(key) for key in _SETTINGS):
        notes = (part if isinstance(part, dict) else {}) | notes
    return Checkpoint(dict(_flattened(saved, "")), notes)


def select_model(tensors: Mapping[str, Tensor], wanted: Collection[str], path: Path) -> str:
    """The prefix, such as `state_dict.module.`, that has the most `wanted` names.

    Of equally whole models the averaged one is taken, as timm takes it.
    """
    first = next(iter(wanted))
    prefixes = [name.removesuffix(first) for name in tensors if f".{name}".endswith(f".{first}")] or [""]
    found = {prefix: sum(prefix + name in tensors for name in wanted) for prefix in prefixes}
    whole = [prefix for prefix, count in found.items() if count == max(found.values())]
    best, *others = sorted(whole, key=lambda prefix: not _AVERAGED.search(prefix))
    if others and found[best] == len(wanted):
        log.warning(f"{path.name} holds several models; '{best}' is used, and not '{others[0]}'.")
    return best


def _named_in(path: Path) -> list[str]:
    """Only torch's zip format can be searched without loading it."""
    if not zipfile.is_zipfile(path):
        return _USUAL
    return torch.serialization.get_unsafe_globals_in_checkpoint(path)


def _plain(value: Any, depth: int = 8) -> Any:
    """Stand-ins as dictionaries and arrays. Objects may refer to each other, so the depth is limited."""
    if isinstance(value, _Pickled) and len(value.state) == 5:
        _, shape, dtype, is_fortran, data = value.state
        return _array(dtype, data).reshape(shape, order="F" if is_fortran else "C")
    if isinstance(value, Mapping):
        members = {k: v for k, v in getattr(value, "__dict__", {}).items() if k[0] != "_"} | dict(value)
        return {key: _plain(member, depth - 1) for key, member in members.items()} if depth else {}
    return value


def _flattened(value: object, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, np.ndarray) and value.dtype in (np.float16, np.float32, np.float64, np.int64):
        value = torch.tensor(value)
    if isinstance(value, Tensor):
        yield name.removesuffix("."), value
    elif isinstance(value, Mapping):
        for key, member in value.items():
            yield from _flattened(member, f"{name}{key}.")
