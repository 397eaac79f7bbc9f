"""`python -m translate.train --pair cat2dog`"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shared.cli import main
from shared.errors import UserError, require_positive
from shared.messages import log
from translate.names import STAGES, CouplingName, DistillLoss, Space, stage_names

_OF_THE_JOB = {"pair", "source", "target", "data_root", "out", "preset", "space", "decoder", "init", "stages"}
_OF_THE_JOB |= {"steps", "checkpoint_every", "seed", "device", "compile"}


@dataclass(frozen=True)
class Options:
    """Learn to translate between two sets of images. The same command again resumes.

    Settings that are left out come from the preset.
    """

    pair: str | None = None
    """One of CycleGAN's, such as horse2zebra or photo2monet; A2B with two of cat, dog, wild, metface, celeba;
    digits; or a folder with trainA and trainB."""
    source: str | None = None
    """A folder of images to translate from."""
    target: str | None = None
    """A folder of images to translate to."""
    data_root: str | None = None
    """The dataset's folder or its parent. Without it, the dataset is downloaded."""
    out: Path | None = None
    """The run's folder. By default runs/<source>2<target>, with -trial under --steps."""
    preset: Literal["cpu", "gpu", "paper"] | None = None
    """By default gpu with a CUDA device, and cpu otherwise and for digits."""
    space: Space | None = None
    """tokens redraws aligned subjects such as faces; scenes changes whole photos; pixels is the paper's way,
    and suits small images. By default, by the data."""
    align: bool = False
    """The sets are uncropped photos of faces: find each face, turn it upright and crop it. Implies tokens."""
    decoder: str = "auto"
    """On tokens: a run to take the decoder from; new; or auto, a neighbouring or bundled one that suits."""
    init: str | None = None
    """A finished run whose weights this one goes on from, to train for longer or on a similar pair."""
    stages: tuple[str, ...] = STAGES
    """The stages to run. Those that they need are added."""
    steps: int | None = None
    """Cap every stage's steps, and the number of reflow pairs, for a quick trial."""
    checkpoint_every: int | None = None
    """Steps between checkpoints. By default, two minutes."""
    seed: int = 0
    """Decides the first weights and every draw."""
    device: str = "auto"
    """auto, cpu, cuda or mps."""
    size: int | None = None
    """The side of the images, in pixels."""
    augment: Literal["none", "flip", "mild"] | None = None
    """flip mirrors and mild also crops. Use none for writing and whatever else has a handedness."""
    noise: float | None = None
    """The deviation of the noise on the start. Pixels go from -1 to 1, and tokens have unit variance.
    On scenes it is how much the look varies with the seed."""
    coupling: CouplingName | None = None
    """How starts find their ends: by one transport plan, by transport within a batch, or at random."""
    eq20: float | None = None
    """Eq. 20's share of the flow's loss: 0 is plain L2 and 1 is Eq. 20 alone."""
    layer: int | None = None
    """On pixels: the stage of h whose Jacobian Eq. 20 takes, from 0 (shallow) to 4 (last)."""
    backbone: str | None = None
    """On pixels: the timm model to fine-tune as h."""
    distill_loss: DistillLoss | None = None
    """On pixels: critic, or regression on the flow's pairs with l2 or lpips. Tokens use l2."""
    anchor: float | None = None
    """On pixels: how hard the critic's stage holds on to the input's layout and colours."""
    guidance: float = 0.0
    """On tokens: push reflow's pairs away from the flow's early self. About 0.7 helps a short flow."""
    rounds: int | None = None
    """The number of reflows."""
    k: int | None = None
    """The number of Euler steps to distil to, with l2 or lpips."""
    decoder_steps: int | None = None
    """The decoder's steps. With this, a decoder from another run trains on as well."""
    flow_steps: int | None = None
    """The first flow's steps."""
    distill_steps: int | None = None
    """The distillation's steps."""
    polish_steps: int | None = None
    """On tokens: the steps in which the decoder then learns from the flow's results."""
    renderer_steps: int | None = None
    """On scenes: the renderer's steps, which take most of the time."""
    rate: float | None = None
    """The learning rate of every stage but the classifier."""
    batch: int | None = None
    """Their batch, over all processes together."""
    micro_batch: int | None = None
    """The most images in one pass of any stage. Lower it if the GPU runs out of memory."""
    compile: bool = True
    """On a CUDA GPU, train through torch.compile."""


def recipe_flags(options: Options) -> dict[str, object]:
    """The flags that change a recipe, in the order in which they apply."""
    flags = {name: value for name, value in vars(options).items() if name not in _OF_THE_JOB}
    return flags | {"guidance": options.guidance or None, "align": options.align or None}


def run(options: Options) -> None:
    counts = ("steps", "checkpoint_every", "size", "rate", "batch", "rounds", "k")
    require_positive(**{name: value for name, value in vars(options).items() if name.endswith(counts)})
    for name, most in (("eq20", 1), ("noise", 10), ("guidance", 10), ("anchor", 1000)):
        if not 0 <= (getattr(options, name) or 0) <= most:
            raise UserError(f"--{name} must be between 0 and {most}, not {getattr(options, name)}.")
    stages = stage_names(options.stages)

    from shared.devices import choose_device
    from shared.stages.model import flow_stages
    from translate.domains import Origin
    from translate.pipeline import train_translator
    from translate.recipes import PRESETS
    from translate.verdict import verdict

    origin = Origin(options.pair, options.source, options.target, options.data_root)
    large = choose_device(options.device).type == "cuda" and (options.pair or "").lower() != "digits"
    preset = options.preset or ("gpu" if large else "cpu")
    names = [Path(part).resolve().name for part in (options.pair, options.source, options.target) if part]
    out = options.out or Path("runs", ("2".join(names) or "translation") + "-trial" * bool(options.steps))
    recipe = PRESETS[preset].with_flags(**recipe_flags(options))
    needs_tokens = options.align or options.decoder != "auto" or options.decoder_steps or "decoder" in stages
    log.info(f"Preset {preset}. The gallery will be {out / 'gallery.html'}.")
    trained = train_translator(
        origin,
        recipe,
        out,
        stages=stages,
        steps=options.steps,
        seed=options.seed,
        checkpoint_every=options.checkpoint_every,
        device=options.device,
        compile=options.compile,
        space=options.space or ("tokens" if needs_tokens else None),
        decoder=options.decoder,
        init=options.init,
    )
    if options.steps:
        log.info("This was a trial: it shows that training runs, and its pictures will be poor.")
    elif flow_stages(trained):
        print(verdict(trained, options.device))
    log.info(f"Done. Next: python -m translate.apply {out} IMAGES --out out/")


if __name__ == "__main__":
    main(Options, run)
