"""Feature extraction beside a plain timm and ``ImageFolder`` loop: images a second, and accuracy."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import normalize
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import IMG_EXTENSIONS

from adapt.settings import DEFAULT_BACKBONE, FINETUNE_BACKBONE
from evals.speed.options import Options
from evals.speed.timing import in_new_process, timed
from shared.data.datasets.digits import digits_root
from shared.data.domain import Domain
from shared.data.features.extraction import Arithmetic, Extractor
from shared.data.inputs import read_sources
from shared.devices import choose_device, has_bfloat16, has_int8
from shared.host import configure_process
from shared.nets.backbones import Backbone

IMAGES = {"cpu": 320, "gpu": 4096, "quick": 8}
PLAIN_BATCH = 32
COLUMNS = ["backbone", "extraction", "images", "images_per_second", "speed_up", "accuracy", "lowest_cosine"]


def measure(options: Options) -> pd.DataFrame:
    """One row for each backbone and way of extracting, on the same images, none of them cached.

    Each runs in its own process. Our time includes preparing the network and hashing the files.
    Accuracy is that of a linear classifier, cross-validated within the folder, and cosine is to the
    plain loop's features.
    """
    device = choose_device(options.device)
    folder = options.images or digits_root() / "photos"
    count = IMAGES["quick" if options.quick else "cpu" if device.type == "cpu" else "gpu"]
    (images,) = read_sources([folder])
    listed = [row for row, path in enumerate(images.files or ()) if path.suffix.lower() in IMG_EXTENSIONS]
    each = max(4, count // len(images.classes))  # from as many classes as `count` allows
    labels = pd.Series(images.labels)[listed]
    domain = images.take(labels.groupby(labels).head(each).index[:count].tolist())
    classifier = LogisticRegression(alpha=0.01, max_iter=500)
    folds = min(4, max(map(domain.labels.count, domain.classes)))
    rows = []
    usable: dict[Arithmetic, bool] = {
        "float32": True,
        "int8": has_int8(device),
        "bfloat16": has_bfloat16(device),
    }
    for name in (FINETUNE_BACKBONE, DEFAULT_BACKBONE):
        backbone = Backbone(name, 56 if options.quick else None)
        ways = {"timm + ImageFolder": partial(_plain_loop, backbone, device, folder)}
        ways |= {f"ours in {kind}": partial(_ours, backbone, device, kind) for kind in usable if usable[kind]}
        results = []
        for way, extract in ways.items():
            seconds, raw = in_new_process(_warm_time, extract, domain)
            results.append((seconds, features := normalize(raw.astype(np.float32))))
            accuracy = 100 * cross_val_score(classifier, features, domain.labels, cv=folds).mean()
            plain_seconds, plain = results[0]
            speed = len(domain) / seconds, plain_seconds / seconds
            rows.append((name, way, len(domain), *speed, accuracy, (features * plain).sum(1).min()))
    return pd.DataFrame(rows, columns=COLUMNS)


def _warm_time(extract: Callable[[Domain], np.ndarray], domain: Domain) -> tuple[float, np.ndarray]:
    extract(domain.take(range(min(4, len(domain)))))
    return timed(extract, domain)


def _ours(backbone: Backbone, device: torch.device, arithmetic: Arithmetic, domain: Domain) -> np.ndarray:
    configure_process()  # as our commands do
    return Extractor(backbone, choose_device(device), arithmetic)(domain, cache=False).matrix


@torch.no_grad()
def _plain_loop(backbone: Backbone, device: torch.device, folder: Path, domain: Domain) -> np.ndarray:
    """The loop of a tutorial: float32, batches of 32, and loader processes where there is a GPU to feed."""
    backbone.to(device)
    steps = [transforms.Resize((backbone.size, backbone.size)), transforms.ToTensor()]
    dataset = ImageFolder(folder, transforms.Compose(steps))
    position = {Path(path): index for index, (path, _) in enumerate(dataset.samples)}
    chosen = Subset(dataset, [position[path] for path in domain.files or ()])
    loader = DataLoader(chosen, PLAIN_BATCH, num_workers=0 if device.type == "cpu" else 4)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):  # PyTorch's defaults
        return torch.cat([backbone(images.to(device)).cpu() for images, _ in loader]).numpy()
