"""How alike two images are, pixel by pixel."""

from torch import Tensor
from torchmetrics.functional.image import structural_similarity_index_measure


def pixel_scores(inputs: Tensor, outputs: Tensor) -> dict[str, Tensor]:
    """SSIM, PSNR in dB and L2 (the root mean square on a scale of 0 to 1) of each pair in [-1, 1]."""
    a, b = (inputs + 1) / 2, (outputs + 1) / 2
    error = (a - b).square().flatten(1).mean(1)
    _, local = structural_similarity_index_measure(a, b, data_range=1.0, return_full_image=True)
    ssim = local[..., 5:-5, 5:-5].flatten(1).mean(1)  # where the 11 px window fits, as in the original
    return {"ssim": ssim, "psnr": -10 * error.log10(), "l2": error.sqrt()}
