"""Score sets of images against one set of real ones."""

from collections.abc import Callable

import numpy as np

from evals.metrics.coverage import precision_recall
from evals.metrics.distributions import frechet, kid
from evals.metrics.inception_score import inception_score
from evals.metrics.judges import Dino, Inception

Scorer = Callable[[np.ndarray], dict[str, float]]
"""uint8 images (N, H, W, 3) to their figures."""


def scorer(real: np.ndarray, dino: Dino, inception: Inception | None = None) -> Scorer:
    """Figures on DINOv2's features and, with `inception`, those that papers report."""
    real_dino = dino.features(real)
    real_inception = inception.features_and_logits(real)[0] if inception else None

    def score(images: np.ndarray) -> dict[str, float]:
        features = dino.features(images)
        precision, recall = precision_recall(features, real_dino)
        figures = {"frechet": frechet(features, real_dino), "kid": kid(features, real_dino)}
        figures |= {"precision": precision, "recall": recall}
        if inception is not None and real_inception is not None:
            features, logits = inception.features_and_logits(images)
            figures |= {"fid": frechet(features, real_inception), "inception_score": inception_score(logits)}
            figures["inception_recall"] = precision_recall(features, real_inception)[1]
        return figures

    return score
