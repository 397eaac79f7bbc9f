"""Whether a training worked: the gap closed and the SSIM on held-out images. They steer nothing."""

from pathlib import Path

import numpy as np

from shared.data.pixels.batches import in_batches, spread
from shared.data.pixels.squares import load_pixels
from shared.devices import Device
from shared.errors import UserError
from shared.messages import progress
from shared.metrics.distributions import gap_closed, kid
from shared.metrics.judges import BATCH, Clip
from shared.metrics.pixels import pixel_scores
from shared.runs.folder import Run
from translate.domains import domains_of, is_seen
from translate.model import Translator

IMAGES, SIZE = 120, 256
WEAK = 0.3
"""Under this share of the gap, results still look like their inputs at first sight."""


def verdict(run: Run, device: Device = "auto") -> str:
    """A few lines on the last stage of `run`."""
    translator = Translator.open(run, device=device)
    try:
        inputs, real = (_unseen(spread(images.held_out, IMAGES), translator) for images in domains_of(run))
        if min(len(inputs), len(real)) < 2:
            raise UserError("A set has under two held-out images.")
        outputs = np.stack([translator.regardless(image).image for image in progress(inputs, "Checking")])
        before, after, wanted = map(Clip(translator.model.device).features, (inputs, outputs, real))
    except UserError as error:  # The model is saved, and the judge may be out of reach.
        return f"The result was not measured. {error}"
    pairs = zip(
        *(in_batches(images, BATCH, translator.model.device) for images in (inputs, outputs)), strict=True
    )
    ssim = np.concatenate([pixel_scores(*pair)["ssim"].cpu() for pair in pairs]).mean()
    gap = gap_closed(kid(after, wanted), kid(before, wanted))
    return "\n".join(
        [
            f"On {len(inputs)} held-out images:".ljust(26) + "gap closed   SSIM",
            f"  input unchanged {0:18.2f} {1:6.2f}",
            f"  translated      {gap:18.2f} {ssim:6.2f}",
            _in_words(gap, len(inputs)),
        ]
    )


def _unseen(files: list[Path], translator: Translator) -> np.ndarray:
    pixels = load_pixels(files, translator.record.size)
    return load_pixels(pixels.files, SIZE).array[~is_seen(pixels.array, translator.run, pixels.array)]


def _in_words(gap: float, count: int) -> str:
    if np.isnan(gap):
        return "The judge cannot tell the two sets apart, so only the gallery shows whether this worked."
    doubt = f" With only {count} images, that figure is rough." if count < 50 else ""
    if gap < WEAK:
        advice = "Sets that show the same kind of thing, and differ clearly in one way, do best."
        return f"The result is weak: it closes under {WEAK:.0%} of the gap to the target set.{doubt} {advice}"
    return f"It closes {gap:.0%} of the gap to the target set.{doubt} Look at the gallery too."
