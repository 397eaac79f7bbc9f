"""The adapters by name, and their files."""

from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from adapt.estimators import baselines
from adapt.estimators.base import Adapter
from adapt.estimators.flow import FlowAdapter
from adapt.estimators.transport_maps import Affine, ClassFlow, GridFlow, Identity, SubspaceFlow, Uncalibrated
from adapt.features.classifier import SourceClassifier, TorchClassifier
from adapt.features.projection import Projection
from adapt.labelling.decision import Decision
from adapt.uncertainty.answers import Answers
from adapt.uncertainty.calibration import Calibrator
from shared.devices import choose_device
from shared.errors import UserError
from shared.nets.registry import build_network, describe_network
from shared.runs.tensors import load_tensors, save_tensors

METHODS: dict[str, type[Adapter]] = {
    "flow": FlowAdapter,
    "paper": baselines.PaperAdapter,
    "ot": baselines.TransportAdapter,
    "coral": baselines.CoralAdapter,
    "mean": baselines.MeanShiftAdapter,
    "none": baselines.SourceOnly,
}
FILE = "adapter.safetensors"
FORMAT = 3
_PARTS: dict[str, type] = {  # These names are part of the file format.
    "projection": Projection,
    "stay": Identity,
    "affine": Affine,
    "one_step_flow": ClassFlow,
    "subspace_flow": SubspaceFlow,
    "grid_flow": GridFlow,
    "calibrator": Calibrator,
    "answers": Answers,
}


def make_adapter(
    name: str, classifier: Any = None, seed: int = 0, device: str = "auto", **options: Any
) -> Adapter:
    """An unfitted adapter. `Adapter` describes the arguments."""
    if name not in METHODS:
        raise UserError(f"There is no method '{name}'; choose from {', '.join(METHODS)}.")
    return METHODS[name](classifier, seed=seed, device=device, **options)


def save_adapter(adapter: Adapter, folder: Path | str) -> None:
    """Write a fitted adapter into `folder`. Of the user's own classifiers, only `nn.Linear` is stored."""
    check_is_fitted(adapter)
    tensors: dict[str, Any] = {}
    is_ours = isinstance(adapter.classifier_, SourceClassifier | TorchClassifier)
    scores = adapter.classifier_.scores_ if is_ours else None
    is_calibrated = isinstance(adapter.calibrator_, Calibrator)
    header = {
        "format": FORMAT,
        "method": next(name for name, kind in METHODS.items() if isinstance(adapter, kind)),
        "seed": int(adapter.seed),
        "steps": adapter.steps,
        "features": adapter.n_features_in_,
        "classes": adapter.classes_.tolist(),
        "decision": asdict(adapter.decision_),
        "mover": _pack(adapter.transport_, "mover", tensors),
        "classifier": _pack(scores, "classifier", tensors) if scores else None,
        "calibrator": _pack(adapter.calibrator_, "calibrator", tensors) if is_calibrated else None,
        "answers": _pack(adapter.answers_, "answers", tensors),
        "estimated_accuracy": adapter.estimated_accuracy_,
        "own_probabilities": adapter.own_probabilities_,
        "review_order": adapter.review_order_.tolist(),
        "columns": list(getattr(adapter, "feature_names_in_", ())),
    }
    save_tensors(Path(folder) / FILE, tensors, header)


def load_adapter(folder: Path | str, device: str = "auto", classifier: Any = None) -> Adapter:
    """The adapter saved in `folder`. One that was fitted with your own classifier needs it again."""
    path, place = Path(folder) / FILE, choose_device(device)
    tensors, header = load_tensors(path)
    if header.get("format") not in range(1, FORMAT + 1):
        raise UserError(f"{path} is not an adapter that this release can read; upgrade Straightflow.")
    adapter = make_adapter(header["method"], classifier, header["seed"], device, steps=header["steps"])
    adapter.n_features_in_ = header["features"]
    classes = np.array(header["classes"])
    if classifier is None:
        if header["classifier"] is None:
            raise UserError(f"{path} was fitted with your own classifier; pass it to load_adapter.")
        classifier = SourceClassifier()
        classifier.scores_ = _unpack(header["classifier"], "classifier", tensors, place)
        classifier.classes_, classifier.n_features_in_ = classes, header["features"]
    adapter.classifier_, adapter.classes_ = classifier, np.asarray(getattr(classifier, "classes_", classes))
    adapter.decision_ = Decision(**header["decision"] | {"evidence": tuple(header["decision"]["evidence"])})
    adapter.transport_ = _unpack(header["mover"], "mover", tensors, place)
    calibrator, answers = header.get("calibrator"), header.get("answers")
    adapter.calibrator_ = Uncalibrated(adapter.transport_, classifier)
    if calibrator:
        adapter.calibrator_ = _unpack(calibrator, "calibrator", tensors, place)
    adapter.answers_ = _unpack(answers, "answers", tensors, place) if answers else Answers()
    adapter.estimated_accuracy_ = header.get("estimated_accuracy")
    adapter.own_probabilities_ = header.get("own_probabilities", False)
    adapter.review_order_ = np.array(header.get("review_order", ()), int)
    if header.get("columns"):
        adapter.feature_names_in_ = np.array(header["columns"], dtype=object)
    return adapter


def _pack(value: Any, key: str, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Describe `value` for a JSON header, and add its tensors to `tensors` under `key`."""
    if isinstance(value, Tensor):
        tensors[key] = value
        return {"tensor": True}
    if isinstance(value, nn.Module):
        tensors.update(value.state_dict(prefix=f"{key}."))
        return describe_network(value)
    if is_dataclass(value):
        members = {f.name: _pack(getattr(value, f.name), f"{key}.{f.name}", tensors) for f in fields(value)}
        return {"part": next(n for n, kind in _PARTS.items() if type(value) is kind), "members": members}
    return {"value": value}


def _unpack(description: dict[str, Any], key: str, tensors: dict[str, Tensor], device: torch.device) -> Any:
    """The inverse of `_pack`. Networks go to `device`; all else stays on the CPU."""
    if "tensor" in description:
        return tensors[key]
    if "network" in description:
        network = build_network(description)
        network.load_state_dict({name: tensors[f"{key}.{name}"] for name in network.state_dict()})
        return network.to(device).eval().requires_grad_(False)
    if "part" in description:
        members = description["members"].items()
        values = {name: _unpack(member, f"{key}.{name}", tensors, device) for name, member in members}
        return _PARTS[description["part"]](**values)
    return description["value"]
