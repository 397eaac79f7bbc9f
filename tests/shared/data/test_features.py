import mmap
import os
import subprocess
import sys

import numpy as np
import pytest
import timm.models._hub
import torch
from PIL import Image
from torchvision.transforms import functional

from shared.data.datasets.domains import open_dataset
from shared.data.features import large_arrays
from shared.data.features.extraction import Extractor
from shared.data.inputs import read_domain
from shared.errors import UserError
from shared.nets.backbones import Backbone, full_name
from shared.nets.inference import fold_batch_norms

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def backbone():
    return Backbone("resnet18", 32)


@pytest.fixture
def extractor(backbone):
    """An extractor with shards of 16 images, which counts in `seen` the images that it computes."""
    extractor = Extractor(backbone, CPU)
    extractor._batch, extractor.seen, forward = 1, 0, extractor._forward

    def counted(images):
        extractor.seen += len(images)
        return forward(images)

    extractor._forward = counted
    return extractor


@pytest.fixture
def domain(tmp_path, make_images):
    make_images(*(f"{'ab'[n % 2]}/{n:02d}.png" for n in range(40)))
    return read_domain(tmp_path)


def test_names_get_their_tag_or_a_hint():
    assert full_name("timm/resnet18") == "resnet18.a1_in1k"
    with pytest.raises(UserError, match="similar names are resnet50"):
        full_name("resnet5o")


def test_a_cached_model_needs_no_network_and_a_failed_download_is_explained(backbone, monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm.models._hub, "hf_hub_download", offline)
    assert Backbone("resnet18", 32).fingerprint() == backbone.fingerprint()
    with pytest.raises(UserError, match="weights of test_resnet.*no route"):
        Backbone("test_resnet")


@pytest.mark.parametrize("name", ["resnet18", "efficientnet_b0"])
def test_folding_removes_the_batch_norms_and_keeps_the_features(name):
    backbone, images = Backbone(name, 32), torch.rand(2, 3, 32, 32)
    folded = fold_batch_norms(backbone)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in folded.modules())
    torch.testing.assert_close(folded(images), backbone(images), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("arithmetic", "tolerance"), [("float32", 0.002), (None, 0.05)])
def test_features_are_those_of_timm(backbone, domain, arithmetic, tolerance):
    resized = [functional.resize(Image.open(path), [32, 32]) for path in domain.files]
    images = torch.stack([functional.to_tensor(image) for image in resized])
    expected = backbone.model(functional.normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    features = torch.from_numpy(Extractor(backbone, CPU, arithmetic)(domain).matrix).float()
    assert (features - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(
    ("name", "short"), [("resnet50.tv_in1k", "resnet50"), ("vit_small_patch14_dinov2", "dinov2s")]
)
def test_real_images_give_the_reference_features(kit, name, short):
    rows = range(0, 795, 200)
    webcam = Extractor(Backbone(name), CPU)(open_dataset("office31", kit).read("webcam").take(rows))
    reference = np.load(kit / f"features/office31-{short}/webcam.npz")
    ours, theirs = (torch.from_numpy(f).float() for f in (webcam.matrix, reference["features"][rows]))
    assert webcam.labels == list(reference["labels"][rows])
    assert torch.cosine_similarity(ours, theirs).min() > 0.98


def test_features_do_not_depend_on_the_other_images(backbone, domain):
    extractor = Extractor(backbone, CPU)
    together = extractor(domain, cache=False).matrix
    assert np.array_equal(extractor(domain.take([31, 7]), cache=False).matrix, together[[31, 7]])


def test_only_new_content_is_extracted(extractor, domain, make_images, tmp_path):
    first = extractor(domain).matrix
    (tmp_path / "b/39.png").rename(tmp_path / "b/renamed.png")
    make_images("a/00.png")
    second = extractor(read_domain(tmp_path)).matrix
    assert extractor.seen == 41
    assert np.array_equal(second[1:], first[1:]) and not np.array_equal(second[0], first[0])


def test_other_weights_do_not_share_the_cache(extractor, domain):
    tuned = Backbone("resnet18", 32)
    tuned.model.conv1.weight.data *= 2
    assert not np.array_equal(extractor(domain).matrix, Extractor(tuned, CPU)(domain).matrix)


def test_an_interrupted_extraction_resumes_and_a_damaged_shard_is_rebuilt(extractor, domain, cache):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), pytest.MonkeyPatch.context() as patch:
        patch.setattr("tqdm.tqdm.update", interrupt)  # the bar moves once a shard is stored
        extractor(domain)
    (shard,) = cache.glob("features/*/*.npz")
    features = extractor(domain).matrix
    assert extractor.seen == 40

    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    assert np.array_equal(extractor(domain).matrix, features) and extractor.seen == 40 + 16


def test_unreadable_images_never_shift_labels(extractor, domain, monkeypatch):
    whole = extractor(domain)
    domain.files[3].write_bytes(domain.files[3].read_bytes()[:100])
    domain.files[25].unlink()
    monkeypatch.setattr(large_arrays, "_LARGEST_IN_MEMORY", 0)
    rest, expected = extractor(domain), whole.take([row for row in range(40) if row not in (3, 25)])
    assert [entry.item for entry in rest.skipped] == [str(domain.files[3]), str(domain.files[25])]
    assert (rest.items, rest.labels) == (expected.items, expected.labels)
    assert isinstance(rest.matrix.base, mmap.mmap) and np.array_equal(rest.matrix, expected.matrix)


WORKER = """
import sys, numpy, torch
from shared import processes
from shared.data.features.extraction import Extractor
from shared.data.inputs import read_domain
from shared.nets.backbones import Backbone

extractor = Extractor(Backbone("resnet18", 32), torch.device("cpu"))
extractor._batch = 1
numpy.save(f"{sys.argv[1]}/rank{processes.rank()}.npy", extractor(read_domain(sys.argv[1])).matrix)
"""


def test_two_processes_extract_each_image_once(extractor, domain, tmp_path, cache, pytestconfig):
    (tmp_path / "worker.py").write_text(WORKER)
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath), "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(
        [*launch, "--nproc-per-node=2", tmp_path / "worker.py", tmp_path], env=environment, check=True
    )
    assert sum(len(np.load(shard)["digests"]) for shard in cache.glob("features/*/*.npz")) == 40
    alone = extractor(domain, cache=False).matrix
    for rank in (0, 1):
        np.testing.assert_allclose(np.load(tmp_path / f"rank{rank}.npy"), alone, atol=0.02 * alone.max())


def test_clip_weights_get_the_activation_that_they_were_trained_with():
    name = "vit_base_patch32_clip_224.openai"
    assert full_name(name) == full_name(full_name(name)) == "vit_base_patch32_clip_quickgelu_224.openai"
    assert full_name("vit_base_patch32_clip_224.laion2b") == "vit_base_patch32_clip_224.laion2b"
