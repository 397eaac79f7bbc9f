"""What every comparison needs: a translator, its held-out images, the judge and a sheet."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from evals.scenes.options import Options
from shared.data.pixels.batches import in_batches, spread
from shared.data.pixels.squares import load_pixels
from shared.errors import UserError
from shared.messages import progress
from shared.metrics.distributions import gap_closed, kid
from shared.metrics.judges import BATCH, Clip
from shared.metrics.pixels import pixel_scores
from shared.reports.pictures import image_grid
from translate.domains import domains_of
from translate.model import Translator

SIZE = 256


@dataclass(frozen=True)
class Bench:
    options: Options
    sheet: list[np.ndarray] = field(default_factory=list)
    """The first images of every set of inputs and of results that was scored."""

    @cached_property
    def translator(self) -> Translator:
        translator = Translator.open(self.options.run, device=self.options.device)
        if translator.record.space != "scenes":
            raise UserError(f"{self.options.run} is on {translator.record.space}, and this needs scenes.")
        return translator

    @cached_property
    def files(self) -> list[list[Path]]:
        """The held-out files of the source and of the target."""
        sets = domains_of(self.translator.run, self.options.data_root)
        return [spread(images.held_out, self.options.limit) for images in sets]

    @cached_property
    def held_out(self) -> list[np.ndarray]:
        return [load_pixels(files, SIZE).array for files in self.files]

    @cached_property
    def _judge(self) -> Clip:
        return Clip(self.translator.model.device)

    def score(self, inputs: np.ndarray, outputs: np.ndarray, real: np.ndarray) -> dict[str, float]:
        """The gap closed towards `real`, and how much of `inputs` is kept."""
        for images in (inputs, outputs):
            if not any(np.array_equal(row, images[: self.options.shown]) for row in self.sheet):
                self.sheet.append(images[: self.options.shown])
        before, after, wanted = map(self._judge.features, (inputs, outputs, real))
        batches = (in_batches(images, BATCH, torch.device("cpu")) for images in (inputs, outputs))
        ssim = torch.cat([pixel_scores(*pair)["ssim"] for pair in zip(*batches, strict=True)])
        return {"gap closed": gap_closed(kid(after, wanted), kid(before, wanted)), "SSIM": float(ssim.mean())}

    def write_sheet(self, path: Path) -> None:
        if self.sheet:
            columns = min(map(len, self.sheet))
            image_grid([row[:columns] for row in self.sheet]).save(path, quality=88)


def translated(translator: Translator, images: np.ndarray, reverse: bool = False) -> np.ndarray:
    return np.stack([translator(image, reverse=reverse).image for image in progress(images, "Translating")])
