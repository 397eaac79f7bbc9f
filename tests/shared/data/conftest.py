import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for each test."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("STRAIGHTFLOW_CACHE", str(folder))
    return folder


@pytest.fixture
def make_images(tmp_path):
    """Write a different small image at each relative path, and return the paths."""
    rng = np.random.default_rng(0)

    def make(*names):
        paths = [tmp_path / name for name in names]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8)).save(path, "PNG")
        return paths

    return make
