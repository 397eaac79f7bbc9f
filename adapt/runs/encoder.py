"""A run's backbones: their joined features, and the file that keeps one which has no public name."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from adapt.runs.own_model import OwnBackbone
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
        self.size = max(backbone.framing.side for backbone in backbones)

    def __call__(self, domain: Domain, cache: bool = True) -> Domain:
        if domain.files is None or len(self.extractors) == 1:
            return self.extractors[0](domain, cache)
        matrices = []
        for extractor in self.extractors:  # the first leaves out the unreadable images
            domain = extractor(replace(domain, features=None), cache)
            matrices.append(domain.matrix)
        parts = map(_joined, zip(*map(in_parts, matrices), strict=True))
        shape = (len(domain), sum(matrix.shape[1] for matrix in matrices))
        return replace(domain, features=stacked(parts, shape, np.float16))

    def of_images(self, images: Sequence[Image.Image]) -> np.ndarray:
        features = [extractor.of_images(images) for extractor in self.extractors]
        return _joined(features) if len(features) > 1 else features[0]


def _joined(features: Sequence[np.ndarray]) -> np.ndarray:
    units = [torch.nn.functional.normalize(torch.tensor(part).float()) for part in features]
    return torch.cat(units, dim=1).half().numpy()


def save_backbone(path: Path, backbone: Backbone, **notes: object) -> None:
    design = backbone.design if isinstance(backbone, OwnBackbone) else None
    header = {"name": backbone.name, "size": backbone.size, "design": design, **notes}
    save_tensors(path, backbone.state_dict(), header)


def load_backbone(path: Path) -> Backbone:
    """It needs no download and no other file."""
    weights, header = load_tensors(path)
    if header.get("design"):
        backbone: Backbone = OwnBackbone(header["design"])
    else:
        backbone = Backbone(header["name"], header["size"], pretrained=False, recorded=True)
    backbone.load_state_dict(weights)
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
