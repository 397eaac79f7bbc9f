"""The time for a folder of images, against a network of the shape of CycleGAN's generator."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn

from evals.scenes.bench import Bench
from evals.speed.timing import interleaved
from shared.data.pixels.batches import to_pixels, to_tensor
from translate.files import translate_files

_IMAGES, _REPEATS = 16, 3


def _layer(convolution: nn.Module) -> list[nn.Module]:
    return [convolution, nn.InstanceNorm2d(convolution.out_channels), nn.ReLU(inplace=True)]  # type: ignore[arg-type]


def _mirrored(before: int, after: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(before, after, kernel, padding=kernel // 2, padding_mode="reflect")


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def cyclegan_generator() -> nn.Module:
    """Nine residual blocks between two halvings and two doublings (Zhu et al. 2017), with random weights."""
    layers = (
        _layer(_mirrored(3, 64, 7))
        + _layer(nn.Conv2d(64, 128, 3, 2, 1))
        + _layer(nn.Conv2d(128, 256, 3, 2, 1))
    )
    layers += [
        _Residual(*_layer(_mirrored(256, 256, 3)), *_layer(_mirrored(256, 256, 3))[:-1]) for _ in range(9)
    ]
    for width in (256, 128):
        layers += _layer(nn.ConvTranspose2d(width, width // 2, 3, 2, 1, 1))
    return nn.Sequential(*layers, _mirrored(64, 3, 7), nn.Tanh()).eval()


def against_cyclegan(bench: Bench) -> pd.DataFrame:
    """Each reads JPEG files of 256 px and writes PNG files. Loading the models is left out."""
    device, images = bench.translator.model.device, bench.held_out[0][:_IMAGES]
    generator = cyclegan_generator().to(device)
    with TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{number}.jpg") for number in range(len(images))]
        for path, image in zip(files, images, strict=True):
            Image.fromarray(image).save(path, quality=95)

        @torch.no_grad()
        def theirs() -> None:
            for path in files:
                result = generator(to_tensor(np.array(Image.open(path))[None]).to(device))
                Image.fromarray(to_pixels(result)[0]).save(path.with_suffix(".png"), compress_level=1)

        def ours() -> None:
            with TemporaryDirectory() as out:
                translate_files(bench.translator, files, Path(out))

        seconds = interleaved([theirs, ours], _REPEATS)
    return pd.DataFrame(
        {"row": name, "ms an image": 1000 * time / len(files), "times as fast": seconds[0] / time}
        for name, time in zip(("CycleGAN's shape, float32", "ours"), seconds, strict=True)
    )
