"""How much of its input an output keeps. Images are uint8 (N, H, W, 3); row i goes with row i."""

from collections import defaultdict

import numpy as np
import torch
import torch.nn.functional as F

from evals.metrics.networks import Dino
from shared.data.pixels.batches import in_batches
from shared.metrics.judges import BATCH
from shared.metrics.pixels import pixel_scores
from shared.neighbours import nearest
from shared.nets.lpips import LPIPS

SEARCH_SIZE = 64


@torch.no_grad()
def identity_scores(
    inputs: np.ndarray, outputs: np.ndarray, dino: Dino | None = None, lpips: LPIPS | None = None
) -> dict[str, float]:
    """The means of `pixel_scores`, and of LPIPS and the structure distance where their network is given."""
    device = torch.device("cpu") if dino is None else dino.device
    scores = defaultdict(list)
    for a, b in zip(in_batches(inputs, BATCH, device), in_batches(outputs, BATCH, device), strict=True):
        found, same = pixel_scores(a, b), torch.equal(a, b)
        zero = a.new_zeros(len(a))
        if lpips is not None:
            found["lpips"] = zero if same else lpips.to(device)(a, b)
        if dino is not None:
            found["structure"] = (
                zero if same else (dino.structure(a) - dino.structure(b)).square().mean((1, 2))
            )
        for name, values in found.items():
            scores[name].append(values)
    return {name: torch.cat(values).mean().item() for name, values in scores.items()}


def reidentification(inputs: np.ndarray, outputs: np.ndarray) -> float:
    """The percentage of outputs whose nearest input, by pixels at up to 64 px, is (a copy of) their own."""
    points, queries = (_thumbnails(images) for images in (inputs, outputs))
    found = nearest(points, queries, 1)[1][:, 0]
    return 100 * float((points[found] == points).all(axis=1).mean())


def _thumbnails(images: np.ndarray) -> np.ndarray:
    size = min(SEARCH_SIZE, images.shape[1])
    batches = in_batches(images, BATCH, torch.device("cpu"))
    return torch.cat([F.adaptive_avg_pool2d(batch, size).flatten(1) for batch in batches]).numpy()
