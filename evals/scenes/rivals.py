"""A translator beside its untouched inputs, and beside CycleGAN's results."""

import pandas as pd

from evals.scenes.bench import SIZE, Bench, translated
from shared.data.images import find_images
from shared.data.pixels.squares import load_pixels
from shared.errors import UserError


def both_directions(bench: Bench) -> pd.DataFrame:
    record, rows = bench.translator.record, []
    for reverse, way in ((False, record), (True, record.turned_round())):
        inputs, real = bench.held_out[reverse], bench.held_out[not reverse]
        names = {"direction": f"{way.source.name} to {way.target.name}", "images": len(inputs)}
        for name, outputs in (("input", inputs), ("ours", translated(bench.translator, inputs, reverse))):
            rows.append({**names, "row": name, **bench.score(inputs, outputs, real)})
    return pd.DataFrame(rows)


def cyclegan(bench: Bench) -> pd.DataFrame:
    """Both translate the inputs that CycleGAN's own test script saved."""
    if bench.options.results is None:
        raise UserError("Give the folder of CycleGAN's `results`.")
    fakes = [path for path in find_images(bench.options.results) if path.name.endswith("_fake.png")]
    reals = [path.with_name(path.name.removesuffix("fake.png") + "real.png") for path in fakes]
    if not fakes or not all(path.is_file() for path in reals):
        raise UserError(f"{bench.options.results} must hold a NAME_real.png for each NAME_fake.png.")
    before, after = load_pixels(reals, SIZE), load_pixels(fakes, SIZE)
    if unreadable := before.skipped + after.skipped:
        raise UserError(f"{unreadable[0].item} cannot be read, so the images do not pair up.")
    rows = {
        "input": before.array,
        "CycleGAN": after.array,
        "ours": translated(bench.translator, before.array),
    }
    return pd.DataFrame(
        {"row": name, "images": len(fakes), **bench.score(before.array, outputs, bench.held_out[1])}
        for name, outputs in rows.items()
    )
