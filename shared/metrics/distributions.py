"""Distances between two sets of feature vectors, each (N, d)."""

import numpy as np

_BLOCK = 2048


def kid(first: np.ndarray, second: np.ndarray) -> float:
    """The unbiased squared MMD with the kernel `(x·y / d + 1)³`, over all pairs. It can be below zero."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    return float(_mean_within(a) + _mean_within(b) - 2 * _kernel_sum(a, b) / (len(a) * len(b)))


def gap_closed(after: float, before: float) -> float:
    """The share of the distance to real images that translating takes away. NaN if there was none."""
    return 1 - after / before if before > 0 else np.nan


def _kernel_sum(a: np.ndarray, b: np.ndarray) -> float:
    return sum(((a[i : i + _BLOCK] @ b.T / a.shape[1] + 1) ** 3).sum() for i in range(0, len(a), _BLOCK))


def _mean_within(a: np.ndarray) -> float:
    diagonal = ((np.square(a).mean(axis=1) + 1) ** 3).sum()
    return (_kernel_sum(a, a) - diagonal) / (len(a) * (len(a) - 1))


def frechet(first: np.ndarray, second: np.ndarray) -> float:
    """The squared Fréchet distance of fitted Gaussians. It grows as the sets shrink: compare equal sizes.

    With covariances `AᵀA` and `BᵀB`, the trace of their product's root is the nuclear norm of `A Bᵀ`,
    which is also exact with fewer samples than dimensions.
    """
    a, b = first.astype(np.float64), second.astype(np.float64)
    root_a, root_b = _covariance_root(a), _covariance_root(b)
    spread = np.square(root_a).sum() + np.square(root_b).sum() - 2 * np.linalg.norm(root_a @ root_b.T, "nuc")
    return float(np.square(a.mean(0) - b.mean(0)).sum() + max(spread, 0.0))


def _covariance_root(x: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr((x - x.mean(0)) / np.sqrt(len(x) - 1), mode="r"))
