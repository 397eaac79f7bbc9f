"""The two image sets of a run: where they are, and which of their images it has seen."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch

from shared import seeds
from shared.data.datasets.image_sets import ImageSet
from shared.data.pixels.batches import thumbnails, to_pixels
from shared.neighbours import nearest
from shared.runs.folder import Run
from shared.runs.tensors import load_tensors, save_tensors
from shared.stages.origin import Origin
from translate.core.record import Record

SEEN = "seen.safetensors"
_BITS = 256
_SAME_COLOURS, _SAME_BITS = 3, 10
"""Two images are one picture if their colours, of 255, and their hashes differ by at most this."""


def domains_of(
    run: Run, data_root: str | None = None, moved: Origin | None = None
) -> tuple[ImageSet, ImageSet]:
    """The source and the target. `data_root` or `moved` say where they are if they have moved."""
    origin = moved or Origin.of(run)
    source, target = replace(origin, data_root=data_root or origin.data_root).open()
    return (target, source) if Record.of(run).turned and moved is None else (source, target)


def knows_its_images(run: Run) -> bool:
    """A packed run does not."""
    return (run.folder / SEEN).is_file()


def record_seen(run: Run, *sets: np.ndarray, inherited: Iterable[Run] = ()) -> None:
    """Note the images of `sets`, and those of the runs whose weights this one takes over."""
    colours, bits = (np.concatenate(parts) for parts in zip(*map(_fingerprints, sets), strict=True))
    rows = [np.hstack([colours, np.packbits(bits, axis=1)])]
    for stored in (load_tensors(other.folder / SEEN)[0] for other in inherited if knows_its_images(other)):
        if "hashes" in stored:
            rows.append(np.hstack([stored["fingerprints"], stored["hashes"]]))
    parts = torch.from_numpy(np.unique(np.concatenate(rows), axis=0)).split(colours.shape[1], dim=1)
    save_tensors(run.folder / SEEN, dict(zip(("fingerprints", "hashes"), parts, strict=True)), {})


def is_seen(images: np.ndarray, run: Run, training: np.ndarray) -> np.ndarray:
    """For each of `images`, whether `run` was trained on it, perhaps resized or compressed again.

    A run of format 1 kept colours alone. Its hashes come from those of `training` that have these colours.
    """
    stored = {name: tensor.numpy() for name, tensor in load_tensors(run.folder / SEEN)[0].items()}
    colours, bits = _fingerprints(images)
    if "hashes" in stored:
        return _matches(colours, bits, stored["fingerprints"], np.unpackbits(stored["hashes"], axis=1))
    distances = nearest(stored["fingerprints"], colours, 1)[0][:, 0]
    return (distances < 0.5) | (
        (distances < 7 * _SAME_COLOURS) & _matches(colours, bits, *_fingerprints(training))
    )


def _fingerprints(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """4 × 4 colours, (N, 48), and the SimHash (Charikar 2002) of the picture at 32 px."""
    grey = thumbnails(images, 32).mean(1).flatten(1)
    planes = torch.randn(grey.shape[1], _BITS, generator=seeds.generator("hash"))
    bits = (grey - grey.mean(1, keepdim=True)) @ planes > 1e-3
    return to_pixels(thumbnails(images, 4)).reshape(len(images), -1), bits.byte().numpy()


def _matches(
    colours: np.ndarray, bits: np.ndarray, seen_colours: np.ndarray, seen_bits: np.ndarray
) -> np.ndarray:
    rows = nearest(np.hstack([seen_colours, 4 * seen_bits]), np.hstack([colours, 4 * bits]), 1)[1][:, 0]
    alike = np.abs(colours.astype(int) - seen_colours[rows]).max(axis=1) <= _SAME_COLOURS
    return alike & ((bits != seen_bits[rows]).sum(axis=1) <= _SAME_BITS)
