"""A transform is recovered from its results alone, and runs alike in Pillow and as matrices."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from skimage import data
from torchvision import transforms as T

from adapt.own.transforms import prepared, recovered
from evals.deployment.models import wrapper
from shared.errors import UserError
from shared.nets.framing import Framing

NORMALISE = T.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])


def photos(seed):
    sizes = np.random.default_rng(seed).integers(20, 200, (4, 2)).tolist()
    return [Image.fromarray(data.astronaut()).resize(size) for size in sizes]


def padded(image):
    square = Image.new("RGB", (max(image.size),) * 2, (114,) * 3)
    square.paste(image, tuple((max(image.size) - side) // 2 for side in image.size))
    return square


@pytest.mark.parametrize(
    "steps",
    [
        lambda: [T.Resize(37), T.CenterCrop(32), T.ToTensor(), NORMALISE],
        lambda: [T.Resize((24, 40), T.InterpolationMode.BICUBIC), T.ToTensor(), lambda x: 255 * x.flip(0)],
        lambda: [T.ToTensor(), T.Resize((32, 32), antialias=False)],
        lambda: [T.Grayscale(), T.Resize((32, 32), T.InterpolationMode.LANCZOS), T.ToTensor()],
        lambda: [padded, T.Resize(32), T.ToTensor()],
        lambda: [wrapper(2, 32)[1]],
    ],
)
def test_a_transform_is_recovered_for_images_that_it_was_not_watched_on(steps):
    transform = T.Compose(steps())
    found = recovered(transform, photos(0))
    for image in photos(1):
        expected = prepared(transform, image)
        levels = (found(image)[: len(expected)] - expected).transpose(1, 2, 0) * found.std * 255
        assert np.abs(levels).max() < 1.01 and np.abs(levels).mean() < 0.15


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (T.RandomRotation(30), "random"),
        (ImageOps.equalize, "could not be reproduced"),
        (ImageOps.invert, "colour"),
    ],
)
def test_what_cannot_be_stored_is_refused(step, message):
    with pytest.raises(UserError, match=message):
        recovered(T.Compose([T.Resize((32, 32)), step, T.ToTensor()]), photos(0))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos", "box"])
@pytest.mark.parametrize("fit", ["squash", "crop"])
def test_the_matrices_give_pillows_pixels(fit, interpolation):
    framing = Framing((32, 32), (37, 37), fit, interpolation)
    for image in (photo for photo in photos(2) + photos(3) if photo.width >= photo.height):
        difference = framing.of_tensor(torch.tensor(np.asarray(image))[None])[0].permute(
            1, 2, 0
        ).numpy() - framing(image)
        assert np.abs(difference).max() <= 1 and np.abs(difference).mean() < 0.01
