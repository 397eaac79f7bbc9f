"""Everything that decides what a run on patch tokens learns, for a CPU and for a GPU."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from shared.errors import UserError
from shared.nets.discriminator import FeatureNetwork
from shared.nets.token_decoder import DecoderConfig
from shared.nets.token_encoder import EncoderConfig
from shared.nets.token_field import TokenFieldConfig
from shared.stages.pairs import Pairs
from shared.training.schedule import Schedule
from translate.core.recipe import Recipe, ReflowStage, StageSettings
from translate.names import CouplingName
from translate.tokens.reconstruction import ReconstructionConfig


@dataclass(frozen=True)
class DecoderStage(StageSettings):
    losses: ReconstructionConfig
    network: DecoderConfig = DecoderConfig()
    always: bool = False
    """Whether a decoder that comes from another run trains on, too."""


@dataclass(frozen=True)
class ClassifierStage(StageSettings):
    """h: a small network on codes that tells the two domains apart."""


@dataclass(frozen=True)
class FlowStage(StageSettings):
    eq20: float = 0.2
    """Eq. 20's share of the loss; the rest is plain L2."""
    coupling: CouplingName = "plan"


@dataclass(frozen=True)
class DistillStage(StageSettings):
    pairs: Pairs
    k: int = 1
    loss: Literal["l2"] = "l2"


@dataclass(frozen=True)
class PolishStage(StageSettings):
    """The decoder learns on from the flow's own results, which are softer than real codes."""

    translated: float = 0.6
    """Their share of each batch."""
    moments: float = 30.0
    """The weight of the squared gap between the mean features of pictures drawn and real."""
    anchor: float = 4.0
    """The weight of the L1 distance between a result's picture and its thumbnail."""


@dataclass(frozen=True, kw_only=True)
class TokenRecipe(Recipe):
    network: TokenFieldConfig
    images: int
    """The most training images of each set."""
    decoder: DecoderStage
    classifier: ClassifierStage
    flow: FlowStage
    reflow: ReflowStage
    distill: DistillStage
    polish: PolishStage
    noise: float = 1.5
    """The deviation of the noise on the start, on codes of unit variance. Under 1, the cat shows through."""
    truncation: float = 0.9
    """The share of that noise with which the trained flow runs. Less than all of it tidies the faces."""
    backwards: float = 1 / 3
    """The share of training that goes to the way from the target to the source."""
    align: bool = False
    """Whether to find and crop the faces of a set that is not aligned already."""

    FLAGS = {**Recipe.FLAGS, "rounds": "reflow.rounds", "distill_loss": "distill.loss", "k": "distill.k"}

    @property
    def encoder(self) -> EncoderConfig:
        return EncoderConfig(self.network.grid, self.network.channels)

    def with_flag(self, flag: str, value: Any) -> Self:
        if flag == "decoder_steps":
            return self.with_stage("decoder", steps=value, always=True)
        if flag == "guidance":  # fewer steps, since each takes two evaluations
            pairs = self.reflow.pairs
            pairs = replace(pairs, solver_steps=pairs.solver_steps * 3 // 4, guide="guide", guidance=value)
            return self.with_stage("reflow", pairs=pairs).with_stage("distill", pairs=pairs)
        return super().with_flag(flag, value)

    def capped(self, cap: int) -> Self:
        return replace(super().capped(cap), images=min(self.images, 4 * cap))

    def fitted(self) -> TokenRecipe:
        """A copy whose grid follows from `size`, of which a token covers a fixed square."""
        cell = 2 ** len(self.decoder.network.widths)
        if self.size % (2 * cell) or self.size < 4 * cell:
            raise UserError(
                f"On tokens, `size` must be a multiple of {2 * cell} from {4 * cell}, not {self.size}."
            )
        return replace(self, network=replace(self.network, grid=self.size // cell))


def _muon(steps: int, batch: int, rate: float, average: float = 0.995) -> Schedule:
    return Schedule(
        steps, batch, rate, (0.9, 0.99), 0.05, "plateau", 20, 1.0, average, None, "fastest", "muon"
    )


_NETWORKS = (
    FeatureNetwork("resnet18.a1_in1k", 112, (0, 1, 2, 3)),
    FeatureNetwork("deit_tiny_patch16_224.fb_in1k", 112, (7,)),
    FeatureNetwork("vit_small_patch14_dinov2.lvd142m", 112, (2, 5, 8)),
)
_DRAWING = Schedule(5000, 8, 1.2e-3, (0.5, 0.99), 0.0, "plateau", 20, None, 0.997, precision="fastest")
_PAIRS = Pairs(9000, 8, teacher="flow")

CPU = TokenRecipe(
    size=256,
    network=TokenFieldConfig(),
    images=2500,
    decoder=DecoderStage(_DRAWING, ReconstructionConfig(_NETWORKS)),
    classifier=ClassifierStage(Schedule(300, 32, 1e-3, shape="cosine", precision="fastest")),
    flow=FlowStage(_muon(2400, 48, 3e-3)),
    reflow=ReflowStage(_muon(400, 48, 2e-3), _PAIRS),
    distill=DistillStage(_muon(700, 48, 2e-3), _PAIRS),
    polish=PolishStage(replace(_DRAWING, steps=800, rate=4e-4, average=0.99)),
)

_MANY_PAIRS = replace(_PAIRS, count=100_000, solver_steps=12)

GPU = TokenRecipe(
    size=512,
    network=TokenFieldConfig(width=384, blocks=12),
    images=15_000,
    decoder=DecoderStage(
        replace(_DRAWING, steps=30_000, batch=16, rate=1e-3, average=0.999),
        ReconstructionConfig(tuple(replace(network, size=224) for network in _NETWORKS)),
        DecoderConfig(widths=(384, 256, 128, 64, 32), blocks=4),
    ),
    classifier=CPU.classifier,
    flow=FlowStage(_muon(15_000, 96, 2e-3, 0.999)),
    reflow=ReflowStage(_muon(3000, 96, 1e-3, 0.999), _MANY_PAIRS),
    distill=DistillStage(_muon(10_000, 96, 1e-3, 0.999), _MANY_PAIRS),
    polish=PolishStage(replace(_DRAWING, steps=4000, batch=16, rate=3e-4)),
)

PRESETS = {"cpu": CPU, "gpu": GPU}
