"""Turn a domain's images into backbone features, extracting only what the cache lacks."""

import io
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image

from shared import processes
from shared.data import decoding
from shared.data.cache import cache_folder, cache_key
from shared.data.domain import Domain
from shared.data.features.appearance import NAMES, appearance_of
from shared.data.features.large_arrays import scratch_array
from shared.data.images import Skipped, content_digests, read_ahead, read_through
from shared.devices import has_bfloat16, has_int8
from shared.errors import UserError
from shared.messages import log, progress
from shared.nets.backbones import Backbone
from shared.nets.framing import Framing
from shared.nets.inference import for_inference
from shared.nets.int8 import quantised
from shared.nets.merging import KEPT, can_merge, with_merging
from shared.runs.atomic import atomic_path

_BATCHES_PER_SHARD = 16

Arithmetic = Literal["float32", "bfloat16", "int8"]


def fastest_arithmetic(device: torch.device) -> Arithmetic:
    """bfloat16 comes first: it is about as fast as int8, and nearer to float32."""
    return "bfloat16" if has_bfloat16(device) else "int8" if has_int8(device) else "float32"


class FeatureStore:
    """The features of one extractor, as small ``.npz`` shards that are written once and whole.

    Processes can therefore share a store without a lock, and a killed one loses one shard at most.
    """

    def __init__(self, key: str) -> None:
        self.folder = cache_folder("features", key)

    def add(self, digests: Sequence[str], features: np.ndarray) -> None:
        with atomic_path(self.folder / f"{cache_key(*digests)}.npz") as partial:
            np.savez(partial, digests=np.array(digests, dtype="S"), features=features)

    def find(self, wanted: Collection[str]) -> Iterator[tuple[list[str], np.ndarray]]:
        """Digests with their features, a shard at a time. A shard that fails its checksum is deleted."""
        for path in sorted(self.folder.glob("[!.]*.npz")):
            try:
                with zipfile.ZipFile(path) as shard:
                    digests = _member(shard, "digests").astype(str).tolist()
                    rows = [row for row, digest in enumerate(digests) if digest in wanted]
                    features = _member(shard, "features")[rows] if rows else None
            except Exception:  # Damage shows as any of a dozen errors of zipfile, numpy and the system.
                path.unlink(missing_ok=True)
                continue
            if features is not None:
                yield [digests[row] for row in rows], features


def _member(shard: zipfile.ZipFile, name: str) -> np.ndarray:
    return np.load(io.BytesIO(shard.read(f"{name}.npy")), allow_pickle=False)


