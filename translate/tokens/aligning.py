"""Aligning everyday photos for training: each one's face is found, turned upright and cropped.

A set's template is learnt by congealing (Learned-Miller 2006): the crops that fit it best become the next
template. Both sets start from one template, so they end up framed alike.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from shared import processes
from shared.data.cache import cache_folder, cache_key
from shared.data.images import Skipped, printable, read_ahead, read_image
from shared.data.pixels.batches import spread, thumbnails, to_pixels
from shared.data.pixels.squares import Pixels
from shared.errors import UserError
from shared.messages import log, progress
from shared.nets.subject import Subject
from shared.nets.token_encoder import EncoderConfig, TokenEncoder
from shared.reports.pictures import image_grid, save_png
from shared.runs.folder import Run
from shared.runs.networks import load_network
from shared.runs.rows import stored_rows
from shared.runs.tensors import checksum, load_tensors, save_tensors
from translate.core.probe import FEWEST, LOOKED_AT, backbone_tokens, needs_cropping
from translate.core.runs import BUNDLED
from translate.core.training import CPU, Job
from translate.tokens.finding import Finder
from translate.tokens.poses import Pose

POSES, SHEET = "poses.safetensors", "crops.png"
_ROUNDS, _SAMPLE = 2, 48
_LEAST_SIDE = 0.25
"""That of a face, as a share of the model's size."""
_MOST_OVERHANG = 0.2
"""The share of a crop that may lie beyond its photo."""
_VIEW, _READ = 256, 1024
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_SIDE = 4, 12, 128


@dataclass(frozen=True)
class Alignment:
    originals: Sequence[Pixels]
    poses: dict[str, Tensor]
    """By the key of each set that was not aligned, (n, 4): x, y and side over the width, and the angle."""

    @classmethod
    def find(cls, originals: Sequence[Pixels], job: Job) -> Alignment:
        """A resumed run keeps its poses, which another device might find a little elsewhere."""
        if job.earlier and (job.earlier.folder / POSES).is_file():
            return cls(originals, load_tensors(job.earlier.folder / POSES)[0])
        loose = processes.on_main(lambda: needs_cropping([pixels.array for pixels in originals], job.device))
        if not any(loose):
            return cls(originals, {})
        encoder = TokenEncoder(EncoderConfig()).to(job.device)
        subject = processes.on_main(lambda: _congealed(originals, loose, encoder))
        poses = {
            pixels.key: _poses(pixels, Finder(encoder, subject, _VIEW, side, takes_whole=False))
            for side, pixels in enumerate(originals)
            if loose[side]
        }
        return cls(originals, poses)

    def cropped(self, names: Sequence[str]) -> list[Pixels]:
        """Both sets, less the photos that give no good crop. An aligned set is returned as it is."""
        return [
            _cropped(pixels, self.poses[pixels.key], name) if pixels.key in self.poses else pixels
            for pixels, name in zip(self.originals, names, strict=True)
        ]

    def keep_in(self, run: Run, cropped: Sequence[Pixels]) -> None:
        save_tensors(run.folder / POSES, self.poses, {})
        count = min(_SHEET_ROWS * _SHEET_COLUMNS, *(len(pixels.array) for pixels in cropped))
        columns = min(count, _SHEET_COLUMNS)
        shown = np.concatenate([spread(pixels.array, count // columns * columns) for pixels in cropped])
        small = to_pixels(thumbnails(shown, _SHEET_SIDE))
        save_png(run.folder / SHEET, image_grid(np.split(small, len(small) // columns)))
        log.info(f"A sheet of the crops is {run.folder / SHEET}.")


def _congealed(sets: Sequence[Pixels], loose: Sequence[bool], encoder: TokenEncoder) -> Subject:
    """The first template is that of a set that is aligned, or else the mean of the bundled animal faces."""
    device = encoder.mean.device
    bundled = [load_network(path, CPU) for path in sorted(BUNDLED.glob("*/subject.safetensors"))]
    subject = Subject(bundled[0].config)
    subject.templates[:] = torch.cat([each.templates for each in bundled]).mean(0)
    if not all(loose):
        tokens = backbone_tokens(spread(sets[loose.index(False)].array, LOOKED_AT), encoder.config, device)
        for side in (0, 1):
            subject.fit_template(tokens, side)
    samples = {side: spread(pixels.files, _SAMPLE) for side, pixels in enumerate(sets) if loose[side]}
    for side in progress([*samples] * _ROUNDS, "Learning the faces"):
        finder = Finder(encoder, subject, _VIEW, side)
        crops = np.stack([finder.guess(photo).cut(photo, _VIEW) for photo in map(_read, samples[side])])
        tokens = backbone_tokens(crops, encoder.config, device)
        layouts = torch.tensor([subject.layout(each, side) for each in tokens])
        subject.fit_template(tokens[layouts >= layouts.quantile(1 / 3)], side)
    return subject


def _poses(pixels: Pixels, finder: Finder) -> Tensor:
    """They are kept in the user's cache as they are found. A photo with no subject has NaN."""

    def pose_of(photo: Image.Image) -> Tensor:
        return torch.tensor(finder.first(photo) or [math.nan] * 4) / _units(photo)

    def search(rows: Tensor) -> Tensor:
        return torch.stack([pose_of(_read(pixels.files[row])) for row in rows.tolist()])

    key = cache_key(pixels.key, checksum(finder.subject.state_dict()), finder.side)
    path = cache_folder("poses") / f"{key}.npy"
    return torch.tensor(stored_rows(path, key, len(pixels.files), search, 8, "Finding faces"))


def _cropped(pixels: Pixels, poses: Tensor, name: str) -> Pixels:
    crops, kept, skipped = [], [], []
    results = read_ahead(partial(_crop, pixels.array.shape[1]), zip(pixels.files, poses, strict=True))
    for path, crop in zip(pixels.files, results, strict=True):
        if isinstance(crop, Skipped):
            skipped.append(crop)
        else:
            crops.append(crop)
            kept.append(path)
    reasons = "".join(
        f" {count:,} left out: {why}." for why, count in Counter(s.reason for s in skipped).most_common()
    )
    counts = f"Cropped {len(kept):,} of the {len(pixels.files):,} photos of '{printable(name)}'.{reasons}"
    if len(kept) < min(FEWEST, len(pixels.files) / 2):
        raise UserError(f"{counts} That is too few; `align` needs photos of faces.")
    log.info(counts)
    key = cache_key(pixels.key, checksum({"poses": poses}))
    return replace(pixels, array=np.stack(crops), files=kept, skipped=pixels.skipped + skipped, key=key)


def _crop(size: int, job: tuple[Path, Tensor]) -> np.ndarray | Skipped:
    path, shares = job
    if shares.isnan().any():
        return Skipped(printable(path), "no face was found")
    photo = _read(path)
    pose = Pose(*(shares.float() * _units(photo)).tolist())
    if pose.side < _LEAST_SIDE * size:
        return Skipped(printable(path), "the face is too small")
    if pose.overhang(photo) > _MOST_OVERHANG:
        return Skipped(printable(path), "the photo cuts the face off")
    return pose.cut(photo, size)


def _read(path: Path) -> Image.Image:
    return read_image(path, at_least=_READ)


def _units(photo: Image.Image) -> Tensor:
    return torch.tensor([photo.width, photo.width, photo.width, 1.0])
