"""What a run says of the user's model: whether it is known to be theirs, and what is missing if not."""

import json
from collections.abc import Mapping
from typing import Any

from shared.errors import UserError
from shared.runs.folder import Run

FILE = "own_model.json"


def read_record(run: Run) -> dict[str, Any] | None:
    """`OwnModel.record`, for a run that has the user's head. Before format 4, `weights` came with a guess."""
    if not run.config.get("own_head"):
        return None
    if not (path := run.folder / FILE).exists():
        missing = ["resize", "interpolation", "mean", "std"] if run.config.get("weights") else []
        return {"confirmed": not missing, "missing": missing, "preprocessing": "as timm does", "evidence": []}
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged; run adapt.run again.") from error


def in_words(record: Mapping[str, Any]) -> str:
    """One note for the terminal and the report."""
    evidence = "".join(f" {sentence}" for sentence in record["evidence"])
    if record["confirmed"]:
        return f"Source only is your model, with images {record['preprocessing']}.{evidence}"
    flags = [f"`{name}`" for name in record["missing"] if name not in ("classes", "preprocessing")]
    doubts, wanted = [], []
    if flags:
        doubts.append(f"its preprocessing is a guess ({record['preprocessing']})")
        listed = " and ".join(filter(None, [", ".join(flags[:-1]), flags[-1]]))
        wanted.append(f"state {listed}, or give your model's own `predictions` for the target")
    if "preprocessing" in record["missing"]:
        doubts.append("it does not make your predictions")
        wanted.append(f"check the weights, and that your images are {record['preprocessing']}")
    if "classes" in record["missing"]:
        doubts.append("the order of its classes is not confirmed")
        wanted.append("name its outputs in their order with `classes`")
    return (
        f"No gain over your model is claimed, because {' and '.join(doubts)}.{evidence} "
        f"To settle it, {'; and '.join(wanted)}."
    )
