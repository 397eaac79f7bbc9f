"""A run's backbones: their joined features, and the file that keeps one which has no public name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from adapt.own.model import OwnBackbone
from shared.data.domain import Domain
from shared.data.features.extraction import Extractor
from shared.data.features.large_arrays import in_parts, stacked
from shared.errors import UserError
from shared.nets.backbones import Backbone, full_name
from shared.runs.tensors import load_tensors, save_tensors

STAGE = "backbone"


class Encoder:
    """As `Extractor`. The features of several backbones are each scaled to unit length, and joined.

    The user's own model runs in float32, so that it predicts as it does in service.
    """

    def __init__(self, backbones: Sequence[Backbone], device: torch.device) -> None:
        self.extractors = [
            Extractor(backbone, device, "float32" if isinstance(backbone, OwnBackbone) else None)
            for backbone in backbones
        ]
        self.size = max(side for backbone in backbones for side in backbone.framing.resized)

    def __call__(self, domain: Domain, cache: bool = True) -> Domain:
        if domain.files is None or len(self.extractors) == 1:
            return self.extractors[0](domain, cache)
        matrices: list[np.ndarray] = []
        for extractor in self.extractors[::-1]:  # so that the appearance is of the first one's view
            domain = extractor(replace(domain, features=None), cache)
            matrices.insert(0, domain.matrix)
        parts = map(_joined, zip(*map(in_parts, matrices), strict=True))
        shape = (len(domain), sum(matrix.shape[1] for matrix in matrices))
        return replace(domain, features=stacked(parts, shape, np.float16))

    def of_images(self, images: Sequence[Image.Image]) -> np.ndarray:
        return self.describe(images)[0]

    def describe(self, images: Sequence[Image.Image]) -> tuple[np.ndarray, np.ndarray]:
        features, appearances = zip(
            *(extractor.describe(images) for extractor in self.extractors), strict=True
        )
        return _joined(features) if len(features) > 1 else features[0], appearances[0]


def _joined(features: Sequence[np.ndarray]) -> np.ndarray:
    units = [torch.nn.functional.normalize(torch.tensor(part).float()) for part in features]
    return torch.cat(units, dim=1).half().numpy()


def save_backbone(path: Path, backbone: Backbone, **notes: object) -> None:
    tensors, header = backbone.stored() if isinstance(backbone, OwnBackbone) else (backbone.state_dict(), {})
    save_tensors(path, tensors, {"name": backbone.name, "size": backbone.size, **header, **notes})


def load_backbone(path: Path) -> Backbone:
    """It needs no download, no other file and no code of the user's."""
    tensors, header = load_tensors(path)
    if header.get("design"):
        return OwnBackbone.from_stored(tensors, header).requires_grad_(False)
    backbone = Backbone(header["name"], header["size"], pretrained=False, recorded=True)
    backbone.load_state_dict(tensors)
    return backbone.requires_grad_(False)


def require_made_by(backbones: Sequence[str], domains: Iterable[Domain]) -> None:
    """Refuse feature files that name other models than ``backbones``, or than each other."""
    expected, holder = " ".join(backbones), "the run's backbone is"
    for domain in domains:
        if domain.backbone and expected and _tagged(domain.backbone) != _tagged(expected):
            raise UserError(
                f"The features in {domain.name} come from {domain.backbone}, but {holder} {expected}."
            )
        if domain.backbone and not expected:
            expected, holder = domain.backbone, f"those in {domain.name} from"


def _tagged(names: str) -> list[str]:
    try:
        return [full_name(name) for name in names.split()]
    except UserError:  # The user's own name for a model.
        return names.split()
