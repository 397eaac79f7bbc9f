"""Features past the size at which they go to disk."""

import hashlib
import mmap

import numpy as np
import pandas as pd

from adapt.runs.pipeline import run_adaptation
from adapt.settings import Settings
from shared.data.features import large_arrays
from shared.data.features.files import read_feature_file


def test_a_run_on_disk_equals_one_in_memory_and_keeps_the_inputs_order(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=50)
    layouts = {"a": np.float16, "b": np.asfortranarray, "target": np.float32}
    for shift, (name, layout) in enumerate(layouts.items()):
        features = 9 * np.eye(3, 6)[labels] + rng.normal(size=(50, 6)) + shift
        np.savez_compressed(tmp_path / f"{name}.npz", features=layout(features), labels=labels)
    *source, target = (str(tmp_path / f"{name}.npz") for name in layouts)

    def predictions(out):
        run_adaptation(Settings(None, tuple(source), target, out=tmp_path / out, method="mean"))
        return pd.read_csv(tmp_path / out / "predictions.csv")

    in_memory = predictions("memory")
    monkeypatch.setattr(large_arrays, "_LARGEST_IN_MEMORY", 0)
    monkeypatch.setattr(large_arrays, "_ROWS_AT_ONCE", 7)
    monkeypatch.setattr(large_arrays, "_SCATTERED_ROWS", 3)
    assert isinstance(read_feature_file(tmp_path / "b.npz").matrix.base, mmap.mmap)
    pd.testing.assert_frame_equal(predictions("disk"), in_memory)
    assert in_memory["item"].tolist() == list(range(50))
    assert in_memory.prediction.tolist() == labels.tolist()


def test_reading_rows_keeps_what_was_written_to_a_map(tmp_path, monkeypatch):
    monkeypatch.setattr(large_arrays, "_LARGEST_IN_MEMORY", 0)
    np.save(tmp_path / "mine.npy", np.zeros((9, 2000)))
    for array in large_arrays.scratch_array((9, 2000), float), np.load(tmp_path / "mine.npy", mmap_mode="c"):
        array[4] = 7
        assert large_arrays.rows_of(array[2:], [2]).mean() == 7 == array[4].mean()
        assert large_arrays.array_digest(array) == hashlib.sha256(array.tobytes()).hexdigest()
