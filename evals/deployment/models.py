"""Classifiers as engineers have them: each function returns a module and its transform.

Only the timm ones are pretrained. `trained` fits the last layer of any, so that its predictions vary.
"""

import tempfile
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torchvision import models, transforms

from adapt.own.model import linear_head
from shared.nets.backbones import pretrained_model

Pair = tuple[nn.Module, Callable[[Image.Image], Any]]
RESNET = "resnet18.a1_in1k"


def squashing(size: int, mean: Any = 0.5, std: Any = 0.5) -> Any:
    return transforms.Compose(
        [transforms.Resize((size, size)), transforms.ToTensor(), transforms.Normalize(mean, std)]
    )


def two_layer_head(classes: int, size: int) -> Pair:
    model = pretrained_model(RESNET)
    model.fc = nn.Sequential(nn.Linear(512, 128), nn.ReLU(), nn.Dropout(), nn.Linear(128, classes))
    return model, squashing(size)


def wrapper(classes: int, size: int) -> Pair:
    """With probabilities as its output, and OpenCV's resizing through albumentations."""
    from shared.data.pixels import augment  # noqa: F401  (It keeps albumentations from calling home.)

    import albumentations  # isort: skip

    parts = {"backbone": pretrained_model(RESNET, num_classes=0), "classifier": nn.Linear(512, classes)}
    steps = albumentations.Compose([albumentations.Resize(size, size), albumentations.Normalize()])
    model = nn.Sequential(OrderedDict(parts | {"softmax": nn.Softmax(1)}))
    return model, lambda image: torch.from_numpy(steps(image=np.asarray(image))["image"]).permute(2, 0, 1)


def hugging_face(classes: int, size: int) -> Pair:
    """A small ViT, saved to a folder and loaded from it with its processor."""
    import transformers

    shape: Any = {
        "hidden_size": 96,
        "num_hidden_layers": 3,
        "num_attention_heads": 3,
        "intermediate_size": 192,
    }
    config = transformers.ViTConfig(image_size=size, **shape | {"num_labels": classes})
    with tempfile.TemporaryDirectory() as folder:
        transformers.ViTForImageClassification(config).save_pretrained(folder)
        transformers.ViTImageProcessor(size={"height": size, "width": size}).save_pretrained(folder)
        model = transformers.AutoModelForImageClassification.from_pretrained(folder)
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return model, lambda image: processor(image, return_tensors="pt").pixel_values[0]


def _torchvision(name: str) -> Callable[[int, int], Pair]:
    def build(classes: int, size: int) -> Pair:
        recipe = models.get_model_weights(name).DEFAULT.transforms
        side = size * recipe().resize_size[0] // recipe().crop_size[0]
        return models.get_model(name, num_classes=classes), recipe(crop_size=size, resize_size=side)

    return build


MODELS: dict[str, Callable[[int, int], Pair]] = {
    "two-layer head": two_layer_head,
    "backbone and classifier": wrapper,
    "Hugging Face folder": hugging_face,
    **{name: _torchvision(name) for name in ("efficientnet_b0", "mobilenet_v3_small", "convnext_tiny")},
}


@torch.no_grad()
def trained(pair: Pair, images: Sequence[Image.Image], labels: Sequence[int]) -> Pair:
    """With batch norms that have seen `images`, and the last linear layer fitted to `labels`."""
    model, transform = pair
    batch = torch.stack([transform(image) for image in images])
    model.eval()
    layer: Any
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d) and not layer.state_dict()["running_mean"].any():
            layer.train().momentum = None
    last, seen = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1], []
    with last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        model(batch)
    mean, scale = seen[0].mean(0), seen[0].std(0).mean()
    fitted = LogisticRegression(alpha=10, max_iter=300).fit((seen[0] - mean) / scale, labels)
    weight = torch.tensor(fitted.coef_).float() / scale
    last.load_state_dict(
        linear_head(weight, torch.tensor(fitted.intercept_) - weight @ mean, "").state_dict()
    )
    return model.eval(), transform


@torch.no_grad()
def own_predictions(pair: Pair, images: Sequence[Image.Image]) -> Tensor:
    """The output's number for each image, as the model's owner computes it."""
    model, transform = pair
    batches = torch.stack([transform(image) for image in images]).split(32)
    return torch.cat([getattr(result, "logits", result).argmax(1) for result in map(model, batches)])
