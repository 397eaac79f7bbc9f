"""Settings of the whole process. Commands make them; the library leaves its host alone."""

import ctypes
import os
import platform


def configure_process() -> None:
    """Call it before NumPy and torch are imported, which read the environment only then."""
    # By default a thread that finishes its part of an operation spins for milliseconds. On a busy machine
    # it thereby keeps the core from the very thread that it waits for, at every operation.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # 2^16 cycles, where its default is 2^28
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")  # GNU's runtime, on Linux; its default is 300,000
        os.environ.setdefault("KMP_BLOCKTIME", "1")  # LLVM's and Intel's, in ms; their default is 200

    # By default glibc hands each freed activation back to the system, and faults its pages in again.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**29)
        ctypes.CDLL(None).mallopt(mmap_max, 0)  # Its threshold cannot be raised beyond 32 MiB.

    import torch

    torch.backends.cudnn.allow_tf32 = False  # By default, "float32" convolutions keep only 10 bits.
