"""Everything that decides what a run on whole scenes learns, for a CPU and for a GPU."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from shared.errors import UserError
from shared.nets.appearance import BANDS
from shared.nets.discriminator import FeatureNetwork
from shared.nets.local_field import LocalFieldConfig
from shared.nets.renderer import RendererConfig
from shared.nets.token_encoder import EncoderConfig
from shared.training.schedule import Schedule
from translate.core.recipe import Recipe, StageSettings
from translate.scenes.rendering import RenderingConfig


@dataclass(frozen=True)
class FlowStage(StageSettings):
    eq20: float = 0.2
    """Eq. 20's share of the loss; the rest is plain L2."""
    coupling: Literal["plan", "independent"] = "plan"
    """By correspondence with partners from a transport plan, or the paper's: any two images."""
    partners: int = 10
    """The images of each set that a training image is compared with."""
    lean: float = 0.5
    """How far, in deviations, the usual look leans to the target's most distinctive images."""


@dataclass(frozen=True)
class RendererStage(StageSettings):
    losses: RenderingConfig


@dataclass(frozen=True, kw_only=True)
class SceneRecipe(Recipe):
    network: LocalFieldConfig
    images: int
    """The most training images of each set."""
    classifier: StageSettings
    """h: a small network on single tokens that tells the two domains apart."""
    flow: FlowStage
    sketch: RendererStage
    """The renderer's first steps, against small networks, whose gradients teach a new texture soonest."""
    renderer: RendererStage
    """The rest, against DINOv2, which is harder to fool."""
    renderer_network: RendererConfig = RendererConfig(matte=3.0, blurred=True, levelling=True)
    noise: float = 0.7
    """The deviation of the noise that picks a look. At 1, looks vary as much as the target's do."""

    @property
    def encoder(self) -> EncoderConfig:
        return EncoderConfig(self.size // self.renderer_network.cell, self.network.channels - BANDS)

    def capped(self, cap: int) -> Self:
        return replace(super().capped(cap).with_bank(4 * cap), images=min(self.images, 4 * cap))

    def with_bank(self, most: int) -> Self:
        recipe = self
        for name, stage in (("sketch", self.sketch), ("renderer", self.renderer)):
            recipe = recipe.with_stage(name, losses=replace(stage.losses, bank=min(stage.losses.bank, most)))
        return recipe

    def check(self) -> None:
        cell = self.renderer_network.cell
        if self.size % cell or self.size < (least := cell * self.renderer.losses.crop):
            raise UserError(f"On scenes, `size` must be a multiple of {cell} from {least}, not {self.size}.")


_RESNET = FeatureNetwork("resnet18.a1_in1k", 112, (1, 2, 3))
_DEIT = FeatureNetwork("deit_tiny_patch16_224.fb_in1k", 112, (3, 7))
_DINO = FeatureNetwork("vit_small_patch14_dinov2.lvd142m", 112, (2, 5, 8))
_FLOW = Schedule(400, 12, 5e-3, (0.9, 0.99), 0.05, "plateau", 20, 1.0, 0.98, None, "fastest", "muon")
_SKETCH = Schedule(600, 6, 3.5e-3, (0.5, 0.99), 0.0, "plateau", 20, 1.0, 0.98, None, "fastest", "muon")
_RENDERER = replace(_SKETCH, steps=1100, batch=4, rate=1.5e-3, warmup=50, average=0.99)

CPU = SceneRecipe(
    size=256,
    network=LocalFieldConfig(smoothing=4.0),
    images=400,
    classifier=StageSettings(Schedule(300, 512, 3e-3, shape="cosine")),
    flow=FlowStage(_FLOW),
    sketch=RendererStage(_SKETCH, RenderingConfig((_RESNET, _DEIT), structure=0.1)),
    renderer=RendererStage(_RENDERER, RenderingConfig((_RESNET, _DINO))),
)

GPU = replace(CPU, images=1000).with_stage("flow", steps=1000).with_stage("renderer", steps=4000, batch=16)

PRESETS = {"cpu": CPU, "gpu": GPU}
