"""A training set with the codes of its images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from shared import processes
from shared.data.cache import cache_folder, cache_key
from shared.data.pixels.batches import to_tensor
from shared.data.pixels.squares import Pixels
from shared.devices import autocast
from shared.nets.token_encoder import TokenEncoder
from shared.runs.rows import stored_rows
from shared.runs.tensors import checksum

_BATCH = 8


@dataclass(frozen=True)
class Views:
    """Each image and, with `mirror`, its mirror image, whose tokens are not just the same ones reversed."""

    pixels: Pixels
    mirror: bool
    encoder: TokenEncoder

    def __len__(self) -> int:
        return len(self.pixels.files) * (1 + self.mirror)

    def images(self, views: Tensor) -> Tensor:
        return to_tensor(np.stack([self.array(view) for view in views.tolist()]))

    def array(self, view: int) -> np.ndarray:
        """uint8 (size, size, 3), and not yet read from disk."""
        mirrored, row = divmod(view, len(self.pixels.array))
        return self.pixels.array[row, :, :: -1 if mirrored else 1]

    @cached_property
    def codes(self) -> Tensor:
        """float16, a row for each view. They are kept in the user's cache, where later pairs find them."""
        device = self.encoder.mean.device
        key = cache_key(
            self.pixels.key, self.mirror, self.encoder.config, checksum(self.encoder.state_dict())
        )
        path = cache_folder("codes") / f"{key}.npy"

        def encode(views: Tensor) -> Tensor:
            with autocast(device, "fastest"):
                return self.encoder(self.images(views).to(device))

        with FileLock(path.with_suffix(f".{processes.rank()}.lock")):
            return torch.tensor(stored_rows(path, key, len(self), encode, _BATCH, "Encoding"))
