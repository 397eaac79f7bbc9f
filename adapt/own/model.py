"""The user's model as a backbone with its preprocessing, and a linear head with its classes."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from adapt.own.graph import Graph
from adapt.own.preprocessing import Preprocessing, Recipe
from shared.devices import chosen_device
from shared.errors import UserError
from shared.nets.backbones import Backbone
from shared.nets.taps import middle_norm, sketch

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


class OwnBackbone(Backbone):
    """`model` is a `GraphModule`, whose `design` has the features' `width`, or a timm model.

    The `design` of that has its `architecture` and `arguments`.
    """

    def __init__(self, name: str, model: Any, preprocessing: Preprocessing, design: dict[str, Any]) -> None:
        self.design, self.preprocessing = design, preprocessing
        self.channels: int = design.get("arguments", {}).get("in_chans", 3)
        model.pretrained_cfg = {"mean": preprocessing.mean, "std": preprocessing.std}
        super().__init__(name, recorded=True, model=model, framing=preprocessing.framing)

    @classmethod
    def of_timm(cls, design: dict[str, Any], preprocessing: Preprocessing) -> Self:
        """Without weights at first."""
        import timm

        model = timm.create_model(design["architecture"], **design["arguments"] | {"num_classes": 0})
        return cls(design["architecture"], model, preprocessing, design)

    @classmethod
    def from_stored(cls, tensors: dict[str, Tensor], header: Mapping[str, Any]) -> Self:
        if "preprocessing" in header:
            preprocessing = Preprocessing.from_json(header["preprocessing"])
        else:  # Formats 2 and 3 have it in timm's terms.
            preprocessing = Recipe().with_timm(header["design"]["preprocessing"]).preprocessing
        if "graph" in tensors:
            arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
            graph = Graph(onnx.load_from_string(arrays.pop("graph").tobytes()), arrays)
            return cls(header["name"], GraphModule(graph), preprocessing, header["design"])
        backbone = cls.of_timm(header["design"], preprocessing)
        backbone.load_state_dict(tensors)
        return backbone

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Its tensors, and a header for them."""
        header = {"design": self.design, "preprocessing": asdict(self.preprocessing)}
        if self.graph is None:
            return self.state_dict(), header
        arrays = self.graph.weights | {"graph": np.frombuffer(self.graph.model.SerializeToString(), np.uint8)}
        return {name: torch.tensor(array) for name, array in arrays.items()}, header

    @property
    def graph(self) -> Graph | None:
        return self.model.graph if isinstance(self.model, GraphModule) else None

    def forward(self, images: Tensor) -> Tensor:
        return self.model(self.normalise(images)[:, : self.channels]).flatten(1)[
            :, : self.design.get("width")
        ]

    def with_inner(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.graph is None:
            return super().with_inner(images)
        both, width = self.model(self.normalise(images)), self.design["width"]
        return both[:, :width], sketch(both[:, width:])

    def _tap(self, images: Tensor) -> str | None:
        return super()._tap(images) or middle_norm(self)

    def fingerprint(self) -> str:
        return self.graph.model.SerializeToString().hex() if self.graph else super().fingerprint()

    def using(self, preprocessing: Preprocessing) -> Self:
        """The same weights behind another preprocessing."""
        model = copy.copy(self.model)
        return type(self)(self.name, model, preprocessing, self.design)


@dataclass(frozen=True)
class OwnModel:
    backbone: OwnBackbone
    head: nn.Linear | None
    classes: list[str] | None = None
    recipe: Recipe | None = None
    """The preprocessing in the terms of the flags, unless it came from the user's transform."""
    guessed: tuple[str, ...] = ()
    """The settings that nothing has stated or confirmed. With any, this may not be the user's model."""
    evidence: tuple[str, ...] = ()
    """Sentences on what was checked."""

    @property
    def record(self) -> dict[str, Any]:
        """What a run keeps and reports of how far this is the user's model."""
        return {
            "confirmed": not self.guessed,
            "missing": list(self.guessed),
            "preprocessing": str(self.backbone.preprocessing),
            "evidence": list(self.evidence),
        }


def linear_head(weight: Tensor, bias: Tensor, file: str | Path) -> nn.Linear:
    """`weight` is (outputs, features). A single output is the second class's log odds."""
    if not (weight.isfinite().all() and bias.isfinite().all()):
        raise UserError(f"The last layer of {file} holds NaN or infinite values; use an earlier checkpoint.")
    if len(weight) == 1:
        weight, bias = (torch.cat([0 * part, part]) for part in (weight, bias))
    head = nn.utils.skip_init(nn.Linear, weight.shape[1], len(weight))
    head.load_state_dict({"weight": weight, "bias": bias})
    return head.requires_grad_(False)
