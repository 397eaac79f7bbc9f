from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from shared.flow.critic import CriticConfig
from shared.nets.discriminator import FeatureNetwork
from shared.nets.local_field import LocalFieldConfig
from shared.nets.renderer import RendererConfig
from shared.nets.token_decoder import DecoderConfig
from shared.nets.token_field import TokenFieldConfig
from shared.nets.unet import UNetConfig
from translate.recipes import PRESETS, Preset
from translate.scenes.rendering import RenderingConfig
from translate.tokens.reconstruction import ReconstructionConfig

_NETWORK = UNetConfig(8, (1,), blocks=1, attention=(), patch=2, smooth=True)
_PIXELS = (
    replace(PRESETS["cpu"].recipe("pixels"), size=16, network=_NETWORK)
    .with_stage("classifier", size=32, batch=4)
    .with_stage("flow", batch=4)
    .with_stage("reflow", batch=4)
    .with_stage(
        "distill",
        batch=4,
        critic=CriticConfig((FeatureNetwork("resnet18.a1_in1k", 32, (1, 2)),), width=8, bank=32),
    )
)
_TOKENS = PRESETS["cpu"].recipe("tokens").with_flag("batch", 4)
_TOKENS = _TOKENS.with_stage("polish", batch=2).with_stage(
    "decoder",
    batch=2,
    network=DecoderConfig(8, (16, 8, 8, 8), blocks=1),
    losses=ReconstructionConfig((FeatureNetwork("resnet18.a1_in1k", 32, (1,)),), width=8),
)
_TOKENS = replace(_TOKENS, size=64, network=TokenFieldConfig(8, width=64, blocks=2))
_RENDERING = RenderingConfig((FeatureNetwork("resnet18.a1_in1k", 32, (1,)),), 2, 16, clusters=4, width=8)
_SCENES = PRESETS["cpu"].recipe("scenes").with_flag("batch", 4)
_SCENES = replace(
    _SCENES.with_stage("sketch", losses=_RENDERING).with_stage("renderer", losses=_RENDERING),
    size=64,
    network=LocalFieldConfig(11, width=16, blocks=1),
    renderer_network=RendererConfig(11, (16, 8, 8, 8)),
)
TINY = Preset({"tokens": _TOKENS, "scenes": _SCENES, "pixels": _PIXELS})


@pytest.fixture
def tiny(monkeypatch):
    """A very small recipe, which also stands in for the cpu preset."""
    monkeypatch.setitem(PRESETS, "cpu", TINY)
    return TINY


@pytest.fixture
def photos(tmp_path):
    """Two folders of ten pictures each, of mixed sizes: reddish and bluish."""
    random = np.random.default_rng(0)
    folders = tmp_path / "warm <b>", tmp_path / "cold"
    for folder, channel in zip(folders, (0, 2), strict=True):
        folder.mkdir()
        for number in range(10):
            pixels = random.integers(128, size=(4, 4, 3), dtype=np.uint8)
            pixels[..., channel] += 127
            Image.fromarray(pixels).resize((20 + number, 30 - number)).save(folder / f"{number}.png")
    return folders
