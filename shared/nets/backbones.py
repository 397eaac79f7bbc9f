"""Pretrained timm models: feature extractors for adaptation, critics and metrics.

timm is imported on first use, which spares a second for commands on stored features.
"""

import difflib
import hashlib
from typing import Any

import torch
from torch import Tensor, nn

from shared.errors import UserError
from shared.nets.framing import Framing
from shared.nets.taps import find_tap, sketch, tapped

_DINOV2_SIZE = 224  # Its own 518 px costs five times as much.
_ELSEWHERE = ("hf-hub:", "hf_hub:", "local-dir:")


class Normalise(nn.Module):
    """Images (B, 3, H, W) in [0, 1] -> the mean and deviation that a timm model was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        for name in ("mean", "std"):
            values = torch.tensor(model.pretrained_cfg[name]).view(1, -1, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Backbone(nn.Module):
    """Images (B, 3, size, size) in [0, 1] -> the pooled last hidden layer, (B, width).

    ``name`` carries the full weight tag. The module starts in evaluation mode. ``pretrained=False``
    skips the download, for a caller that loads weights of its own. A name that a run ``recorded`` is
    taken as it is, and so is a ``model`` that is already built. Without a ``framing``, images are squashed.
    """

    def __init__(
        self,
        name: str,
        size: int | None = None,
        pretrained: bool = True,
        recorded: bool = False,
        model: Any = None,
        framing: Framing | None = None,
    ) -> None:
        super().__init__()
        self.name = name if recorded else full_name(name)
        self.model = model or _create(self.name, size, num_classes=0, pretrained=pretrained)
        if framing is None:
            side = size or _default_size(self.name, self.model.pretrained_cfg["input_size"])
            framing = Framing((side, side), (side, side))
        self.framing, self.size = framing, max(framing.size)
        self.normalise = Normalise(self.model)
        self.eval()
        try:
            with torch.no_grad():
                blank = torch.zeros(1, 3, *framing.size)
                self.tap = self._tap(blank)
                self.width, self.inner_width = (part.shape[1] for part in self.with_inner(blank))
        except (RuntimeError, AssertionError, ZeroDivisionError) as error:
            raise UserError(f"{self.name} cannot take images of {self.size} px.") from error

    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.normalise(images)).flatten(1)

    def with_inner(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and the `sketch` of the inner ones, of which there may be none."""
        features, inner = tapped(self, self.tap, images)
        return features, sketch(inner)

    def _tap(self, images: Tensor) -> str | None:
        """A pretrained transformer needs none: its last layer has not been folded onto a few classes."""
        return find_tap(self, images)

    def fingerprint(self) -> str:
        """A digest of the weights, which tells a fine-tuned model from the one that it started as."""
        digest = hashlib.sha256()
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()


def full_name(name: str) -> str:
    """``resnet50`` -> ``resnet50.a1_in1k``: the name with the tag of the weights that it loads.

    CLIP weights that were trained with QuickGELU get that variant of their architecture.
    """
    import timm

    if name.startswith(_ELSEWHERE):
        return name
    name = name.removeprefix("timm/")
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # A known architecture with an unknown tag.
        config = None
    if config is None or not config.has_weights:
        architecture = name.partition(".")[0]
        tagged = timm.list_pretrained(f"{architecture}.*") if timm.is_model(architecture) else []
        similar = difflib.get_close_matches(name, tagged or timm.list_models(), cutoff=0.4)
        hint = f"; similar names are {', '.join(similar)}" if similar else ""
        raise UserError(f"timm has no pretrained model '{name}'{hint}.")
    name = f"{name.partition('.')[0]}.{config.tag}" if config.tag else name
    native = name.replace("_clip_", "_clip_quickgelu_")
    return native if native != name and native in timm.list_pretrained() else name


def takes_any_size(name: str) -> bool:
    """False for a model that is built for one input size, as those with a position embedding are."""
    import timm

    return not (name.startswith(_ELSEWHERE) or timm.get_pretrained_cfg(full_name(name)).fixed_input_size)


def pretrained_model(name: str, size: int | None = None, **options: Any) -> Any:
    """``timm.create_model`` with pretrained weights; a cached model needs no network.

    ``size`` is the side of the input, which only models with a position embedding depend on.
    """
    return _create(full_name(name), size, **options)


def _create(name: str, size: int | None, **options: Any) -> Any:
    import timm
    from huggingface_hub import try_to_load_from_cache

    config = None if name.startswith(_ELSEWHERE) else timm.get_pretrained_cfg(name)
    if config is not None:
        if not takes_any_size(name):
            options["img_size"] = size or _default_size(name, config.input_size)
        if config.hf_hub_id and not config.custom_load:
            is_open_clip = name.startswith("vit_") and name.endswith(".openai")
            file = "open_clip_model.safetensors" if is_open_clip else "model.safetensors"
            if isinstance(cached := try_to_load_from_cache(config.hf_hub_id, file), str):
                options["pretrained_cfg_overlay"] = {"file": cached}
            elif is_open_clip:
                options["pretrained_cfg_overlay"] = {"hf_hub_filename": file}
    try:
        return timm.create_model(name, **{"pretrained": True, **options})
    except Exception as error:  # HTTP, file and safetensors errors share no base class.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Could not load the weights of {name} ({cause}); they come from huggingface.co on "
            "first use, so check the connection, or copy another machine's Hugging Face cache."
        ) from error


def _default_size(name: str, input_size: tuple[int, ...]) -> int:
    return _DINOV2_SIZE if "dinov2" in name else input_size[-1]
