"""Files of `torch.save` in its format from before PyTorch 1.6, against torch's own unguarded reader."""

import pickle
from importlib.resources import files

import pytest
import torch

from shared.nets.torch_files import load_torch_file


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def saved(value, tmp_path):
    torch.save(value, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    return tmp_path / "old.pth"


def test_every_type_and_layout_comes_back(tmp_path):
    whole = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    kinds = torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.int8, torch.bool
    value = {
        "views": [whole.T, whole[1:, ::2], whole[2, 3], torch.empty(0, 2)],
        "kinds": {str(kind): (9 * whole).to(kind) for kind in kinds},
        "layer": torch.nn.BatchNorm1d(3).state_dict(keep_vars=True),
        "epoch": 3,
    }
    torch.testing.assert_close(load_torch_file(saved(value, tmp_path)), value, rtol=0, atol=0)


def test_published_weights_from_a_gpu_and_python_2():
    path = files("torchmetrics") / "functional/image/lpips_models/vgg.pth"
    expected = torch.load(path, "cpu", weights_only=False)
    torch.testing.assert_close(load_torch_file(path), expected, rtol=0, atol=0)


def test_no_code_runs_and_a_cut_file_is_refused(tmp_path):
    with pytest.raises(pickle.UnpicklingError, match=r"GLOBAL \S*open"):
        load_torch_file(saved({"other": Touches(tmp_path / "touched")}, tmp_path))
    assert not (tmp_path / "touched").exists()
    whole = (path := saved({"weight": torch.ones(3)}, tmp_path)).read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises((EOFError, pickle.UnpicklingError)):
            load_torch_file(path)
