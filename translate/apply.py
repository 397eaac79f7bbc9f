"""`python -m translate.apply RUN INPUT... --out DIR`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from shared.choices import Solver
from shared.cli import main
from shared.errors import UserError, require_positive
from shared.messages import log
from translate.names import parse_box


@dataclass(frozen=True)
class Options:
    """Translate images. Each keeps its size, and has its subject or its whole scene changed."""

    run: Positional[str]
    """A run's folder, or a bundled model such as cat2dog or horse2zebra."""
    inputs: Positional[tuple[Path, ...]]
    """Images, and folders of images."""
    out: Path = Path("out")
    """The folder to write to."""
    format: Literal["png", "jpg"] = "png"
    """png keeps every value that is not changed. jpg is several times smaller."""
    strength: float = 1.0
    """How much of the way to go, from 0 to 1."""
    seed: int = 0
    """Another seed gives another result."""
    box: tuple[str, ...] = ()
    """LEFT TOP RIGHT BOTTOM, in pixels: the place to translate, with no search for it."""
    all: bool = False
    """Change every subject of a photo, and not only the best match."""
    crop: bool = False
    """Write the translated square alone, at the model's size."""
    reverse: bool = False
    """Go from the target domain to the source domain."""
    trajectory: bool = False
    """Also write each path, as a strip and as an animation."""
    sheet: bool = False
    """Also write before-and-after.png, of the first 48 images."""
    stage: str | None = None
    """flow, reflow or distill. By default the last that the run has."""
    steps: int | None = None
    """Solver steps for flow and reflow. By default 16 on tokens and 100 on pixels."""
    solver: Solver = "euler"
    """The solver for flow and reflow."""
    device: str = "auto"
    """auto, cpu, cuda or mps."""


def run(options: Options) -> None:
    require_positive(steps=options.steps)
    if not options.inputs:
        raise UserError("Name at least one image or folder after the model.")
    box = parse_box(" ".join(options.box))

    from translate.files import translate_files
    from translate.model import Translator

    translator = Translator.open(options.run, options.stage, options.device)
    if translator.record.trial:
        log.warning(f"{options.run} is a trial run, so its pictures are poor; train without --steps.")
    outcome = translate_files(
        translator,
        options.inputs,
        options.out,
        options.steps,
        options.solver,
        reverse=options.reverse,
        trajectory=options.trajectory,
        sheet=options.sheet,
        jpeg=options.format == "jpg",
        seed=options.seed,
        strength=options.strength,
        box=box,
        crop=options.crop,
        all=options.all,
    )
    outputs = list(outcome.written.values())
    where = outputs[0] if len(outputs) == 1 else f"{len(outputs)} images to {options.out}"
    left_out = f"; left out {len(outcome.skipped)}" if outcome.skipped else ""
    print(f"Wrote {where} (stage {translator.stage}){left_out}.")
    if outcome.sheet:
        print(f"Before and after: {outcome.sheet}")


if __name__ == "__main__":
    main(Options, run)
