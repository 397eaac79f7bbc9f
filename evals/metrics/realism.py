"""Score sets of images, uint8 (N, H, W, 3), against one set of real ones."""

from collections.abc import Callable

import numpy as np

from evals.metrics.coverage import precision_recall
from evals.metrics.inception_score import inception_score
from evals.metrics.networks import Inception
from shared.metrics.distributions import frechet, gap_closed, kid
from shared.metrics.judges import Judge


def realism_scorer(
    real: np.ndarray, network: Judge, inception: Inception | None = None, inputs: np.ndarray | None = None
) -> Callable[[np.ndarray], dict[str, float]]:
    """Figures on the network's features and, with `inception`, those that papers report.

    With a translation's `inputs`, also the gap closed, `1 - KID(images, real) / KID(inputs, real)`.
    """
    real_features = network.features(real)
    real_inception = inception.features_and_logits(real)[0] if inception else None
    gap = None if inputs is None else kid(network.features(inputs), real_features)

    def score(images: np.ndarray) -> dict[str, float]:
        features = network.features(images)
        precision, recall = precision_recall(features, real_features)
        figures = {"frechet": frechet(features, real_features), "kid": kid(features, real_features)}
        figures |= {"precision": precision, "recall": recall}
        if gap is not None:
            figures["gap_closed"] = gap_closed(figures["kid"], gap)
        if inception is not None and real_inception is not None:
            features, logits = inception.features_and_logits(images)
            figures |= {"fid": frechet(features, real_inception), "inception_score": inception_score(logits)}
            figures["inception_recall"] = precision_recall(features, real_inception)[1]
        return figures

    return score
