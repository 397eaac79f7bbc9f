"""Changes to an exported graph that OpenVINO needs. They use standard operators, and alter no result."""

import onnx
import onnx.parser
from onnx.helper import make_node

_ROTATION = """
rotation (shares, doubt) => (probabilities, unknown)
<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] last = {3},
 int64[1] end = {9223372036854775807}, int64[2] inner = {1, 2}, int64[3] others = {1, 2, 3}> {
    best = ReduceMax(shares, one)
    column = Unsqueeze(doubt, one)
    both = Concat <axis = 1> (best, column, best, column)
    negative = Neg(both)
    zeros = Relu(negative)
    x = Unsqueeze(zeros, inner)
    first = Slice(x, zero, two, last, one)
    second = Slice(x, two, end, last, one)
    mirrored = Neg(second)
    turned = Concat <axis = -1> (mirrored, first)
    cosines = Mul(x, x)
    sines = Mul(turned, x)
    rotated = Add(cosines, sines)
    nothing = ReduceMax <keepdims = 0> (rotated, others)
    nothings = Unsqueeze(nothing, one)
    probabilities = Add(shares, nothings)
    unknown = Add(doubt, nothing)
}"""


def allow_fixed_batch(graph: onnx.GraphProto) -> None:
    """With a fixed batch, OpenVINO 2026.5 crashes on fusing the flow's softmax with the layers around it."""
    weights = {tensor.name for tensor in graph.initializer}
    mixed = {node.input[0] for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights}
    for at, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Softmax" and (result := node.output[0]) in mixed:
            node.op_type, node.output[0] = "LogSoftmax", f"{result}/log"
            graph.node.insert(at + 1, make_node("Exp", node.output, [result]))


def keep_float32(graph: onnx.GraphProto) -> None:
    """OpenVINO takes bfloat16 where a processor has it, and ONNX has no way to ask for float32.

    But it spares everything that leads to the angles of a rotary position embedding. So the outputs
    `probabilities` and `unknown` become the angles of one, whose result is zero and is added to them.
    """
    end = onnx.compose.add_prefix_graph(
        onnx.parser.parse_graph(_ROTATION), "float32/", rename_inputs=False, rename_outputs=False
    )
    names = {new.name: old.name for new, old in zip(end.output, end.input, strict=True)}
    for node in graph.node:
        for tensors in (node.input, node.output):
            tensors[:] = [names.get(name, name) for name in tensors]
    summed = {name for node in graph.node if node.op_type == "Add" for name in node.input}
    nodes = [step for node in graph.node for step in _apart_from_bias(node, summed)]
    graph.ClearField("node")
    graph.node.extend([*nodes, *end.node])
    graph.initializer.extend(end.initializer)


def _apart_from_bias(node: onnx.NodeProto, summed: set[str]) -> list[onnx.NodeProto]:
    """OpenVINO no longer spares a product that it has merged with its bias. A boundless Clip parts them."""
    result, is_scaled = node.output[0], any(each.name == "beta" and each.f != 1 for each in node.attribute)
    product, clipped = f"{result}/product", f"{result}/clipped"
    if node.op_type == "MatMul" and result in summed:
        after = [make_node("Clip", [product], [result])]
    elif node.op_type == "Gemm" and any(node.input[2:]) and not is_scaled:
        after = [
            make_node("Clip", [product], [clipped]),
            make_node("Add", [clipped, node.input.pop()], [result]),
        ]
    else:
        return [node]
    node.output[0] = product
    return [node, *after]
