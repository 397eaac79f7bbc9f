"""Domain adaptation: move a new domain's features to where the source's classifier is right.

``FlowAdapter`` is the scikit-learn estimator, ``run_adaptation`` is ``python -m adapt.run``, and
``AdaptedModel`` opens a finished run, which ``export_run`` writes as ONNX.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "FlowAdapter": "adapt.estimators.flow",
    "estimated_accuracy": "adapt.estimators.search",
    "AdaptedModel": "adapt.runs.model",
    "export_run": "adapt.runs.onnx_export",
    "Settings": "adapt.settings",
    "run_adaptation": "adapt.runs.pipeline",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Import on first use, so that a command's ``--help`` does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'adapt' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
