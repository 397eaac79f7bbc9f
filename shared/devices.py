"""The device to compute on, and its precision."""

import os
import shutil
import sysconfig
import warnings
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch

from shared import processes
from shared.choices import Precision
from shared.errors import UserError
from shared.messages import log

Device = str | torch.device

_chosen = torch.device("cpu")


def choose_device(name: Device = "auto") -> torch.device:
    """The named device, or for "auto" the best one that works. Its first use is logged.

    Under a launcher, each process gets its own GPU.
    """
    global _chosen
    _chosen = _best_device() if name == "auto" else _working(name)
    if _chosen.type == "cuda":
        torch.cuda.set_device(_chosen)
    _announce(_chosen)
    return _chosen


def chosen_device() -> torch.device:
    """The device that `choose_device` last gave, for work that takes arrays and no device."""
    return _chosen


def can_compile(device: torch.device) -> bool:
    """Whether `torch.compile` can work: Triton needs a card from Volta on, and builds a C extension."""
    if device.type != "cuda" or not find_spec("triton") or torch.cuda.get_device_capability(device) < (7, 0):
        return False
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return any(map(shutil.which, compilers)) and Path(sysconfig.get_path("include"), "Python.h").is_file()


@cache
def _best_device() -> torch.device:
    with warnings.catch_warnings(action="ignore"):  # `_working` reports the same cause.
        is_seen = torch.cuda.is_available()
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_card = is_seen or (shutil.which("nvidia-smi") and not is_hidden)
    if has_card or torch.mps.is_available():
        try:
            return _working("cuda" if has_card else "mps")
        except UserError as error:
            if is_seen and processes.count() > 1:  # The other processes may have a GPU.
                raise
            log.warning(f"{error} Going on with the CPU.")
    return torch.device("cpu")


def _working(name: Device) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UserError(f"The device '{name}' is not available; use auto, cpu, cuda or mps.") from error
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    try:
        torch.ones(1, device=device).add(1).item()  # Only a kernel shows that the build has none for a card.
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0][:200]
        remedy = _remedy(device, cause)
        raise UserError(f"The device '{name}' is not available here ({cause}). {remedy}.") from error
    return device


def _remedy(device: torch.device, cause: str) -> str:
    if device.type != "cuda":
        return "Use auto or cpu"
    if "ordinal" in cause:
        return f"PyTorch sees {torch.cuda.device_count()} GPUs; start at most one process for each"
    if "memory" in cause or "busy" in cause:
        return "End the jobs that hold the card, or choose another with CUDA_VISIBLE_DEVICES"
    return "To use an NVIDIA card, update its driver or install a matching PyTorch build from pytorch.org"


@cache
def _announce(device: torch.device) -> None:
    if device.type == "cuda":
        detail = torch.cuda.get_device_name(device)
    else:
        detail = f"CPU threads: {torch.get_num_threads()}"
    log.info(f"Device: {device} ({detail})")


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` computes in bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _instructions(device) == "AVX512" and torch.cpu._is_avx512_bf16_supported()


def has_int8(device: torch.device) -> bool:
    """Whether `device` is a CPU on which oneDNN multiplies 8-bit integers faster than floats."""
    return _instructions(device) in ("AVX2", "AVX512") and torch.backends.mkldnn.is_available()


def _instructions(device: torch.device) -> str | None:
    return torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else None


def uses_bfloat16(device: torch.device, precision: Precision) -> bool:
    allowed = precision == "fastest" or (precision == "gpu" and device.type == "cuda")
    return allowed and has_bfloat16(device)


def autocast(device: torch.device, precision: Precision = "gpu") -> torch.autocast:
    """A context that computes in bfloat16 where `precision` allows it and the device has it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16(device, precision))
