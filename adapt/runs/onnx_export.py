"""A finished run as an ONNX file, from RGB pixels of any size to probabilities. It needs no code of ours."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter
import torch
from google.protobuf.message import DecodeError
from torch import Tensor, nn

from adapt.estimators.transport_maps import Affine, ClassFlow, Identity
from adapt.own.graph import Graph, exported
from adapt.own.graph_module import PLACEHOLDER
from adapt.own.model import OwnBackbone
from adapt.runs.for_openvino import allow_fixed_batch, keep_float32
from adapt.runs.model import AdaptedModel
from adapt.uncertainty.calibration import Calibrator
from shared.data.features.appearance import appearance_of
from shared.errors import UserError
from shared.nets.backbones import Backbone

INPUT = "images"
OUTPUTS = ["probabilities", "unknown"]
_USAGE = {
    False: "uint8 RGB (N, height, width, 3), upright, of any size. The graph does the preprocessing itself.",
    True: "float32 (N, 3, height, width), already resized and normalised as `preprocessing` says.",
}


class Deployed(nn.Module):
    """Images, or a `prepared` tensor for each backbone -> `OUTPUTS`, as `AdaptedModel` computes them."""

    def __init__(self, model: AdaptedModel, prepared: bool) -> None:
        super().__init__()
        self.model, self.prepared, self.watch = model, prepared, model.watch  # read before tracing
        self.backbones: Any = nn.ModuleList(model.backbones)
        self.field = getattr(model.adapter.transport_, "field", None)  # so that its weights are exported

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        if self.prepared:
            views = [
                x * b.normalise.std + b.normalise.mean for b, x in zip(self.backbones, inputs, strict=True)
            ]
        else:
            views = [backbone.framing.of_tensor(inputs[0]) / 255 for backbone in self.backbones]
        features, inner = zip(
            *(b.with_inner(view) for b, view in zip(self.backbones, views, strict=True)), strict=True
        )
        x = (
            torch.cat([nn.functional.normalize(part) for part in features], 1)
            if features[1:]
            else features[0]
        )
        probabilities, verdicts = self.model.forward(x, appearance_of(views[0], inner[0]))
        return probabilities, verdicts.unknown


def export_run(run: Path | str, out: Path | str, prepared: bool = False) -> list[Path]:
    """Write `run` to `out`, and return the files: over 2 GB, a second one holds the weights.

    The input is uint8 (N, height, width, 3) or, if `prepared`, the normalised tensor that the backbone takes.
    The metadata names the classes.
    """
    _check_output(out := Path(out))
    model = AdaptedModel(run, "cpu")
    if not isinstance(model.adapter.calibrator_, Calibrator):
        raise UserError(f"{run} has no calibration yet; run its adapt.run command again.")
    if not isinstance(model.adapter.transport_, Identity | Affine | ClassFlow):
        raise UserError("Only runs of the methods flow, coral, mean and none can be exported.")
    backbones, free = model.backbones, torch.export.Dim.DYNAMIC
    examples = [torch.rand(2, 3, *backbone.framing.size) for backbone in backbones]
    examples = examples if prepared else [torch.zeros(2, 301, 403, 3, dtype=torch.uint8)]
    names = [INPUT, *(f"{INPUT}_{number}" for number in range(2, len(examples) + 1))]
    axes = ["batch"] if prepared else ["batch", "height", "width"]
    graph = exported(
        Deployed(model, prepared).eval(),
        tuple(examples),
        input_names=names,
        output_names=OUTPUTS,
        dynamic_shapes=(tuple(dict.fromkeys(range(len(axes)), free) for _ in examples),),
    )
    batch = 0
    if isinstance(own := backbones[0], OwnBackbone) and own.graph:
        graph, batch = _with_own_graph(graph, own.graph), own.model.batch
    allow_fixed_batch(graph.model.graph)
    if not prepared:
        keep_float32(graph.model.graph)
    _name_axes(graph.model.graph, axes, batch)
    metadata = {
        "classes": json.dumps(model.classes),
        "preprocessing": json.dumps([_preprocessing(backbone) for backbone in backbones]),
        INPUT: _USAGE[prepared],
    }
    onnx.helper.set_model_props(graph.model, metadata)
    return graph.save(out)


def _check_output(out: Path) -> None:
    """Only an earlier export is ever replaced, and never the user's own ONNX file."""
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise UserError(f"`out` is the ONNX file to write, such as model.onnx, not {out}.")
    if out.is_file() and out.stat().st_size > 0:
        try:
            earlier = onnx.load(out, load_external_data=False)
        except DecodeError:
            earlier = onnx.ModelProto()
        keys = {entry.key for entry in earlier.metadata_props}
        if [value.name for value in earlier.graph.output] != OUTPUTS or not keys >= {"classes", INPUT}:
            raise UserError(f"{out} exists and is not an earlier export; choose another `out`.")


def _with_own_graph(ours: Graph, theirs: Graph) -> Graph:
    """`ours` with `theirs` in the place of its `PLACEHOLDER`, both in the later of their opsets."""
    version = max(map(_opset, (ours.model, theirs.model)))
    try:
        outer, inner = (
            model if _opset(model) == version else onnx.version_converter.convert_version(model, version)
            for model in (ours.model, theirs.model)
        )
    except RuntimeError as error:
        raise UserError(
            f"Your model does not convert to opset {version}; export it in that and run again."
        ) from error
    inner = onnx.compose.add_prefix(inner, "own/")
    nodes = []
    for node in outer.graph.node:
        if f"{node.domain}::{node.op_type}" == PLACEHOLDER:
            nodes.append(onnx.helper.make_node("Identity", node.input, [inner.graph.input[0].name]))
            nodes.extend(inner.graph.node)
            node = onnx.helper.make_node("Identity", [inner.graph.output[0].name], node.output)
        nodes.append(node)
    tensors = [*outer.graph.initializer, *inner.graph.initializer]
    body = onnx.helper.make_graph(nodes, outer.graph.name, outer.graph.input, outer.graph.output, tensors)
    used = {node.domain for node in nodes}
    opsets = {
        entry.domain: entry for entry in (*inner.opset_import, *outer.opset_import) if entry.domain in used
    }
    model = onnx.helper.make_model(
        body, opset_imports=opsets.values(), ir_version=max(outer.ir_version, inner.ir_version)
    )
    return Graph(model, ours.weights | theirs.weights)


def _opset(model: onnx.ModelProto) -> int:
    return next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))


def _name_axes(graph: onnx.GraphProto, names: list[str], batch: int) -> None:
    """The batch stays fixed, if it is in the user's own file."""
    graph.ClearField("value_info")
    for values, count in ((graph.input, len(names)), (graph.output, 1)):
        for sides in (value.type.tensor_type.shape.dim for value in values):
            for side, name in zip(sides, names[:count], strict=False):
                side.dim_param = name
            if batch:
                sides[0].dim_value = batch


def _preprocessing(backbone: Backbone) -> dict[str, Any]:
    """`size`, `side` and `keep_ratio` are enough for a square input; `framing` says everything."""
    framing = backbone.framing
    square = {"size": max(framing.size), "side": max(framing.resized), "keep_ratio": framing.fit != "squash"}
    colours = {key: backbone.model.pretrained_cfg[key] for key in ("mean", "std")}
    return square | {"interpolation": framing.interpolation, **colours, "framing": asdict(framing)}
