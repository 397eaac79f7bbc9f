"""The judges that only the benchmarks use."""

import io
import pickle
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from shared.devices import uses_bfloat16
from shared.errors import UserError
from shared.messages import progress
from shared.metrics.judges import BATCH, Judge
from shared.nets.feature_maps import FeatureMaps
from shared.nets.inference import for_inference
from shared.nets.torch_files import load_torch_file

DINO = "vit_small_patch14_dinov2.lvd142m"
PARTS = "resnet50.tv_in1k"


class Parts(Judge):
    """ResNet-50's third stage, on grey images at 192 px."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(PARTS, device)

    def maps(self, images: np.ndarray) -> Tensor:
        """(N, 12, 12, 1024), each place of unit length."""
        return F.normalize(torch.from_numpy(self.features(images)).float().unflatten(1, (12, 12, -1)), dim=-1)

    def _look(self, images: Tensor, size: int = 192) -> Tensor:
        return super()._look(images.mean(1, keepdim=True).expand_as(images), size).half()

    @cached_property
    def network(self) -> Any:
        maps = for_inference(
            FeatureMaps(self.name, 192, [3]), self.device, uses_bfloat16(self.device, "fastest")
        )
        return lambda images: maps(2 * images - 1)


class Dino(Judge):
    """DINOv2-S's class token."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(DINO, device)

    def structure(self, images: Tensor) -> Tensor:
        """Images in [-1, 1] to the cosines between the last layer's keys, (B, 257, 257).

        They describe layout and not appearance (Tumanyan et al. 2022).
        """
        seen: list[Tensor] = []
        with self.network.model.blocks[-1].attn.qkv.register_forward_hook(
            lambda *call: seen.append(call[-1])
        ):
            self._look(images)
        keys = F.normalize(seen[0].float().chunk(3, dim=-1)[1], dim=-1)
        return keys @ keys.mT


class Inception:
    """The 2015 Inception network that defines FID, with the reference resize.

    `weights` is torch-fidelity's `weights-inception-2015-12-05-6726825d.pth`, or "download".
    """

    def __init__(self, weights: str | Path, device: torch.device) -> None:
        from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3, FeatureExtractorInceptionV3

        try:
            checked = None
            if str(weights) != "download":  # torch-fidelity would run any code in the file
                torch.save(load_torch_file(Path(weights)), checked := io.BytesIO())
                checked.seek(0)
            network = FeatureExtractorInceptionV3("inception", ["2048", "logits_unbiased"], checked)
        except (
            OSError,
            RuntimeError,
            pickle.UnpicklingError,
            EOFError,
            TypeError,
            KeyError,
            ValueError,
        ) as error:
            raise UserError(
                f"Could not load the 2015 Inception weights ({weights}); fetch {URL_INCEPTION_V3} "
                "and give its path as `inception`."
            ) from error
        self.network, self.device = network.to(device), device

    @torch.no_grad()
    def features_and_logits(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """uint8 (N, H, W, 3) to (N, 2048) and (N, 1008)."""
        parts = [
            self.network(torch.tensor(images[first : first + BATCH]).permute(0, 3, 1, 2).to(self.device))
            for first in progress(range(0, len(images), BATCH), "Inception")
        ]
        features, logits = (torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True))
        return features, logits
