"""Cut a classifier's graph at its last linear layer, into a backbone and a linear head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor, nn

from adapt.own.graph import Graph
from adapt.own.graph_module import GraphModule
from adapt.own.model import OwnBackbone, linear_head
from adapt.own.preprocessing import Preprocessing
from shared.errors import UserError
from shared.messages import log

MOST_FEATURES = 16_384
_LINEAR = {"Gemm", "MatMul", "Conv"}
_LINKS = {"Softmax", "LogSoftmax", "Sigmoid"}
_PASSING = {"Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Reshape", "Flatten", "Squeeze"}
_CPU = torch.device("cpu")


def cut(
    graph: Graph, name: str, preprocessing: Preprocessing, sample: Tensor
) -> tuple[OwnBackbone, nn.Linear]:
    """`sample` is a batch of real images as the graph gets them, on which both halves are checked.

    The head is measured and not read: whatever follows the features is run on each unit vector. That takes
    in a temperature, a norm or an average of two heads. If it is not linear, the logits serve as features.
    """
    producers = {output: node for node in graph.model.graph.node for output in node.output}
    inputs = list(graph.model.graph.input)
    images = GraphModule(graph).batches(sample)
    logits = _before_link(_scores(graph, images[0], name), producers)
    features, shapes = _frontier(logits, producers, inputs[0].name)
    nodes = graph.model.graph.node
    norms = [node.output[0] for node in nodes if node.op_type == "LayerNormalization"]
    maps, tokens = [node.input[0] for node in nodes if _downsamples(node)][-1:], norms[len(norms) // 2 :][:1]
    names = [logits, *features, *shapes, *maps, *tokens]
    session = graph.between(inputs, names).session(_CPU)
    passes = [dict(zip(names, session.run(names, {inputs[0].name: part}), strict=True)) for part in images]

    def rows(tensors: Sequence[str]) -> Tensor:
        parts = [np.hstack([found[n].reshape(len(images[0]), -1) for n in tensors]) for found in passes]
        return torch.from_numpy(np.concatenate(parts)).float()

    expected, head = rows([logits]), None
    if features and (x := rows(features)).shape[1] <= MOST_FEATURES:
        if not x.isfinite().all():
            raise UserError(f"{name} gives NaN or infinite values; use an earlier checkpoint.")
        weight, bias = _measured(
            graph, {n: passes[0][n] for n in (*features, *shapes)}, features, logits, len(images[0])
        )
        head = linear_head(weight, bias, name)
        tolerance = 1e-3 if passes[0][logits].itemsize >= 4 else 2e-2
        if (x @ weight.T + bias - expected).abs().max() > tolerance * expected.abs().max():
            head = None
    if head is None:
        log.warning(f"{name} does not end in a linear layer, so its scores serve as features and gain less.")
        features, width = [logits], expected.shape[1]
        head = linear_head(torch.eye(width), torch.zeros(width), name)
    shape, width = {tap: passes[0][tap].shape for tap in (*maps, *tokens)}, head.in_features
    taps = [(tap, 1, shape[tap][1]) for tap in maps if shape[tap][1] > 3]
    taps += [(tap, -1, shape[tap][-1]) for tap in tokens if shape[tap][0] == len(images[0])]
    joined = _joined(
        graph.between(inputs, [*features, *(tap[0] for tap in taps[:1])]), features, width, taps[:1]
    )
    return OwnBackbone(name, GraphModule(joined), preprocessing, {"width": width}), head


def _downsamples(node: onnx.NodeProto) -> bool:
    """As `shared.nets.taps.find_tap` asks of a module."""
    strides = next((attribute.ints for attribute in node.attribute if attribute.name == "strides"), [1])
    return node.op_type in ("Conv", "MaxPool", "AveragePool") and max(strides) == 2


def _scores(graph: Graph, images: np.ndarray, name: str) -> str:
    """Of several outputs, the narrowest with one row of floats for each image. Others are embeddings."""
    outputs, (source,) = [value.name for value in graph.model.graph.output], graph.model.graph.input
    values = graph.session(_CPU).run(outputs, {source.name: images})
    widths = {
        output: value.size // len(images)
        for output, value in zip(outputs, values, strict=True)
        if isinstance(value, np.ndarray)
        and value.dtype.kind == "f"
        and value.size >= len(images)
        and value.size // len(images) in (1, *value.shape)
    }
    if not widths:
        raise UserError(f"{name} has no output with a score for each class; it must be an image classifier.")
    return min(widths, key=lambda output: (widths[output] == 1, widths[output]))


def _before_link(tensor: str, producers: dict[str, onnx.NodeProto]) -> str:
    """The logits, if `tensor` is probabilities or a copy of them."""
    logits = tensor
    while (node := producers.get(tensor)) and node.op_type in _LINKS | _PASSING:
        tensor = node.input[0]
        logits = logits if node.op_type == "DequantizeLinear" else tensor
    return logits


def _frontier(logits: str, producers: dict[str, onnx.NodeProto], image: str) -> tuple[list[str], list[str]]:
    """What enters the linear layers nearest to `logits`, and the shapes that the steps after them read."""
    varying = {image}
    for node in producers.values():
        if node.op_type != "Shape" and varying.intersection(node.input):
            varying.update(node.output)
    features, shapes, seen, waiting = {}, {}, set(), [logits]
    while waiting:
        if (tensor := waiting.pop()) == image:
            return [], []
        if tensor in seen or tensor not in producers:
            continue
        seen.add(tensor)
        node = producers[tensor]
        if node.op_type == "Shape":
            shapes[tensor] = True
        elif node.op_type in _LINEAR and node.input[0] in varying:
            features[node.input[0]] = True
        else:
            waiting.extend(node.input)
    return list(features), list(shapes)


def _measured(
    graph: Graph, example: dict[str, Any], features: list[str], logits: str, batch: int
) -> tuple[Tensor, Tensor]:
    """The weight and bias from `features` to `logits`. `example` has a batch of each tensor on the way."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in example.items()
    ]
    session = graph.between(inputs, [logits]).session(_CPU)
    ends = np.cumsum([example[name].size // batch for name in features])
    step, found = 256, []  # Long steps, because the bias that is taken off again costs precision.
    for start in range(0, ends[-1] + 1, batch):
        parts = np.hsplit(step * np.eye(batch, ends[-1], start - 1), ends[:-1])
        probes = {
            n: p.reshape(example[n].shape).astype(example[n].dtype)
            for n, p in zip(features, parts, strict=True)
        }
        found.append(session.run(None, example | probes)[0].reshape(batch, -1))
    scores = torch.from_numpy(np.concatenate(found)[: ends[-1] + 1]).float()
    return (scores[1:] - scores[0]).T / step, scores[0]


def _joined(graph: Graph, features: list[str], width: int, taps: list[tuple[str, int, int]]) -> Graph:
    """With one float32 output: the `features`, which are `width` wide, then each channel's mean of `taps`.

    A tap is a tensor's name, the axis of its channels and their number.
    """
    body = graph.model.graph

    def added(operator: str, inputs: list[str], **attributes: Any) -> str:
        body.node.append(helper.make_node(operator, inputs, [name := f"cut/{len(body.node)}"], **attributes))
        return name

    parts = list(features)
    for tap, axis, channels in taps:
        if axis == -1:
            shape = added(
                "Constant", [], value=onnx.numpy_helper.from_array(np.array([0, -1, channels], np.int64))
            )
            tap = added("Transpose", [added("Reshape", [tap, shape])], perm=[0, 2, 1])
        parts.append(added("GlobalAveragePool", [tap]))
        width += channels
    rows = [added("Cast", [added("Flatten", [part])], to=onnx.TensorProto.FLOAT) for part in parts]
    body.ClearField("output")
    body.output.append(
        helper.make_tensor_value_info(added("Concat", rows, axis=1), onnx.TensorProto.FLOAT, [None, width])
    )
    return graph