class Extractor:
    """A backbone made fast for inference, with its cache. Features are float16, (N, width).

    Images are resized by the backbone's ``framing``. Every pass has the same shape,
    padded if need be, so an image's features do not depend on the images around it.
    In the cache, each image's features are followed by its ``appearance_of``.
    """

    def __init__(
        self,
        backbone: Backbone,
        device: torch.device,
        arithmetic: Arithmetic | None = None,
        quiet: bool = False,
    ) -> None:
        self.name, self.size, self.width = backbone.name, backbone.size, backbone.width
        self._appearance_width = len(NAMES) + backbone.inner_width
        self._backbone, self._device = backbone, device
        self._arithmetic = arithmetic or fastest_arithmetic(device)
        # On a CPU, a batch is fastest when its activations fit in the processor's cache.
        rows_at_224 = 128 if device.type == "cuda" else 8 if self._arithmetic == "int8" else 4
        self._batch = min(128, max(1, round(rows_at_224 * (224 / self.size) ** 2)))
        self._framing, self._quiet = backbone.framing, quiet

    @cached_property
    def _model(self) -> Backbone:
        model = for_inference(self._backbone, self._device, self._arithmetic == "bfloat16")
        return with_merging(quantised(model)) if self._arithmetic == "int8" else model

    @cached_property
    def _key(self) -> str:
        normalise, weights = self._backbone.normalise, self._backbone.fingerprint()
        pixels = (self._framing, normalise.mean.flatten(), normalise.std.flatten())
        way = ("int8", KEPT) if self._arithmetic == "int8" and can_merge(self._backbone) else self._arithmetic
        return cache_key(
            decoding.VERSION,
            NAMES,
            self._appearance_width,
            self.name,
            pixels,
            weights,
            self._device.type,
            way,
        )

    def __call__(self, domain: Domain, cache: bool = True) -> Domain:
        """``domain`` with its features, and without its unreadable images, which become ``skipped``.

        Under a launcher the processes divide the work.
        """
        if domain.files is None:
            return domain
        files = domain.files
        contents, reasons = content_digests(files)
        rows_of = defaultdict(list)
        for row, digest in contents.items():
            rows_of[digest].append(row)
        features = scratch_array((len(files), self.width), np.float16)
        appearance = scratch_array((len(files), self._appearance_width), np.float16)
        missing = dict.fromkeys(rows_of)

        def place(digests: list[str], found: np.ndarray) -> None:
            for digest, vector in zip(digests, found, strict=True):
                features[rows_of[digest]], appearance[rows_of[digest]] = np.split(vector, [self.width])
                missing.pop(digest, None)

        store = FeatureStore(self._key) if cache else None
        for digests, found in store.find(missing) if store else ():
            place(digests, found)
        todo = list(dict.fromkeys(digest for part in processes.gather(list(missing)) for digest in part))
        if not self._quiet:
            log.info(f"{domain.name}: {len(files):,} images, {len(todo):,} to extract with {self.name}")

        with progress(None, "Extracting", total=len(todo), unit="image") as bar:
            for shard in self._shards([(digest, files[rows_of[digest][0]]) for digest in todo], store):
                for digests, found, failures in processes.gather(shard):
                    place(digests, found)
                    reasons |= {row: why for digest, why in failures.items() for row in rows_of[digest]}
                    bar.update(len(digests) + len(failures))
        return replace(domain, features=features, appearance=appearance).without(reasons)

    def of_images(self, images: Sequence[Image.Image]) -> np.ndarray:
        """The features of RGB images that are already in memory; nothing is cached."""
        return self.describe(images)[0]

    def describe(self, images: Sequence[Image.Image]) -> list[np.ndarray]:
        """As ``of_images``, and their appearance."""
        return np.hsplit(self._forward([self._framing(image) for image in images]), [self.width])

    def _shards(
        self, todo: list[tuple[str, Path]], store: FeatureStore | None
    ) -> Iterator[tuple[list[str], np.ndarray, dict[str, str]]]:
        """This process's digests, features and failures. All processes yield equally often."""
        size = self._batch * _BATCHES_PER_SHARD
        mine = todo[processes.rank() :: processes.count()]
        decoded = read_ahead(lambda job: read_framed(job[1], self._framing), mine, ahead=2 * self._batch)
        pending = zip((digest for digest, _ in mine), decoded, strict=True)
        for _ in range(0, len(todo), size * processes.count()):
            digests: list[str] = []
            failures: dict[str, str] = {}
            parts = []
            for _ in range(_BATCHES_PER_SHARD):
                batch = dict(islice(pending, self._batch))
                failures |= {key: read.reason for key, read in batch.items() if isinstance(read, Skipped)}
                images = {key: read for key, read in batch.items() if not isinstance(read, Skipped)}
                digests += images
                parts.append(self._forward(list(images.values())))
            features = np.concatenate(parts)
            if store is not None and digests:
                store.add(digests, features)
            yield digests, features, failures

    def _forward(self, images: Sequence[np.ndarray]) -> np.ndarray:
        features = np.empty((len(images), self.width + self._appearance_width), np.float16)
        for start in range(0, len(images), self._batch):
            part = images[start : start + self._batch]
            padded = np.zeros((self._batch, *part[0].shape), part[0].dtype)
            padded[: len(part)] = part
            batch = torch.from_numpy(padded).to(self._device).permute(0, 3, 1, 2) / 255
            model, narrow = self._model, self._arithmetic == "bfloat16"
            with torch.inference_mode(), torch.autocast(self._device.type, torch.bfloat16, narrow):
                found, inner = model.with_inner(batch)
            found = torch.cat([found.half(), appearance_of(batch.contiguous(), inner).half()], 1)
            features[start : start + len(part)] = found[: len(part)].cpu().numpy()
        if not np.isfinite(features).all():
            raise UserError(f"{self.name} gives features beyond float16's range; choose another backbone.")
        return features


def read_framed(path: Path, framing: Framing) -> np.ndarray:
    """The image as a backbone sees it.

    It is decoded whole. A JPEG decoder's own reduction is faster, but gives other pixels than a PNG of the
    same picture, an export or the user's own service would.
    """
    return read_through(path, framing)
