"""The recipe on pixels, and its three presets."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from shared.flow.critic import CriticConfig
from shared.nets.discriminator import FeatureNetwork
from shared.nets.unet import UNetConfig
from shared.stages.pairs import Pairs
from shared.training.schedule import Schedule
from translate.core.recipe import Recipe, ReflowStage, StageSettings, Unsupported
from translate.names import CouplingName, DistillLoss

_OPTIMISER = ("rate", "betas", "weight_decay", "shape", "clip", "average")


@dataclass(frozen=True)
class ClassifierStage(StageSettings):
    """h: a timm model fine-tuned to tell the two domains apart."""

    backbone: str
    size: int
    """What images are resized to for h."""


@dataclass(frozen=True)
class FlowStage(StageSettings):
    eq20: float
    """Eq. 20's share of the loss; the rest is plain L2. Reflow uses the same loss."""
    layer: int
    """The stage of h, as timm counts them from 0, whose Jacobian Eq. 20 takes."""
    coupling: CouplingName
    epochs: int | None = None
    """If given, the number of steps follows from this and the size of the source set."""


@dataclass(frozen=True)
class DistillStage(StageSettings):
    loss: DistillLoss
    pairs: Pairs
    critic: CriticConfig
    constraint_from: int
    """The critic's step from which results may get no further from their inputs."""
    k: int = 1
    """The Euler steps that regression distils to."""

    @property
    def measured(self) -> range:
        """The steps that set the limit on distortion. They come early enough in a stage of any length."""
        first = min(self.constraint_from, self.schedule.steps * 6 // 7)
        return range(first, first + min(200, 1 + self.schedule.steps // 35))


@dataclass(frozen=True, kw_only=True)
class PixelRecipe(Recipe):
    """`noise` is on a scale of -1 to 1."""

    network: UNetConfig
    augment: Literal["none", "flip", "mild"]  # type: ignore[assignment]
    classifier: ClassifierStage
    flow: FlowStage
    reflow: ReflowStage
    distill: DistillStage

    FLAGS = {
        **Recipe.FLAGS,
        "layer": "flow.layer",
        "backbone": "classifier.backbone",
        "rounds": "reflow.rounds",
        "distill_loss": "distill.loss",
        "k": "distill.k",
    }

    def with_stage(self, stage: str, **changes: Any) -> Self:
        """Steps replace epochs, and a change to or from the critic brings that loss's optimiser with it."""
        changes = {name: value for name, value in changes.items() if value is not None}
        if "loss" in changes and (changes["loss"] == "critic") != (self.distill.loss == "critic"):
            like = GPU.distill.schedule if changes["loss"] == "critic" else self.reflow.schedule
            changes = {name: getattr(like, name) for name in _OPTIMISER} | changes
        recipe = super().with_stage(stage, **changes)
        counted = stage == "flow" and "steps" in changes
        return replace(recipe, flow=replace(recipe.flow, epochs=None)) if counted else recipe

    def with_flag(self, flag: str, value: Any) -> Self:
        if flag in ("layer", "backbone") and self.flow.eq20 == 0:
            raise Unsupported(f"`{flag}` needs `eq20` above 0")
        if flag != "anchor":
            return super().with_flag(flag, value)
        if self.distill.loss != "critic":
            raise Unsupported("`anchor` needs `distill_loss` critic")
        return self.with_stage("distill", critic=replace(self.distill.critic, anchor=value))

    def capped(self, cap: int) -> Self:
        critic = replace(
            self.distill.critic, bank=min(self.distill.critic.bank, cap * self.distill.schedule.batch)
        )
        return super().capped(cap).with_stage("distill", critic=critic)

    def counted(self, source_images: int) -> Self:
        """A copy with the flow's epochs turned into steps."""
        epochs, batch = self.flow.epochs, self.flow.schedule.batch
        return self.with_stage("flow", steps=epochs and -(-epochs * source_images // batch))


_ADVERSARIAL = (0.0, 0.99)
_RESNET = "resnet18.a1_in1k"
_CONVNEXT = "convnext_tiny.fb_in22k"
_DEIT = "deit_tiny_patch16_224.fb_in1k"

CPU = PixelRecipe(
    size=64,
    network=UNetConfig(64, (1, 1, 2), blocks=1, attention=(), groups=1, patch=4, smooth=True),
    augment="flip",
    noise=0.1,
    classifier=ClassifierStage(Schedule(50, 32, 1e-4, shape="cosine", precision="fastest"), _RESNET, 64),
    flow=FlowStage(Schedule(500, 16, 1e-3, shape="cosine", warmup=30, precision="fastest"), 0.5, 2, "plan"),
    reflow=ReflowStage(
        Schedule(100, 16, 3e-4, shape="cosine", warmup=10, precision="fastest"), Pairs(512, 8)
    ),
    distill=DistillStage(
        Schedule(
            7000,
            8,
            5e-4,
            _ADVERSARIAL,
            shape="plateau",
            warmup=30,
            clip=None,
            average=0.998,
            precision="fastest",
        ),
        "critic",
        Pairs(2048, 4),
        CriticConfig(
            (FeatureNetwork(_CONVNEXT, 96, (0, 1, 2)), FeatureNetwork(_DEIT, 128, (3, 7))), bank=3200
        ),
        constraint_from=6000,
    ),
)

GPU = PixelRecipe(
    size=256,
    network=UNetConfig(128, (1, 2, 2, 2), blocks=2, attention=(2, 3), patch=4, smooth=True),
    augment="mild",
    noise=CPU.noise,
    classifier=ClassifierStage(Schedule(500, 32, 1e-4, shape="cosine"), _RESNET, 224),
    flow=replace(CPU.flow, schedule=Schedule(20_000, 16, 2e-4, shape="cosine", warmup=500, micro_batch=8)),
    reflow=ReflowStage(
        Schedule(5000, 16, 1e-4, shape="cosine", warmup=100, micro_batch=8), Pairs(10_000, 20)
    ),
    distill=DistillStage(
        Schedule(50_000, 16, 2e-4, _ADVERSARIAL, shape="plateau", warmup=200, clip=None, micro_batch=8),
        "critic",
        Pairs(10_000, 8),
        CriticConfig(
            (FeatureNetwork(_CONVNEXT, 256, (0, 1, 2, 3)), FeatureNetwork(_DEIT, 224, (2, 5, 8, 11)))
        ),
        constraint_from=10_000,
    ),
)

_PAPER = Schedule(50_000, 4, 1e-4, weight_decay=0.1, average=0.9999, micro_batch=1)
PAPER = PixelRecipe(
    size=512,
    network=UNetConfig(128, (1, 1, 2, 2, 2, 2, 2), blocks=2, attention=(5,), dropout=0.1),
    augment="mild",
    noise=0.0,
    classifier=ClassifierStage(Schedule(1000, 16, 1e-4, shape="cosine"), "efficientnet_b0.ra_in1k", 224),
    flow=FlowStage(_PAPER, 1.0, 4, "independent", epochs=1000),
    reflow=ReflowStage(_PAPER, Pairs(5000, 100)),
    distill=replace(GPU.distill, schedule=_PAPER, loss="lpips", pairs=Pairs(5000, 100)),
)

PRESETS = {"cpu": CPU, "gpu": GPU, "paper": PAPER}
