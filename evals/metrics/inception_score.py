"""The Inception score (Salimans et al. 2016)."""

import numpy as np
from scipy.special import rel_entr, softmax


def inception_score(logits: np.ndarray, splits: int = 10) -> float:
    """`exp(mean KL(p(y | x) ‖ p(y)))` of `logits` (N, classes), averaged over `splits` equal parts."""
    parts = np.array_split(softmax(logits.astype(np.float64), axis=1), min(splits, len(logits)))
    return float(np.mean([np.exp(rel_entr(part, part.mean(0)).sum(1).mean()) for part in parts]))
