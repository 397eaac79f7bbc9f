"""Time and memory of a run on synthetic features of DomainNet's shape, and on a tenth of them."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from adapt.runs.pipeline import run_adaptation
from adapt.settings import Settings
from evals.speed.options import Options
from evals.speed.timing import in_new_process, timed
from shared import seeds
from shared.data.cache import cache_folder
from shared.data.features.large_arrays import stacked
from shared.host import configure_process

DOMAINNET = (586_575, 2_048, 345)
QUICK = (6_000, 128, 10)
SHARES = {"a": 0.082, "b": 0.088, "c": 0.123, "d": 0.294, "e": 0.118, "target": 0.295}
"""Those of DomainNet's domains; the target is its largest."""
LATENT = 128


def measure(options: Options) -> pd.DataFrame:
    """`adapt.run` on float32 files, whole, in a process of its own. Peak memory is resident memory."""
    most, width, classes = QUICK if options.quick else DOMAINNET
    results = []
    for rows in (most // 10, most):
        with tempfile.TemporaryDirectory(dir=cache_folder("scale")) as folder:
            for name, share in SHARES.items():
                write_features(Path(folder, f"{name}.npz"), round(share * rows), width, classes)
            found = in_new_process(_adapt, Path(folder), options.device)
        results.append({"data": "synthetic", "rows": rows, "width": width, "classes": classes, **found})
    table = pd.DataFrame(results)
    return table.assign(times_as_long=table.seconds / table.seconds.iloc[0])


def write_features(path: Path, rows: int, width: int, classes: int) -> None:
    """Write rectified features with their labels. The file's name seeds the domain's shift."""
    common, own = seeds.generator("classes"), seeds.generator(path.name)
    centres = torch.randn(classes, LATENT, generator=common)
    mixing = torch.randn(LATENT, width, generator=common) / LATENT**0.5
    centres += 0.8 * torch.randn(classes, LATENT, generator=own) + torch.randn(LATENT, generator=own)
    labels = torch.randint(classes, (rows,), generator=own)
    latents = (centres[p] + 1.2 * torch.randn(len(p), LATENT, generator=own) for p in labels.split(8192))
    features = stacked(((latent @ mixing).relu().numpy() for latent in latents), (rows, width), np.float32)
    np.savez(path, features=features, labels=labels.numpy())


def _adapt(folder: Path, device: str) -> dict[str, Any]:
    configure_process()
    seconds, model = timed(
        run_adaptation, Settings(str(folder), target="target", out=folder / ".run", device=device)
    )
    return {"seconds": seconds, "peak_gb": _peak_memory() / 1e9, **model.results["accuracy"]}


def _peak_memory() -> int:
    """In bytes."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    if sys.platform == "linux":  # There, a new process inherits its parent's ru_maxrss.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
