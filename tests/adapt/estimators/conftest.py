import numpy as np
import pytest


@pytest.fixture(scope="session")
def shifted():
    """`shifted(...)` gives a source, its labels, a target and its labels: blobs that have moved."""

    def make(classes=4, rows=240, width=48, seed=0, shift=0.9):
        rng = np.random.default_rng(seed)
        centres = rng.normal(size=(classes, width))
        centres *= 5 / np.linalg.norm(centres, axis=1, keepdims=True)
        numbers = np.arange(rows) % classes
        moved = centres + 0.6 * 5 / width**0.5 * rng.normal(size=centres.shape)
        source = centres[numbers] + 0.6 * rng.normal(size=(rows, width))
        target = moved[numbers] + shift * (centres[0] - centres[1]) + 0.6 * rng.normal(size=(rows, width))
        labels = np.array([f"class {number}" for number in numbers])
        return source.astype(np.float32), labels, target.astype(np.float32), labels

    return make
