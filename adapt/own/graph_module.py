"""An ONNX graph as a torch module, so that it serves wherever a timm model does."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from adapt.own.graph import Graph
from shared.devices import chosen_device

PLACEHOLDER = "straightflow::OwnModel"
"""The node that stands for a `GraphModule` in an export, until its graph is put in."""


class GraphModule(nn.Module):
    """A graph from images (B, channels, height, width) to their features, followed by the inner ones.

    The graph itself may want channels last, another type or a fixed batch.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.input = graph, graph.model.graph.input[0]
        kind = onnx.helper.tensor_dtype_to_np_dtype(self.input.type.tensor_type.elem_type)
        self.dtype = torch.from_numpy(np.empty(0, kind)).dtype
        self.batch, *shape = (max(0, side.dim_value) for side in self.input.type.tensor_type.shape.dim)
        self.channels_last = shape[0] not in (1, 3) and shape[2] in (1, 3)
        self.channels, *sides = [shape[2], *shape[:2]] if self.channels_last else shape
        self.channels, self.size = self.channels or 3, tuple(sides) if all(sides) else None

    @cached_property
    def session(self) -> Any:
        return self.graph.session(chosen_device())

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            shape = (x.shape[0], self.graph.model.graph.output[0].type.tensor_type.shape.dim[1].dim_value)
            return torch.onnx.ops.symbolic(
                PLACEHOLDER, [self._converted(x)], dtype=torch.float32, shape=shape
            )
        try:
            parts = [self.session.run(None, {self.input.name: part})[0] for part in self.batches(x)]
        except Exception as error:  # onnxruntime's errors share no other base class.
            raise RuntimeError(str(error)) from error
        return torch.from_numpy(np.concatenate(parts)[: len(x)]).to(x.device)

    def batches(self, x: Tensor) -> list[np.ndarray]:
        """`x` as the graph takes it. A last batch that is too short is filled with repeats."""
        images, batch = self._converted(x).cpu().numpy(), self.batch or len(x)
        images = np.resize(images, (len(x) + -len(x) % batch, *images.shape[1:]))
        return np.split(images, len(images) // batch)

    def _converted(self, x: Tensor) -> Tensor:
        x = x[:, : self.channels].permute(0, 2, 3, 1) if self.channels_last else x[:, : self.channels]
        return (x if self.dtype.is_floating_point else x.round()).to(self.dtype)

    def __deepcopy__(self, memo: object) -> Self:
        return self
