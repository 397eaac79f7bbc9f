"""The names that users type. Nothing heavy is imported here, so that `--help` is quick."""

import re
from collections.abc import Sequence
from typing import Literal

from shared.errors import UserError

KIND = "translation"
STAGES = ("classifier", "flow", "reflow", "distill")
_OTHER_STAGES = ("encoder", "decoder", "sketch", "renderer")

Space = Literal["tokens", "scenes", "pixels"]
CouplingName = Literal["plan", "minibatch", "independent"]
DistillLoss = Literal["critic", "l2", "lpips"]


def stage_name(word: str) -> str:
    """A stage by its name or its number from 1."""
    spellings = {"distil": "distill"} | {str(n): stage for n, stage in enumerate(STAGES, 1)}
    name = spellings.get(word.lower(), word.lower())
    if name not in (*STAGES, *_OTHER_STAGES) and not re.fullmatch(r"reflow-\d+", name):
        raise UserError(f"There is no stage '{word}'; the stages are {', '.join(STAGES + _OTHER_STAGES)}.")
    return name


def stage_names(words: Sequence[str]) -> set[str]:
    """The stages in a list, which may use commas. A lone number n means the first n."""
    words = " ".join(words).replace(",", " ").split()
    names = {stage_name(word).partition("-")[0] for word in words}
    if not names:
        raise UserError(f"Name at least one stage of {', '.join(STAGES)}.")
    return set(STAGES[: int(words[0])]) if len(words) == 1 and words[0].isdigit() else names


def parse_box(text: str) -> tuple[float, ...] | None:
    """Four numbers with spaces or commas between them, or None for no text."""
    if not text.strip():
        return None
    try:
        left, top, right, bottom = map(float, text.replace(",", " ").split())
    except ValueError:
        raise UserError(f"A box is four numbers, left, top, right and bottom, not '{text}'.") from None
    return left, top, right, bottom
