"""`python -m translate.pack RUN --out DIR`"""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tyro.conf import Positional

from shared.cli import main
from shared.errors import UserError


@dataclass(frozen=True)
class Options:
    """Copy a run for passing on: its last stage in float16, with no trace of its images or folders."""

    run: Positional[str]
    """A finished translation run."""
    out: Path
    """A new folder."""
    int8: bool = False
    """Store the weights in 8 bits, which about halves the size again."""
    names: tuple[str, str] | None = None
    """What to call the two sets. By default a public dataset's names, or else source and target."""


def run(options: Options) -> None:
    import torch

    from shared.runs.atomic import writing_in
    from shared.runs.networks import load_network, save_network
    from shared.runs.settings import plain
    from shared.stages.origin import NOTE, Origin
    from translate.core.record import Side
    from translate.core.runs import LICENCE, licence_of
    from translate.model import Translator

    translator, out = Translator.open(options.run, device="cpu"), options.out
    source, record = translator.run, translator.record
    if out.exists() and any(out.iterdir()):
        raise UserError(f"{out} is not empty; choose a new --out.")
    origin = Origin.of(source) if (source.folder / NOTE).is_file() else None
    public = origin.pair if origin and origin.pair and not Path(origin.pair).is_absolute() else None
    own = record.source.name, record.target.name
    names = options.names or (own if public or not record.source.content else ("source", "target"))
    sides = {"source": Side(names[0], record.source.images), "target": Side(names[1], record.target.images)}

    out.mkdir(parents=True, exist_ok=True)
    with writing_in(out), TemporaryDirectory(dir=out) as scratch:  # so that a failure leaves `out` empty
        packed = replace(source, folder=Path(scratch), config=source.config | plain(sides))
        packed.write_manifest()
        reduced = torch.int8 if options.int8 else torch.float16
        for stage in (translator.stage, *translator.drawing.stages):
            dtype = torch.float32 if stage == "encoder" else reduced  # so that cached codes serve both copies
            save_network(
                packed.weights(stage), load_network(source.weights(stage), torch.device("cpu")), dtype
            )
        if public:
            Origin(public).note_in(packed)
        if licence := licence_of(source):
            shutil.copyfile(licence, packed.folder / LICENCE)
        for path in list(packed.folder.iterdir()):
            path.rename(out / path.name)
    terms = f" Its terms are in {LICENCE}." if licence else ""
    print(f"Wrote {out}, {sum(path.stat().st_size for path in out.iterdir()) / 1e6:.1f} MB.{terms}")


if __name__ == "__main__":
    main(Options, run)
