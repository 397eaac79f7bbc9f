"""The table: one row for each set of outputs, between two reference rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evals.metrics.faces import Anatomy, background_error, pose_agreement
from evals.metrics.identity import identity_scores, reidentification
from evals.metrics.networks import Dino, Inception, Parts
from evals.metrics.realism import realism_scorer
from evals.translation.samples import Samples
from shared import seeds
from shared.data.pixels.batches import spread
from shared.metrics.judges import Judge
from shared.neighbours import nearest
from shared.nets.lpips import LPIPS

UNCHANGED = "input unchanged"
UNRELATED = "unrelated real image"


@dataclass(frozen=True)
class MetricNetworks:
    judge: Judge
    dino: Dino | None = None
    parts: Parts | None = None
    """For aligned faces."""
    lpips: LPIPS | None = None
    inception: Inception | None = None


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


def score(samples: Samples, networks: MetricNetworks) -> pd.DataFrame:
    """Realism, identity and copying. A figure that these samples cannot give is NaN or has no column."""
    table, realism, anatomy, parts = {}, None, None, networks.parts
    if samples.real is not None and min(len(samples.inputs), len(samples.real)) > 1:
        realism = realism_scorer(samples.real, networks.judge, networks.inception, samples.inputs)
    if parts and samples.real is not None and samples.training is not None and len(samples.training) >= 100:
        anatomy = Anatomy(spread(samples.training, 400), samples.real, parts)
    for name, images in rows_of(samples).items():
        judged = _other_real(samples) if name == UNRELATED else images
        row = realism(judged) if realism and judged is not None and len(judged) > 1 else {}
        row |= identity_scores(samples.inputs, images, networks.dino, networks.lpips)
        row["reidentification"] = reidentification(samples.inputs, images)
        if parts is not None:
            row["pose"] = pose_agreement(samples.inputs, images, parts)
            row["background"] = background_error(samples.inputs, images, parts)
            row |= {"anatomy": anatomy(images)} if anatomy else {}
        if samples.training is not None:
            queries = samples.real if name == UNRELATED and samples.real is not None else images
            distances = nearest_training(queries, samples.training, networks.judge)[0]
            row |= {"copy_median": float(np.median(distances)), "copy_min": float(distances.min())}
        table[name] = row
    return pd.DataFrame.from_dict(table, orient="index")


def nearest_training(images: np.ndarray, training: np.ndarray, judge: Judge) -> tuple[np.ndarray, np.ndarray]:
    """The cosine distance on the judge's features to each image's nearest training image, and its row."""
    distances, rows = nearest(judge.features(training), judge.features(images), 1, "cosine")
    return distances[:, 0], rows[:, 0]


def _other_real(samples: Samples) -> np.ndarray | None:
    """As many real images as there are outputs, none of them held out: the best that realism can be."""
    if samples.training is None:
        return None
    order = np.random.default_rng(seeds.derive("other real")).permutation(len(samples.training))
    return samples.training[np.sort(order[: len(samples.inputs)])]
