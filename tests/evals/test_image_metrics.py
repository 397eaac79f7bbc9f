import numpy as np
import pytest
import scipy.linalg
import torch
from skimage import data, metrics
from torchmetrics.image.kid import poly_mmd

from evals.metrics.identity import identity_scores, reidentification
from evals.metrics.networks import Dino, Inception
from shared.errors import UserError
from shared.metrics.distributions import frechet, kid
from shared.nets.lpips import LPIPS

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(200, 6)), RANDOM.normal(size=(200, 6)) @ RANDOM.normal(size=(6, 6)) + 0.3
PHOTOS = np.stack([data.astronaut()[::8, ::8], data.chelsea()[:256:4, 100:356:4]])


def noisy(images, deviation):
    return (
        (images + np.random.default_rng(1).normal(0, deviation, images.shape)).clip(0, 255).astype(np.uint8)
    )


def test_kid_matches_torchmetrics():
    assert kid(A, B) == pytest.approx(poly_mmd(torch.tensor(A), torch.tensor(B)).item())


def test_frechet_matches_the_matrix_root():
    first, second = np.cov(A.T), np.cov(B.T)
    spread = np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    assert frechet(A, B) == pytest.approx(np.square(A.mean(0) - B.mean(0)).sum() + spread)


def test_frechet_with_fewer_samples_than_dimensions():
    assert frechet(A[:3], A[:3] + 2) == pytest.approx(6 * 2**2)


def test_pixel_scores_match_scikit_image():
    a, b = PHOTOS[0], noisy(PHOTOS[0], 20)
    scores = identity_scores(a[None], b[None])
    ssim = metrics.structural_similarity(
        a, b, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert scores["ssim"] == pytest.approx(ssim, abs=1e-4)
    assert scores["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(a, b), abs=1e-3)
    assert scores["l2"] == pytest.approx(np.sqrt(metrics.mean_squared_error(a, b)) / 255, rel=1e-4)


def test_learnt_distances_rank_noise_below_another_picture():
    judges = Dino(torch.device("cpu")), LPIPS()
    near, far = (identity_scores(PHOTOS, other, *judges) for other in (noisy(PHOTOS, 4), PHOTOS[::-1]))
    assert 0 < near["lpips"] < 0.2 and far["lpips"] > 0.5
    assert 0 < near["structure"] < far["structure"] / 2


def test_reidentification_counts_own_inputs_and_their_duplicates():
    inputs = PHOTOS[[0, 0, 1, 1]]
    assert reidentification(inputs, noisy(inputs, 10)) == 100
    assert reidentification(inputs, PHOTOS[[0, 0, 1, 0]]) == 75


class Payload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_inception_weights_run_no_code(tmp_path):
    torch.save(Payload(tmp_path / "ran"), tmp_path / "weights.pth")
    with pytest.raises(UserError, match="Inception weights"):
        Inception(tmp_path / "weights.pth", torch.device("cpu"))
    assert not (tmp_path / "ran").exists()
