"""The user's model as a backbone with its preprocessing, and a linear head with its classes."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from adapt.own.preprocessing import Preprocessing, Recipe
from shared.errors import UserError
from shared.nets.backbones import Backbone
from shared.nets.taps import middle_norm, sketch

if TYPE_CHECKING:  # Importing onnx takes half a second, which only a graph should cost.
    from adapt.own.graph import Graph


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
            from adapt.own.graph import Graph
            from adapt.own.graph_module import GraphModule

            graph = Graph.from_tensors(tensors)
            return cls(header["name"], GraphModule(graph), preprocessing, header["design"])
        backbone = cls.of_timm(header["design"], preprocessing)
        backbone.load_state_dict(tensors)
        return backbone

    def stored(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Its tensors, and a header for them."""
        header = {"design": self.design, "preprocessing": asdict(self.preprocessing)}
        return self.graph.as_tensors() if self.graph else self.state_dict(), header

    @property
    def graph(self) -> Graph | None:
        return None if "architecture" in self.design else self.model.graph

    def forward(self, images: Tensor) -> Tensor:
        features = self.model(self.normalise(images)[:, : self.channels]).flatten(1)
        return features[:, : self.design.get("width")]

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
