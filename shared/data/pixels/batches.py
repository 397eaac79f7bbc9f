"""Between stored images, uint8 (N, H, W, 3), and what networks take, float (N, 3, H, W) in [-1, 1]."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from shared.data.pixels.augment import Augmentation, Policy
from shared.flow.couplings import Sampler


def to_tensor(images: np.ndarray) -> Tensor:
    return torch.from_numpy(images.astype(np.float32)).permute(0, 3, 1, 2) / 127.5 - 1


def to_pixels(images: Tensor) -> np.ndarray:
    return ((images + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()


def in_batches(images: np.ndarray, size: int, device: torch.device) -> Iterator[Tensor]:
    for first in range(0, len(images), size):
        yield to_tensor(images[first : first + size]).to(device)


def thumbnails(images: np.ndarray, size: int) -> Tensor:
    """uint8 (N, H, W, 3) to (N, 3, size, size) in [-1, 1]."""
    return torch.cat([F.adaptive_avg_pool2d(b, size) for b in in_batches(images, 64, torch.device("cpu"))])


def spread[Rows: (list[Path], np.ndarray, Tensor)](rows: Rows, most: int) -> Rows:
    """Up to `most` of `rows`, evenly spaced."""
    chosen = np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)
    return [rows[row] for row in chosen] if isinstance(rows, list) else rows[chosen]


def image_sampler(images: np.ndarray, policy: Policy | None) -> Sampler:
    """Draw random views of random rows of `images`, which may be memory-mapped."""
    augment = None if policy is None else Augmentation(policy, images.shape[1])

    def draw(size: int, generator: torch.Generator) -> Tensor:
        chosen = images[torch.randint(len(images), (size,), generator=generator).numpy()]
        seed = int(torch.randint(2**62, (), generator=generator))
        return to_tensor(chosen if augment is None else augment(chosen, seed))

    return draw
