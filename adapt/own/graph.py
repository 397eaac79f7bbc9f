"""An ONNX model of any size, with its weights kept apart from its structure. It holds no code."""

import hashlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import torch
from onnx.external_data_helper import set_external_data

from shared.runs.atomic import atomic_path

OPSET = 18
LARGEST_FILE = 2**31 - 2**24
"""The bytes of weights that fit in one file: protobuf's limit, less room for the structure."""
_INLINE_BYTES = 1024


@dataclass(frozen=True)
class Graph:
    """The large initializers of `model` name their bytes in `weights`, by a digest of them."""

    model: onnx.ModelProto
    weights: dict[str, np.ndarray]

    @classmethod
    def of(cls, model: onnx.ModelProto) -> Self:
        """Take the weights out of `model`, which is used up."""
        weights = {}
        for tensor in model.graph.initializer:
            if len(data := tensor.raw_data) > _INLINE_BYTES:
                weights[key := hashlib.sha256(data).hexdigest()[:32]] = np.frombuffer(data, np.uint8)
                set_external_data(tensor, key, 0, len(data))
                tensor.ClearField("raw_data")
        _drop_traces(model)
        return cls(onnx.load_from_string(model.SerializeToString()), weights)  # Only a copy frees memory.

    @classmethod
    def from_tensors(cls, tensors: dict[str, torch.Tensor]) -> Self:
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        return cls(onnx.load_from_string(arrays.pop("graph").tobytes()), arrays)

    def as_tensors(self) -> dict[str, torch.Tensor]:
        """The bytes of the weights and of the structure, as a run stores them."""
        arrays = self.weights | {"graph": np.frombuffer(self.model.SerializeToString(), np.uint8)}
        return {name: torch.tensor(array) for name, array in arrays.items()}

    def copy_of_model(self) -> onnx.ModelProto:
        return onnx.load_from_string(self.model.SerializeToString())

    def between(self, inputs: list[onnx.ValueInfoProto], outputs: list[str]) -> Graph:
        """The part that computes the tensors `outputs` from `inputs`."""
        model, given, needed = self.copy_of_model(), {value.name for value in inputs}, set(outputs)
        nodes = []
        for node in reversed(self.model.graph.node):
            if (needed - given).intersection(node.output):
                nodes.append(node)
                needed.update(_inputs(node))
        tensors = [tensor for tensor in self.model.graph.initializer if tensor.name in needed]
        results = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs)]
        model.graph.CopyFrom(onnx.helper.make_graph(nodes[::-1], "model", inputs, results, tensors))
        return Graph(model, {key: self.weights[key] for key in filter(None, map(_key, tensors))})

    def session(self, device: torch.device) -> Any:
        """An onnxruntime session, on CUDA if that is `device` and onnxruntime-gpu is installed."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if data := list(self.weights.values()):
            options.add_external_initializers_from_files_in_memory([*self.weights], data, [*map(len, data)])
        providers: list[Any] = ["CPUExecutionProvider"]
        if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.index or 0, "use_tf32": 0}))
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options, providers)

    def save(self, path: Path) -> list[Path]:
        """Write one file or, over 2 GB, a second with the weights beside it. Return those written."""
        model, beside = self.copy_of_model(), path.with_name(f"{path.name}.data")
        tensors = [(tensor, self.weights[key]) for tensor in model.graph.initializer if (key := _key(tensor))]
        is_large = sum(len(data) for _, data in tensors) > LARGEST_FILE
        if is_large:
            with atomic_path(beside) as partial, partial.open("wb") as file:
                for tensor, data in tensors:
                    place = {"location": beside.name, "offset": file.tell(), "length": len(data)}
                    for entry in tensor.external_data:
                        entry.value = str(place[entry.key])
                    file.write(data.data)
                    file.write(bytes(-len(data) % 4096))  # Aligned, they can be mapped into memory.
        else:
            for tensor, data in tensors:
                tensor.ClearField("external_data")
                tensor.ClearField("data_location")
                tensor.raw_data = data.tobytes()
        with atomic_path(path) as partial:
            partial.write_bytes(model.SerializeToString())
        return [path, beside] if is_large else [path]


def exported(module: torch.nn.Module, examples: tuple[Any, ...], **options: Any) -> Graph:
    """`torch.onnx.export`, without its warnings about internals that the user can do nothing about."""
    with quietly():
        program = torch.onnx.export(module, examples, opset_version=OPSET, verbose=False, **options)
    assert program is not None
    return Graph.of(program.model_proto)


@contextmanager
def quietly() -> Iterator[None]:
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(logging.NOTSET)


def _key(tensor: onnx.TensorProto) -> str | None:
    return next((entry.value for entry in tensor.external_data if entry.key == "location"), None)


def _inputs(node: onnx.NodeProto) -> Iterator[str]:
    """Those of its branches too, which may read any tensor of the graph around them."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)


def _drop_traces(message: Any) -> None:
    """Exporters note on every node the path of the source file that made it."""
    for description, value in message.ListFields():
        if description.name in ("metadata_props", "doc_string"):
            message.ClearField(description.name)
        elif description.message_type is not None:
            for member in value if description.is_repeated else [value]:
                _drop_traces(member)
