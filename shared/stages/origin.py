"""Where a run's images are. The run notes it in data.json, and opens without them."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from shared import processes
from shared.data.datasets.image_sets import (
    ImageSet,
    is_pair_root,
    means_a_folder,
    open_image_pair,
    open_image_set,
)
from shared.data.images import Skipped
from shared.errors import UserError
from shared.runs.atomic import write_json
from shared.runs.folder import Run
from shared.runs.migrations import migrate_data

NOTE = "data.json"


@dataclass(frozen=True)
class Origin:
    """Either `pair`, such as "cat2dog" or a trainA/trainB root, or `source` and `target`.

    Generation has a target alone.
    """

    pair: str | None = None
    source: str | None = None
    target: str | None = None
    data_root: str | None = None

    @classmethod
    def of(cls, run: Run) -> Origin:
        try:
            return cls(**migrate_data(json.loads((run.folder / NOTE).read_bytes()))["origin"])
        except OSError, ValueError, KeyError, TypeError:
            raise UserError(f"{run.folder} does not say where its real images are; name them.") from None

    def note_in(self, run: Run, skipped: Iterable[Skipped] = ()) -> None:
        note = {"origin": asdict(self.absolute()), "skipped": [asdict(entry) for entry in skipped]}
        processes.on_main(lambda: write_json(run.folder / NOTE, note))

    def open(self) -> tuple[ImageSet, ImageSet]:
        if self.pair is not None and (self.source or self.target):
            raise UserError("Give either `pair` or `source` and `target`, not both.")
        if self.source and self.target:
            return open_image_set(self.source, self.root), open_image_set(self.target, self.root)
        if self.pair is not None:
            return open_image_pair(self.pair, self.root)
        for folder in (self.source, self.data_root):
            if folder and not self.target and is_pair_root(Path(folder)):
                return open_image_pair(folder)
        raise UserError("Say what to translate: `pair` cat2dog, or `source` FOLDER `target` FOLDER.")

    @property
    def root(self) -> Path | None:
        return None if self.data_root is None else Path(self.data_root)

    def absolute(self) -> Origin:
        """The same origin, valid from any working folder."""
        pair = str(Path(self.pair).resolve()) if self.pair and is_pair_root(Path(self.pair)) else self.pair
        source, target = (
            str(Path(side).resolve()) if side and means_a_folder(side, self.root) else side
            for side in (self.source, self.target)
        )
        return Origin(pair, source, target, str(self.root.resolve()) if self.root else None)
