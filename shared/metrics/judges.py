"""Frozen networks that judge images. No training uses them."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shared.data.cache import cache_folder, cache_key
from shared.data.features.large_arrays import array_digest
from shared.data.pixels.batches import in_batches
from shared.devices import autocast
from shared.errors import UserError
from shared.messages import progress
from shared.nets.backbones import Backbone, Normalise, pretrained_model
from shared.runs.tensors import load_tensors, save_tensors

CLIP = "vit_base_patch32_clip_224.openai"
BATCH = 16


class Judge:
    """A frozen network whose features are cached by the images' content."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self.device = name, device

    def features(self, images: np.ndarray) -> np.ndarray:
        """uint8 (N, H, W, 3) to (N, width)."""
        digest = array_digest(images)
        path = cache_folder("judged") / f"{cache_key(self.name, images.shape[1], digest)}.safetensors"
        with suppress(UserError):  # missing or damaged
            return load_tensors(path)[0]["features"].numpy()
        batches = progress(in_batches(images, BATCH, self.device), "Judging", total=-(-len(images) // BATCH))
        features = torch.cat([self._look(batch).cpu() for batch in batches])
        save_tensors(path, {"features": features}, {})
        return features.numpy()

    @torch.no_grad()
    def _look(self, images: Tensor, size: int = 224) -> Tensor:
        resized = F.interpolate((images + 1) / 2, size, mode="bicubic", antialias=True).clamp(0, 1)
        with autocast(self.device, "fastest"):
            return self.network(resized).float()

    @cached_property
    def network(self) -> Any:
        return Backbone(self.name).to(self.device)


class Clip(Judge):
    """The image embedding of OpenAI's CLIP ViT-B/32, at the length of the root of its width."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(CLIP, device)

    def _look(self, images: Tensor, size: int = 224) -> Tensor:
        embeddings = super()._look(images)
        return F.normalize(embeddings, dim=1) * embeddings.shape[1] ** 0.5

    @cached_property
    def network(self) -> Any:
        model = pretrained_model(self.name)  # with its projection, which a backbone leaves out
        return nn.Sequential(Normalise(model), model).eval().to(self.device)
