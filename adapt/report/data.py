"""What a run keeps in order to show its work: a map of the features, and some source features."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.manifold import TSNE

from shared.data.domain import Domain
from shared.data.images import UnreadableImage, read_image
from shared.neighbours import nearest
from shared.runs.tensors import load_tensors, save_tensors

TIMES = np.linspace(0, 1, 5)
THUMBNAIL = 96
_KEPT_SOURCES = 1000
_MAPPED_SOURCES = 500
_MAPPED_TARGETS = 250


@dataclass(frozen=True)
class Neighbour:
    label: str
    image: Image.Image


@dataclass(frozen=True)
class ReportData:
    """Samples of both domains.

    ``source_points`` (S, 2) are source features on the map and ``target_paths`` (len(TIMES), T, 2) are
    target features on their way. ``references`` (R, width) are the source features among which
    neighbours are shown. Only a run of format 1 holds their thumbnails.
    """

    source_points: np.ndarray
    source_labels: list[str]
    target_paths: np.ndarray
    target_predictions: list[str]
    target_labels: list[str]
    references: np.ndarray
    reference_labels: list[str]
    jpeg_bytes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    jpeg_ends: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    @classmethod
    def of(cls, source: Domain, target: Domain, adapter: Any) -> ReportData:
        """Both domains must be in a random order, since their first rows serve as samples."""
        mapped = source.take(_evenly_by_class(source, _MAPPED_SOURCES))
        moving = target.take(range(min(len(target), _MAPPED_TARGETS)))
        paths = np.stack([adapter.transform(moving.matrix, t=float(t)) for t in TIMES])
        source_points, target_paths = _flatten(mapped.matrix.astype(np.float32), paths)
        kept = source.take(reference_rows(source))
        return cls(
            source_points=source_points,
            source_labels=mapped.labels,
            target_paths=target_paths,
            target_predictions=[str(label) for label in adapter.predict(moving.matrix)],
            target_labels=moving.labels,
            references=kept.matrix,
            reference_labels=kept.labels,
        )

    def save(self, path: Path) -> None:
        arrays = {k: torch.from_numpy(v) for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        save_tensors(path, arrays, {k: v for k, v in vars(self).items() if k not in arrays})

    @classmethod
    def load(cls, path: Path) -> ReportData:
        arrays, names = load_tensors(path)
        return cls(**names, **{k: v.numpy() for k, v in arrays.items()})  # type: ignore[arg-type]

    def neighbours(self, feature: np.ndarray, count: int, files: Sequence[str]) -> list[Neighbour]:
        """The references nearest to one feature vector, by cosine, if their pictures are at hand."""
        if not count or not len(self.references) or not (files or len(self.jpeg_bytes)):
            return []
        _, rows = nearest(self.references, feature[None], count, metric="cosine")
        return [Neighbour(self.reference_labels[row], self._thumbnail(row, files)) for row in rows[0]]

    def _thumbnail(self, row: int, files: Sequence[str]) -> Image.Image:
        if files:
            return thumbnail(Path(files[row]))
        jpeg = self.jpeg_bytes[self.jpeg_ends[row] : self.jpeg_ends[row + 1]].tobytes()
        return Image.open(io.BytesIO(jpeg), formats=["JPEG"]).convert("RGB")


def thumbnail(path: Path) -> Image.Image:
    """The whole image on a white square; blank if the file went away after its features were taken."""
    try:
        return ImageOps.pad(read_image(path, THUMBNAIL), (THUMBNAIL, THUMBNAIL), color="white")
    except UnreadableImage, ValueError:  # ValueError: too narrow to keep a pixel of width.
        return Image.new("RGB", (THUMBNAIL, THUMBNAIL), "white")


def reference_rows(source: Domain) -> list[int]:
    return _evenly_by_class(source, _KEPT_SOURCES) if source.files else []


def _evenly_by_class(domain: Domain, count: int) -> list[int]:
    """The first row of every class, then the second, and so on."""
    turns = pd.DataFrame({"label": domain.labels}).groupby("label").cumcount()
    return np.argsort(turns.to_numpy(), kind="stable")[:count].tolist()


def _flatten(source: np.ndarray, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Project onto a plane: the linear map that best matches a t-SNE layout of the source and both ends.

    t-SNE keeps many classes apart, and a linear map keeps straight paths straight.
    """
    anchors = np.concatenate([source, paths[0], paths[-1]])
    centre, scale = anchors.mean(0), anchors.std() or 1.0
    anchors = (anchors - centre) / scale
    layout = np.zeros((len(anchors), 2))
    if anchors.shape[1] <= 2 or not anchors.any():
        layout[:, : anchors.shape[1]] = anchors[:, :2]
    else:
        reduced = PCA(min(50, *anchors.shape), random_state=0).fit_transform(anchors)
        tsne = TSNE(perplexity=min(30, len(anchors) / 4), max_iter=300, angle=0.8, random_state=0)
        layout = tsne.fit_transform(reduced)
    plane = Ridge().fit(anchors.astype(np.float64), layout)

    def project(features: np.ndarray) -> np.ndarray:
        return plane.predict((features - centre) / scale).astype(np.float32)

    points = project(np.concatenate([source, *paths]))
    return points[: len(source)], points[len(source) :].reshape(len(paths), -1, 2)
