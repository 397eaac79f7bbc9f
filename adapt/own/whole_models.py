"""A model that is given whole: as the code that builds it, or as an ONNX file. Both become a cut graph."""

import copy
import importlib
import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import torch
from PIL import Image
from torch import Tensor, nn

from adapt.own.classes import recorded_classes
from adapt.own.cutting import cut
from adapt.own.graph import OPSET, Graph, exported, quietly
from adapt.own.graph_module import GraphModule
from adapt.own.model import OwnModel
from adapt.own.preprocessing import Recipe
from adapt.own.transforms import Transform, prepared, recovered
from adapt.settings import Settings
from shared.errors import UserError
from shared.messages import log


def from_whole(settings: Settings, images: Sequence[Image.Image]) -> OwnModel:
    """`settings.model`, in whichever form. `images` are some of the user's, to check the copy on."""
    if not isinstance(model := settings.model, str | Path):
        module = model[0] if isinstance(model, tuple | list) else model
        return from_module(model, type(module).__name__, images)
    if str(model).lower().endswith(".onnx"):
        return from_onnx(Path(model).expanduser(), settings, images)
    return from_module(built(str(model)), PureWindowsPath(model).name, images)


def built(reference: str) -> tuple[nn.Module, Transform]:
    """Call `module:function`. The module is a name to import, or the path of a Python file."""
    module, _, function = reference.rpartition(":")
    if not module or not function.isidentifier():
        raise UserError(
            f"`model` must be module:function or an .onnx file, not '{reference}'. A state dict is given as "
            "`weights`, and any other model by a function that returns it and its transform."
        )
    folder, module = (Path(module).parent, Path(module).stem) if module.endswith(".py") else (".", module)
    sys.path.insert(0, place := os.path.abspath(folder))
    try:
        with _blaming(f"{reference} failed"):
            return getattr(importlib.import_module(module), function)()
    finally:
        sys.path.remove(place)


def from_module(pair: Any, name: str, images: Sequence[Image.Image]) -> OwnModel:
    """`pair` is a torch module and its transform."""
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], nn.Module)):
        raise UserError(f"{name} must give two things: a torch module, and the transform of a PIL image.")
    module, transform = pair
    preprocessing = recovered(transform, images)
    sample = torch.from_numpy(np.array([prepared(transform, image) for image in images]))
    with (
        _blaming(f"{name} cannot classify what its transform gives"),
        _in_float32(_unwrapped(module)) as plain,
    ):
        expected = _Scores(plain)(sample).reshape(len(sample), -1)
        log.info(f"Converting {name} to a graph that runs without its code")
        with _blaming(f"{name} cannot be converted to ONNX"):
            graph = _traced(_Scores(plain).eval(), sample[[0, -1]])
    with _blaming(f"{name} cannot be run as ONNX"):
        backbone, head = cut(graph, name, preprocessing, sample)

    with torch.no_grad():
        found = head(backbone.model(sample)[:, : backbone.width]).softmax(1)
    forms = [expected, expected.softmax(1), expected.sigmoid(), expected.logit(1e-7).softmax(1)]
    if not any((found[:, -form.shape[1] :] - form).abs().max() < 0.01 for form in forms):
        raise UserError(
            f"{name} predicts otherwise once converted to ONNX. Its forward must not be random, depend on "
            "the other images of a batch, or branch on pixel values."
        )
    config = getattr(_unwrapped(module), "config", None)
    notes = vars(_unwrapped(module)) | getattr(config, "__dict__", {})
    return OwnModel(backbone, head, recorded_classes(notes, head.out_features))


def from_onnx(path: Path, settings: Settings, images: Sequence[Image.Image]) -> OwnModel:
    """The input's shape and type state what they can of the preprocessing, and the flags the rest."""
    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    with _blaming(f"{path} is damaged, or not an ONNX file"):
        model = onnx.load(path)
        notes = {entry.key: entry.value for entry in model.metadata_props}
        graph = Graph.of(model)
        graph = replace(graph, model=onnx.inliner.inline_local_functions(graph.model))
    body = graph.model.graph
    inputs = [value for value in body.input if value.name not in {tensor.name for tensor in body.initializer}]
    if len(inputs) != 1 or len(inputs[0].type.tensor_type.shape.dim) != 4:
        names = ", ".join(value.name for value in inputs) or "none"
        raise UserError(f"{path} must have one input, a batch of images with four axes; it has {names}.")
    graph = graph.between(inputs, [value.name for value in body.output])
    module = GraphModule(graph)
    recipe = Recipe().stating(image_size=module.size, channels="grey" if module.channels == 1 else None)
    if not module.dtype.is_floating_point:
        recipe = recipe.stating(mean=(0.0,) * 3, std=(1 / 255,) * 3)
    recipe = recipe.with_flags(settings)
    if module.size not in (None, recipe.image_size):
        raise UserError(f"{path} takes images of {module.size} pixels; leave out `image_size`.")
    sample = torch.from_numpy(np.array([recipe.preprocessing(image) for image in images]))
    with _blaming(f"{path} cannot be run on images of {recipe.image_size} pixels"):
        backbone, head = cut(graph, path.name, recipe.preprocessing, sample)
    return OwnModel(backbone, head, recorded_classes(notes, head.out_features), recipe, recipe.guessed)


class _Scores(nn.Module):
    """`module`'s `logits`, or else the first thing that it returns."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        result = self.module(images)
        if isinstance(result, Mapping):
            result = [result["logits"]] if "logits" in result else list(result.values())
        if isinstance(result, Tensor):
            return result
        rows = [part for part in result if isinstance(part, Tensor) and part.ndim == 2]
        return min(rows, key=lambda part: part.shape[1])  # The others are embeddings.


def _unwrapped(module: nn.Module) -> nn.Module:
    """Without the wrappers of `torch.compile` and `DataParallel`."""
    module = getattr(module, "_orig_mod", module)
    return (
        module.module if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel) else module
    )


@contextmanager
def _in_float32(module: nn.Module) -> Iterator[nn.Module]:
    """`module` for evaluation on the CPU. The caller's own is left as it was."""
    if any(w.device.type != "cpu" or w.dtype != torch.float32 for w in module.parameters()):
        module = copy.deepcopy(module).cpu().float()
    modes = {layer: layer.training for layer in module.modules()}
    try:
        with torch.no_grad():
            yield module.eval()
    finally:
        for layer, was_training in modes.items():
            layer.training = was_training


def _traced(scores: nn.Module, sample: Tensor) -> Graph:
    """Code that `torch.export` cannot follow goes through torch's earlier exporter."""
    try:
        with redirect_stderr(io.StringIO()):
            return exported(scores, (sample,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    except torch.onnx.OnnxExporterError:
        file: Any = io.BytesIO()
        with quietly():
            options: Any = {"input_names": ["x"], "dynamic_axes": {"x": [0]}, "opset_version": OPSET}
            torch.onnx.export(scores, (sample,), file, dynamo=False, **options)
        return Graph.of(onnx.load_from_string(file.getvalue()))


@contextmanager
def _blaming(what: str) -> Iterator[None]:
    """The user's code and files can raise anything; say which step it was, in one sentence."""
    try:
        yield
    except UserError, MemoryError:
        raise
    except (Exception, SystemExit) as error:
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise UserError(f"{what} ({type(error).__name__}: {cause}).") from error
