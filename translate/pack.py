"""`python -m translate.pack RUN --out DIR`"""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from tyro.conf import Positional

from shared.cli import main
from shared.errors import UserError


@dataclass(frozen=True)
class Options:
    """Copy a run for passing on: its last stage in float16, with no pictures and no paths."""

    run: Positional[str]
    """A finished translation run."""
    out: Path
    """A new folder."""
    int8: bool = False
    """Store the weights in 8 bits, which about halves the size again."""


def run(options: Options) -> None:
    import torch

    from shared.runs.networks import load_network, save_network
    from shared.stages.origin import NOTE, Origin
    from translate.domains import SEEN
    from translate.model import Translator

    translator = Translator.open(options.run, device="cpu")
    source = translator.run
    if options.out.exists() and any(options.out.iterdir()):
        raise UserError(f"{options.out} is not empty; choose a new --out.")
    options.out.mkdir(parents=True, exist_ok=True)
    packed = replace(source, folder=options.out)
    packed.write_manifest()
    shutil.copyfile(source.folder / SEEN, options.out / SEEN)
    reduced = torch.int8 if options.int8 else torch.float16
    for stage in (translator.stage, *translator.drawing.stages):
        dtype = torch.float32 if stage == "encoder" else reduced  # so that cached codes serve both copies
        save_network(packed.weights(stage), load_network(source.weights(stage), torch.device("cpu")), dtype)
    pair = Origin.of(source).pair if (source.folder / NOTE).is_file() else None
    if pair and not Path(pair).is_absolute():
        Origin(pair).note_in(packed)
    print(f"Wrote {options.out}, {sum(path.stat().st_size for path in options.out.iterdir()) / 1e6:.1f} MB.")


if __name__ == "__main__":
    main(Options, run)
