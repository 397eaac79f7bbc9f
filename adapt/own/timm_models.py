"""A timm model that is given as a state dict or as a model folder."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from adapt.own.checkpoints import read_checkpoint, select_model
from adapt.own.classes import recorded_classes
from adapt.own.model import OwnBackbone, OwnModel, linear_head
from adapt.own.preprocessing import FLAGS, Recipe
from adapt.settings import Settings
from shared.errors import UserError
from shared.messages import log

FOLDER = "local-dir:"
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "*.safetensors", "*.pth", "*.pt", "*.bin")
_TIMM_ARGUMENTS = ("model", "img_size", "crop_pct", "mean", "std", "interpolation")
_OTHERWISE = "Any model can be given as `model`, by a function that returns it and its transform."


def model_folder(name: str) -> Path | None:
    """The folder that a backbone's `name` stands for, if it is no timm name."""
    folder = Path(name.removeprefix(FOLDER)).expanduser()
    import timm

    is_named = timm.is_model(name.removeprefix("timm/").partition(".")[0])
    return folder.resolve() if name.startswith(FOLDER) or (folder.is_dir() and not is_named) else None


def from_timm(settings: Settings) -> OwnModel:
    """`backbone` is a timm model folder, or the architecture of `weights` if they do not record it."""
    name, weights, saved = next(iter(settings.backbones), ""), settings.weights, {}
    if name and (folder := model_folder(name)):
        saved = _folder_config(folder)
        found = (path for pattern in _WEIGHT_FILES for path in sorted(folder.glob(pattern)))
        weights = weights or next(found, folder / _WEIGHT_FILES[0])
    assert weights is not None
    checkpoint = read_checkpoint(weights)
    saved = saved or _training_config(checkpoint.notes, name)
    default = _default_config(saved["architecture"], weights)
    stated = saved.get("pretrained_cfg", saved)
    recipe = replace(Recipe().with_timm(default), guessed=FLAGS)
    recipe = recipe.with_timm({"crop_mode": stated.get("crop_pct") and "center", **stated}).with_flags(
        settings
    )

    arguments = saved.get("model_args", {}) | {k: saved[k] for k in ("global_pool",) if saved.get(k)}
    if default["fixed_input_size"]:  # The position embedding fits at one size only.
        arguments["img_size"], recipe = list(recipe.image_size), recipe.stating(image_size=recipe.image_size)
    first = (
        t for key, t in checkpoint.tensors.items() if f".{key}".endswith(f".{default['first_conv']}.weight")
    )
    if next(first, torch.empty(0, 3)).shape[1] == 1:
        arguments["in_chans"], recipe = 1, recipe.stating(channels="grey")
    design = {"architecture": saved["architecture"], "arguments": arguments}
    backbone = OwnBackbone.of_timm(design, recipe.preprocessing)

    wanted = [key for key in backbone.model.state_dict() if not key.endswith("num_batches_tracked")]
    prefix = select_model(checkpoint.tensors, wanted, weights)
    tensors = {key.removeprefix(prefix): t for key, t in checkpoint.tensors.items() if key.startswith(prefix)}
    head = _head(tensors, default["classifier"], backbone.width, weights)
    _load(backbone, tensors, wanted, weights)
    if head is None:
        _mention_other_head(checkpoint.tensors, {prefix + key for key in wanted}, backbone.width, settings)
        return OwnModel(backbone, None)
    classes = recorded_classes(checkpoint.notes | saved | stated, head.out_features)
    return OwnModel(backbone, head, classes, recipe, recipe.guessed)


def _default_config(architecture: str, weights: Path) -> dict[str, Any]:
    import timm

    if not architecture:
        raise UserError(
            f"{weights.name} does not record its architecture; give it as `backbone`, such as resnet18."
        )
    try:
        return timm.get_pretrained_cfg(architecture, allow_unregistered=False).to_dict()
    except RuntimeError as error:
        raise UserError(f"timm has no model '{architecture}'; check `backbone`. {_OTHERWISE}") from error


def _folder_config(folder: Path) -> dict[str, Any]:
    try:
        saved = json.loads((folder / "config.json").read_bytes())
        return saved | {"architecture": str(saved["architecture"])}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{folder} is not a timm model folder, whose config.json names the architecture. {_OTHERWISE}"
        ) from error


def _training_config(notes: Mapping[str, Any], name: str) -> dict[str, Any]:
    """A folder's configuration, from the `args` of timm's training script. None there is timm's default."""
    import timm

    args = notes.get("args")
    is_timms = isinstance(args, dict) and all(key in args for key in _TIMM_ARGUMENTS)
    if not is_timms or not isinstance(args, dict) or not timm.is_model(str(args["model"])):
        recorded = notes.get("arch")
        return {"architecture": name.removeprefix("timm/") or (recorded if isinstance(recorded, str) else "")}
    default = timm.get_pretrained_cfg(args["model"]).to_dict()
    return {
        "architecture": name.removeprefix("timm/") or args["model"],
        "pretrained_cfg": timm.data.resolve_data_config(args, default),
        "global_pool": args.get("gp"),
        "model_args": args.get("model_kwargs") or {},
    }


def _head(tensors: dict[str, Tensor], name: object, width: int, path: Path) -> nn.Linear | None:
    """Take the layer `name` out of `tensors`. It may sit in a Sequential, behind a dropout."""
    layers = [name] if isinstance(name, str) else list(name)  # type: ignore[call-overload]
    keys = [key for key in tensors if key.startswith(tuple(f"{layer}." for layer in layers))]
    found = [(key.rpartition(".")[2], tensors.pop(key).float()) for key in keys]
    if not found:
        return None
    parts = dict(found)
    is_one_layer = len(parts) == len(found) and parts.keys() - {"bias"} == {"weight"}
    if not is_one_layer or parts["weight"][0].numel() != width:
        raise UserError(
            f"The head in {path.name} is not one linear layer on {width} features ({keys[0]}, ...). "
            f"{_OTHERWISE}"
        )
    weight = parts["weight"].flatten(1)
    return linear_head(weight, parts.get("bias", torch.zeros(len(weight))), path.name)


def _mention_other_head(tensors: dict[str, Tensor], used: set[str], width: int, settings: Settings) -> None:
    """A wrapper's classifier, or the projection of a self-supervised model, lies outside the architecture."""
    others = (key for key, t in tensors.items() if key not in used and t.shape[1:] == (width,))
    if layer := next((key for key in others if key.endswith("weight")), None):
        message = f"The layer {layer} is no part of this architecture, so your classifier cannot be rebuilt."
        if settings.classes is not None or not (settings.source or settings.dataset):
            raise UserError(f"{message} {_OTHERWISE}")
        log.warning(f"{message} A new one is fitted on the source. {_OTHERWISE}")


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
            f"{path.name} does not fit timm's {backbone.name} at {backbone.size} px ({faults[0]}; "
            f"{len(faults)} such faults). Check `backbone` and `image_size`. {_OTHERWISE}"
        )
    if broken := next((key for key in wanted if not tensors[key].isfinite().all()), None):
        raise UserError(f"{broken} in {path.name} holds NaN or infinite values; use an earlier checkpoint.")
    backbone.model.load_state_dict({key: tensors.get(key, state[key]) for key in state})
