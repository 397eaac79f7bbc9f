"""The table: one row for each set of outputs, between two reference rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evals.metrics.distributions import frechet, kid
from evals.metrics.identity import identity_scores, reidentification
from evals.metrics.judges import Dino, Inception
from evals.translation.samples import Samples
from shared import seeds
from shared.neighbours import nearest
from shared.nets.lpips import LPIPS

UNCHANGED = "input unchanged"
UNRELATED = "unrelated real image"


@dataclass(frozen=True)
class Judges:
    dino: Dino
    lpips: LPIPS | None = None
    inception: Inception | None = None


def gap_closed(outputs: np.ndarray, inputs: np.ndarray, real: np.ndarray) -> float:
    """`1 - KID(outputs, real) / KID(inputs, real)` on features. NaN where there is no gap to close."""
    gap = kid(inputs, real)
    return 1 - kid(outputs, real) / gap if gap > 0 else np.nan


def rows_of(samples: Samples) -> dict[str, np.ndarray]:
    """The images behind each row, lined up with the inputs.

    Without real target images, the unrelated image is another input's output.
    """
    rows = {UNCHANGED: samples.inputs, **samples.outputs}
    if samples.real is not None:
        order = np.random.default_rng(seeds.derive("unrelated")).permutation(len(samples.real))
        rows[UNRELATED] = samples.real[np.resize(order, len(samples.inputs))]
    elif len(samples.inputs) > 1:
        rows["unrelated output"] = np.roll(list(samples.outputs.values())[-1], 1, axis=0)
    return rows


def score(samples: Samples, judges: Judges) -> pd.DataFrame:
    """Realism, identity and copying. A figure that these samples cannot give is NaN or has no column."""
    table = {}
    for name, images in rows_of(samples).items():
        row = _realism(_other_real(samples) if name == UNRELATED else images, samples, judges)
        row |= identity_scores(samples.inputs, images, judges.dino, judges.lpips)
        row["reidentification"] = reidentification(samples.inputs, images)
        if samples.training is not None:
            queries = samples.real if name == UNRELATED and samples.real is not None else images
            distances = nearest_training(queries, samples.training, judges.dino)[0]
            row |= {"copy_median": float(np.median(distances)), "copy_min": float(distances.min())}
        table[name] = row
    return pd.DataFrame.from_dict(table, orient="index")


def nearest_training(images: np.ndarray, training: np.ndarray, dino: Dino) -> tuple[np.ndarray, np.ndarray]:
    """The cosine distance on DINOv2 features to each image's nearest training image, and its row."""
    distances, rows = nearest(dino.features(training), dino.features(images), 1, "cosine")
    return distances[:, 0], rows[:, 0]


def _other_real(samples: Samples) -> np.ndarray | None:
    """As many real images as there are outputs, none of them held out: the best that realism can be."""
    if samples.training is None:
        return None
    order = np.random.default_rng(seeds.derive("other real")).permutation(len(samples.training))
    return samples.training[np.sort(order[: len(samples.inputs)])]


def _realism(images: np.ndarray | None, samples: Samples, judges: Judges) -> dict[str, float]:
    if images is None or samples.real is None or min(len(images), len(samples.inputs), len(samples.real)) < 2:
        return {}
    made, inputs, real = map(judges.dino.features, (images, samples.inputs, samples.real))
    row = {
        "gap_closed": gap_closed(made, inputs, real),
        "kid": kid(made, real),
        "frechet": frechet(made, real),
    }
    if judges.inception is not None:
        row["fid"] = frechet(*(judges.inception.features_and_logits(x)[0] for x in (images, samples.real)))
    return row
