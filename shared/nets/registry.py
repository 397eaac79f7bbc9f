"""Every network that a run can store. A file's header describes its network, so loading needs no flags."""

from dataclasses import asdict
from typing import Any, get_type_hints

from torch import nn

from shared.errors import UserError
from shared.nets.anchors import AnchorField
from shared.nets.diffusion import DiffusionField
from shared.nets.domain_classifier import CodeClassifier, DomainClassifier
from shared.nets.grid import GridField
from shared.nets.local_field import LocalField, TokenClassifier
from shared.nets.mlp import MLP
from shared.nets.renderer import Renderer
from shared.nets.subject import Subject
from shared.nets.token_decoder import TokenDecoder
from shared.nets.token_encoder import TokenEncoder
from shared.nets.token_field import TokenField
from shared.nets.unet import UNet

NETWORKS: dict[str, Any] = {
    "mlp": MLP,
    "unet": UNet,
    "diffusion": DiffusionField,
    "classifier": DomainClassifier,
    "anchors": AnchorField,
    "grid": GridField,
    "token encoder": TokenEncoder,
    "token decoder": TokenDecoder,
    "token field": TokenField,
    "code classifier": CodeClassifier,
    "subject": Subject,
    "local field": LocalField,
    "token classifier": TokenClassifier,
    "renderer": Renderer,
}
"""By the name in the header. Each takes a frozen dataclass and keeps it as `config`."""


def describe_network(network: Any) -> dict[str, Any]:
    name = next(name for name, kind in NETWORKS.items() if type(network) is kind)
    return {"network": name, "config": asdict(network.config)}


def build_network(description: dict[str, Any]) -> nn.Module:
    """An untrained network, from what `describe_network` said of it."""
    if (kind := NETWORKS.get(description.get("network", ""))) is None:
        raise UserError("The file holds no network that this release knows; upgrade Straightflow.")
    settings = {k: tuple(v) if isinstance(v, list) else v for k, v in description["config"].items()}
    return kind(get_type_hints(kind.__init__)["config"](**settings))
