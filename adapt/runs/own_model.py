"""The user's own timm model, as a backbone with its preprocessing and a linear head with its classes."""

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from adapt.runs.state_dicts import read_tensors, select_model
from shared.errors import UserError
from shared.nets.backbones import Backbone, Framing

_PREPROCESSING = ("input_size", "mean", "std", "crop_pct", "crop_mode", "interpolation")
_FOLDER = "local-dir:"
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "*.safetensors", "*.pth", "*.pt", "*.bin")


class OwnBackbone(Backbone):
    """Without weights at first. `design` has the architecture, its arguments and the preprocessing."""

    def __init__(self, design: dict[str, Any]) -> None:
        import timm

        config = design["preprocessing"]
        *_, height, size = config["input_size"]
        if height != size or config["crop_mode"] not in ("center", "squash"):
            raise UserError(
                "Only models with a square input and the crop mode center or squash are supported."
            )
        options = design["arguments"] | {"num_classes": 0, "pretrained_cfg_overlay": config}
        model = timm.create_model(design["architecture"], **options)
        super().__init__(design["architecture"], size, recorded=True, model=model)
        self.design = design
        side = max(size, math.floor(size / config["crop_pct"]))
        self.framing = Framing(size, side, config["crop_mode"] == "center", config["interpolation"])


@dataclass(frozen=True)
class OwnModel:
    backbone: OwnBackbone
    head: nn.Linear | None
    classes: list[str] | None


def model_folder(name: str) -> Path | None:
    """The folder that a backbone's `name` stands for, if it is no timm name."""
    folder = Path(name.removeprefix(_FOLDER)).expanduser()
    import timm

    is_named = timm.is_model(name.removeprefix("timm/").partition(".")[0])
    return folder.resolve() if name.startswith(_FOLDER) or (folder.is_dir() and not is_named) else None


def read_own_model(name: str, weights: Path | None, classes: Path | None, size: int | None) -> OwnModel:
    """`name` is a timm model folder, or the timm architecture that `weights` belong to."""
    import timm

    saved: dict[str, Any] = {"architecture": name.removeprefix("timm/")}
    if folder := model_folder(name):
        saved = _folder_config(folder)
        found = (path for pattern in _WEIGHT_FILES for path in sorted(folder.glob(pattern)))
        weights = weights or next(found, folder / _WEIGHT_FILES[0])
    assert weights is not None
    try:
        default = timm.get_pretrained_cfg(saved["architecture"], allow_unregistered=False).to_dict()
    except RuntimeError as error:
        raise UserError(f"timm has no model '{saved['architecture']}'; check `backbone`.") from error
    config = default | saved.get("pretrained_cfg", saved)
    if size is not None:
        config["input_size"] = (3, size, size)
    arguments = saved.get("model_args", {}) | {k: saved[k] for k in ("global_pool",) if saved.get(k)}
    if default["fixed_input_size"]:
        arguments["img_size"] = config["input_size"][-1]
    preprocessing = {key: config[key] for key in _PREPROCESSING}
    design = {"architecture": saved["architecture"], "arguments": arguments, "preprocessing": preprocessing}
    backbone = OwnBackbone(design)

    wanted = [key for key in backbone.model.state_dict() if not key.endswith("num_batches_tracked")]
    tensors = select_model(read_tensors(weights), wanted, weights)
    head = _head(tensors, default["classifier"], backbone.width, weights)
    _load(backbone, tensors, wanted, weights)
    names = read_classes(classes) if classes else config.get("label_names") or saved.get("label_names")
    if isinstance(names, dict):
        names = [names[number] for number in sorted(names, key=int)]
    if head is None and classes:
        raise UserError(f"`classes` names the outputs of a head, and {weights.name} has none.")
    if head and names and not len(names) == len(set(names)) == head.out_features:
        raise UserError(
            f"The head in {weights.name} has {head.out_features} outputs, and {len(set(names))} different "
            "classes are named; `classes` needs one name on each line, in the order of the outputs."
        )
    return OwnModel(backbone, head, [str(name) for name in names] if head and names else None)


def with_classes(model: OwnModel, source_classes: list[str]) -> OwnModel:
    """Name the outputs of a head that has no names: as ImageFolder would, or else by their numbers."""
    if model.head is None or model.classes is not None:
        return model
    numbers = [str(number) for number in range(model.head.out_features)]
    if len(source_classes) == len(numbers) and not set(source_classes) <= set(numbers):
        return replace(model, classes=sorted(source_classes))
    return replace(model, classes=numbers)


def read_classes(path: Path) -> list[str]:
    """One name on each line, or a JSON list."""
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
        names = json.loads(text) if path.suffix.lower() == ".json" else text.splitlines()
    except ValueError as error:
        raise UserError(f"{path} must be UTF-8 text with a class on each line, or a JSON list.") from error
    if not isinstance(names, list):
        raise UserError(f"{path} must be a list of the classes, in the order of the head's outputs.")
    return [str(name).strip() for name in names if str(name).strip()]


def _folder_config(folder: Path) -> dict[str, Any]:
    try:
        saved = json.loads((folder / "config.json").read_bytes())
        return saved | {"architecture": str(saved["architecture"])}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{folder} is not a timm model folder: it needs a config.json that names the architecture."
        ) from error


def _head(tensors: dict[str, Tensor], name: object, width: int, path: Path) -> nn.Linear | None:
    """Take the layer `name` out of `tensors`. It may sit in a Sequential, behind a dropout."""
    layers = [name] if isinstance(name, str) else list(name)  # type: ignore[call-overload]
    keys = [key for key in tensors if key.startswith(tuple(f"{layer}." for layer in layers))]
    found = [(key.rpartition(".")[2], tensors.pop(key).float()) for key in keys]
    if not found:
        return None
    parts = dict(found)
    if (
        len(parts) < len(found)
        or parts.keys() - {"bias"} != {"weight"}
        or parts["weight"][0].numel() != width
    ):
        raise UserError(
            f"The head in {path.name} is not one linear layer on {width} features ({keys[0]}, ...)."
        )
    weight = parts["weight"].flatten(1)
    head = nn.utils.skip_init(nn.Linear, width, len(weight))
    head.load_state_dict({"weight": weight, "bias": parts.get("bias", torch.zeros(len(weight)))})
    return head if len(weight) > 1 else _two_outputs(head)


def _two_outputs(head: nn.Linear) -> nn.Linear:
    """One logit is the second class's log odds."""
    head.weight, head.bias = (nn.Parameter(torch.cat([0 * part, part])) for part in (head.weight, head.bias))
    head.out_features = 2
    return head


def _load(backbone: OwnBackbone, tensors: dict[str, Tensor], wanted: list[str], path: Path) -> None:
    state = backbone.model.state_dict()
    modules = {key.partition(".")[0] for key in state}
    missing = [f"{key} is missing" for key in wanted if key not in tensors]
    shapes = [
        f"{key} has another shape" for key in wanted if tensors.get(key, state[key]).shape != state[key].shape
    ]
    extra = [
        f"{key} is left over" for key in tensors if key not in state and key.partition(".")[0] in modules
    ]
    if faults := missing + shapes + extra:
        raise UserError(
            f"{path.name} does not fit {backbone.name} at {backbone.size} px ({faults[0]}; {len(faults)} "
            "such faults). Check `backbone` and `image_size`."
        )
    backbone.model.load_state_dict({key: tensors.get(key, state[key]) for key in state})
