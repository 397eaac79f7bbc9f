"""Bring what an earlier release stored up to this release's format. Reading changes no file."""

import hashlib
import re
from typing import Any

FORMAT = 4
_SCHEDULE = ("steps", "batch", "rate", "betas", "weight_decay", "shape", "warmup", "clip", "average")
_CHECKPOINT_NAMES = {
    "task/eyes.": "task/discriminator.networks.",
    "task/heads.": "task/discriminator.heads.",
    "task/leash.": "task/constraint.",
}


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 2 describes the flows and stages of every kind of run in the same words.

    Format 3 adds weights in 8 bits, and format 4 new kinds of files and weights. Neither changes what
    was there.
    """
    if manifest["format"] == 1 and manifest["kind"] in _FROM_FORMAT_1:
        _FROM_FORMAT_1[manifest["kind"]](manifest["config"], manifest["stages"])
    return manifest | {"format": FORMAT}


def migrate_data(note: dict[str, Any]) -> dict[str, Any]:
    """In format 1, a generation run's data.json has a schema of its own."""
    return note if "origin" in note else {"origin": {"target": note["name"], "data_root": note["root"]}}


def migrate_tensor_name(name: str) -> str:
    """A checkpoint's tensor, by the name that its module has now."""
    for old, new in _CHECKPOINT_NAMES.items():
        name = name.replace(old, new)
    return name


def _nest_schedule(stage: dict[str, Any]) -> None:
    schedule = {name: stage.pop(name) for name in (*_SCHEDULE, "micro_batch", "precision") if name in stage}
    stage["schedule"] = schedule if schedule["steps"] else None


def _generation(config: dict[str, Any], stages: dict[str, Any]) -> None:
    config["noise"] = 1.0
    for stage in stages.values():
        _nest_schedule(stage)
        stage["parent"] = stage.pop("teacher", None)
        if stage["parent"] is None:
            stage["path"] = config["path"]
        else:
            names = {"count": "pairs", "solver_steps": "pair_steps", "solver": "pair_solver"}
            stage["pairs"] = {new: stage.pop(old) for new, old in names.items()}
            stage["pairs"]["real_share"] = stage.pop("real_share")


def _translation(config: dict[str, Any], stages: dict[str, Any]) -> None:
    config |= {"shape": [3, config["size"], config["size"]], "sample_steps": 100}
    for name, stage in stages.items():
        stage["parent"] = stage.pop("from")
        if name == "classifier":
            stage["auxiliary"] = True
        if name == "distill":
            stage |= {"k": 1, "constraint_from": stage.pop("leash_from", None)}
            stage["critic"]["networks"] = stage["critic"].pop("eyes")


def _toy(config: dict[str, Any], stages: dict[str, Any]) -> None:
    config |= {"shape": [2], "noise": 0.0, "sample_steps": 100}
    for name, stage in stages.items():
        _nest_schedule(stage)
        if name == "vp":
            stage["path"] = "unscaled-vp"
        elif (number := int(name.removeprefix("round-"))) > 1:
            stage |= {"parent": f"round-{number - 1}", "pairs": {"count": 10_000, "solver_steps": 100}}


def without_paths(config: dict[str, Any]) -> dict[str, Any]:
    """An adaptation's settings with its inputs' names, and a digest of where they lie."""
    places = ascii([config["dataset"], *config["source"], config["target"]]).encode()
    names = {key: _name(config[key]) for key in ("dataset", "target", "weights") if config.get(key)}
    names |= {
        "source": [_name(path) for path in config["source"]],
        "input_paths": hashlib.sha256(places).hexdigest()[:12],
    }
    return config | names


def _name(path: object) -> Any:
    return re.split(r"[/\\]", str(path))[-1]


def _adapt(config: dict[str, Any], stages: dict[str, Any]) -> None:
    config |= without_paths(config)


_FROM_FORMAT_1 = {"adapt": _adapt, "generation": _generation, "translation": _translation, "toy": _toy}
