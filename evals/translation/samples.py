"""The images to score: from a run's held-out split, or from two folders."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from evals.translation.options import SIZE
from shared.choices import Solver
from shared.data.images import Skipped, find_images, report_skipped
from shared.data.pixels.batches import spread
from shared.data.pixels.squares import Pixels, load_pixels
from shared.errors import UserError
from shared.messages import progress
from shared.runs.folder import Run
from translate.core.record import Record
from translate.domains import Origin, domains_of, is_seen, knows_its_images
from translate.model import Translator

_MOST_TRAINING = 30_000


@dataclass(frozen=True)
class Samples:
    """uint8 images (N, size, size, 3). Row i of every set of `outputs` was made from row i of `inputs`."""

    inputs: np.ndarray
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    real: np.ndarray | None = None
    """Held-out images of the target domain."""
    training: np.ndarray | None = None
    """The target images that the model was trained on."""
    skipped: list[Skipped] = field(default_factory=list)

    source: np.ndarray | None = None
    """The source images that it was trained on."""

    def with_outputs(
        self, translator: Translator, steps: int | None, solver: Solver, seed: int, name: str | None = None
    ) -> Samples:
        """Add what a user would get for each input."""
        stage = translator.stage
        results = [
            translator.regardless(i, steps, solver, seed=seed) for i in progress(self.inputs, name or stage)
        ]
        cost = round(np.mean([result.evaluations for result in results]))
        name = name or f"{stage}, {cost} evaluation{'s' * (cost > 1)}"
        return replace(self, outputs=self.outputs | {name: np.stack([result.image for result in results])})


def held_out(
    run: Run, limit: int, data_root: str | None = None, moved: Origin | None = None, size: int = SIZE
) -> Samples:
    """Up to `limit` held-out images a domain, less any that the run met in training under another name.

    `data_root` or `moved` say where the images are, if not where the run found them.
    """
    fresh, trained_on, skipped = [], [], []
    for images in domains_of(run, data_root, moved):
        files = spread(images.held_out, limit), spread(images.train, run.config.get("images", _MOST_TRAINING))
        pixels, training = (load_pixels(part, Record.of(run).size) for part in files)
        known, seen = np.zeros(len(pixels.files), bool), np.ones(len(training.files), bool)
        if knows_its_images(run):
            known, seen = (is_seen(part.array, run, training.array) for part in (pixels, training))
        if known.all():
            raise UserError(f"Every held-out image of {images.name} is also a training image.")
        copies = [Skipped(str(pixels.files[row]), "also a training image") for row in np.flatnonzero(known)]
        report_skipped(copies)
        skipped += pixels.skipped + copies + training.skipped
        fresh.append(load_pixels(pixels.files, size).array[~known])
        large = load_pixels(training.files, size).array
        trained_on.append(large if seen.all() else large[seen] if seen.any() else None)
    return Samples(fresh[0], {}, fresh[1], trained_on[1], skipped, trained_on[0])


def from_folders(
    inputs: Path, outputs: Path, real: Path | None, training: Path | None, limit: int, size: int = SIZE
) -> Samples:
    """Match outputs to inputs by name."""
    pairs, skipped = _match(inputs, outputs)
    report_skipped(skipped)
    pairs = {made: pairs[made] for made in spread(list(pairs), limit)}
    before, after = load_pixels(list(pairs.values()), size), load_pixels(list(pairs), size)
    row_of = {path: row for row, path in enumerate(before.files)}
    whole = [row for row, path in enumerate(after.files) if pairs[path] in row_of]
    if not whole:
        raise UserError("No pair has both a readable input and a readable output.")
    others: list[Pixels | None] = [
        load_pixels(spread(find_images(real), limit), size) if real else None,
        load_pixels(find_images(training), size) if training else None,
    ]
    skipped += [entry for pixels in (before, after, *others) if pixels for entry in pixels.skipped]
    real_images, training_images = (pixels.array if pixels else None for pixels in others)
    ordered = before.array[[row_of[pairs[after.files[row]]] for row in whole]]
    return Samples(ordered, {"outputs": after.array[whole]}, real_images, training_images, skipped)


def _match(inputs: Path, outputs: Path) -> tuple[dict[Path, Path], list[Skipped]]:
    """Each output's input, and the files that have no partner. `a.png` or `a.jpg.png` goes with `a.jpg`."""
    originals = {path.relative_to(inputs).as_posix(): path for path in find_images(inputs)}
    made = {path: path.relative_to(outputs).as_posix().rpartition(".")[0] for path in find_images(outputs)}
    pairs = {path: originals[name] for path, name in made.items() if name in originals}
    paired = set(pairs.values())
    rest = [(name.rpartition(".")[0], path) for name, path in originals.items() if path not in paired]
    by_stem, counts = dict(rest), Counter(stem for stem, _ in rest)
    for path, stem in made.items():
        if path not in pairs and stem in by_stem:
            if counts[stem] > 1:
                raise UserError(
                    f"{path} could come from several inputs named {stem}; name it like {stem}.jpg.png."
                )
            pairs[path] = by_stem[stem]
    if not pairs:
        raise UserError(f"No image in {outputs} has the name of an image in {inputs}.")
    paired = set(pairs.values())
    lonely = [Skipped(str(path), "it has no output") for path in originals.values() if path not in paired]
    return pairs, lonely + [Skipped(str(path), "it has no input") for path in made if path not in pairs]
