"""Fine-tune a backbone on the source domains by DomainBed's recipe, as Table 2's baselines do.

Adam at 5e-5 for 5,001 steps, 32 images of each domain a step, batch norms frozen. A fifth of every
source is held out, and the weights that do best on it, checked every 300 steps (1,000 on DomainNet),
are kept.
"""

import copy
import threading
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn

from adapt.runs.encoder import STAGE, load_backbone, save_backbone
from adapt.settings import Settings
from shared import processes, seeds
from shared.data.cache import cache_key
from shared.data.domain import Domain
from shared.data.features.extraction import read_framed
from shared.data.images import Skipped, content_digest, read_ahead, read_image
from shared.data.pixels.augment import Augmentation
from shared.devices import autocast
from shared.errors import UserError
from shared.messages import log, progress
from shared.nets.backbones import Backbone
from shared.nets.framing import Framing
from shared.runs.folder import Run
from shared.training.loop import train
from shared.training.schedule import Schedule
from shared.training.task import Task
from shared.training.trainer import Trainer

STEPS = 5001
PER_DOMAIN = 32
VALIDATE_EVERY = 300
VALIDATE_DOMAINNET_EVERY = 1000
VALIDATION_SHARE = 0.2

Example = tuple[Path, int]


class Classification(Task):
    """Cross-entropy on augmented images, drawn equally from each domain.

    The best weights so far are buffers, so that the trainer's checkpoints carry them.
    """

    best_weights: Tensor
    best_accuracy: Tensor
    best_step: Tensor

    def __init__(self, backbone: Backbone, classes: int, domains: list[list[Example]]) -> None:
        super().__init__(nn.Sequential(backbone, nn.Linear(backbone.width, classes)))
        self.size = backbone.size
        self.examples = [example for domain in domains for example in domain]
        self.rows = torch.arange(len(self.examples)).split([len(domain) for domain in domains])
        self.per_thread = threading.local()
        self.register_buffer("best_weights", self._flat_weights())
        self.register_buffer("best_accuracy", torch.tensor(-1.0))
        self.register_buffer("best_step", torch.tensor(0))

    def train(self, mode: bool = True) -> Classification:
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return self

    def draw(self, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
        """Rows and augmentation seeds. Each process decodes only its own rows, in ``forward``."""
        each = (size // len(self.rows),)
        rows = torch.cat([own[torch.randint(len(own), each, generator=generator)] for own in self.rows])
        return rows, torch.randint(2**31, (size,), generator=generator)

    def forward(self, rows: Tensor, view_seeds: Tensor) -> dict[str, Tensor]:
        paths, labels = zip(*(self.examples[row] for row in rows.tolist()), strict=True)
        views = list(read_ahead(self._view, zip(paths, view_seeds.tolist(), strict=True)))
        logits = self.model(_as_batch(views, rows.device))
        return {"loss": nn.functional.cross_entropy(logits, torch.tensor(labels, device=rows.device))}

    def keep_if_best(self, accuracy: float, step: int) -> None:
        if self.best_accuracy < accuracy:
            self.best_weights.copy_(self._flat_weights())
            self.best_accuracy.fill_(accuracy)
            self.best_step.fill_(step)

    def _flat_weights(self) -> Tensor:
        return torch.cat([weight.detach().flatten() for weight in self.model.parameters()])

    def _view(self, job: tuple[Path, int]) -> np.ndarray:
        if not hasattr(self.per_thread, "augment"):
            self.per_thread.augment = Augmentation("domainbed", self.size)
        path, seed = job
        return self.per_thread.augment([np.asarray(read_image(path, 2 * self.size))], [seed])[0]


def finetune(
    backbone: Backbone,
    settings: Settings,
    sources: Sequence[Domain],
    device: torch.device,
    run: Run | None = None,
) -> Backbone:
    """A copy of ``backbone`` after fine-tuning on ``sources``, whose classes must be spelled alike.

    With a ``run``, training resumes there and the result is kept as its stage ``backbone``.
    """
    seed = settings.seed
    classes = sorted({label for source in sources for label in source.classes})
    parts = [_split(source, classes, seed) for source in sources]
    steps, batch = settings.finetune_steps or STEPS, PER_DOMAIN * len(sources)
    rows = settings.micro_batch or (PER_DOMAIN if device.type == "cuda" else 16)
    schedule = Schedule(steps, batch, 5e-5, clip=None, average=0.0, micro_batch=rows, precision="fastest")
    if run is not None:
        run.declare(STAGE, {"steps": schedule.steps, "source_images": cache_key(*(p[2] for p in parts))})
        if processes.on_main(run.weights(STAGE).exists):
            return load_backbone(run.weights(STAGE))

    backbone = copy.deepcopy(backbone).requires_grad_(True)
    with seeds.seeded(seed, "head"):
        task = Classification(backbone, len(classes), [training for training, _, _ in parts])
    task.model.to(memory_format=torch.channels_last)

    every = VALIDATE_DOMAINNET_EVERY if settings.dataset == "domainnet" else VALIDATE_EVERY

    def validate(trainer: Trainer) -> None:
        if trainer.done % every == 0 or trainer.done == schedule.steps:
            accuracy = fmean(
                _accuracy(trainer.averaged, held, backbone.framing, device) for _, held, _ in parts
            )
            log.info(f"Step {trainer.done}: {accuracy:.1f}% on held-out source images")
            task.keep_if_best(accuracy, trainer.done)

    train(task, schedule, device, seed, run=run, stage=STAGE, on_step=validate)
    nn.utils.vector_to_parameters(task.best_weights, task.model.parameters())
    if run is not None:
        chosen = {"step": task.best_step.item(), "validation_accuracy": task.best_accuracy.item()}
        processes.on_main(lambda: save_backbone(run.weights(STAGE), backbone, **chosen))
        run.checkpoint(STAGE).unlink(missing_ok=True)
    return backbone.cpu().eval().requires_grad_(False)


def _split(source: Domain, classes: list[str], seed: int) -> tuple[list[Example], list[Example], str]:
    """The readable images for training and for validation, and a key for their content and labels."""
    assert source.files is not None
    number = {label: index for index, label in enumerate(classes)}
    digests = progress(read_ahead(_digest_if_whole, source.files), "Checking", total=len(source))
    usable = sorted(
        (cache_key(seed, digest), number[label], path)
        for digest, label, path in zip(digests, source.labels, source.files, strict=True)
        if not isinstance(digest, Skipped)
    )
    if len(usable) < 2:
        raise UserError(f"Fine-tuning needs two or more readable images in {source.name}.")
    examples = [(path, label) for _, label, path in usable]
    held = max(1, round(VALIDATION_SHARE * len(usable)))
    return examples[held:], examples[:held], cache_key(*(entry[:2] for entry in usable))


def _digest_if_whole(path: Path) -> str:
    read_image(path, at_least=1)
    return content_digest(path)


@torch.no_grad()
def _accuracy(model: nn.Module, examples: list[Example], framing: Framing, device: torch.device) -> float:
    mine = examples[processes.share(len(examples))]
    correct = 0
    for start in range(0, len(mine), PER_DOMAIN):
        paths, labels = zip(*mine[start : start + PER_DOMAIN], strict=True)
        images = list(read_ahead(lambda path: read_framed(path, framing), paths))
        with autocast(device, "fastest"):
            predicted = model(_as_batch(images, device)).argmax(1).cpu()
        correct += int((predicted == torch.tensor(labels)).sum())
    return 100 * sum(processes.gather(correct)) / len(examples)


def _as_batch(images: list[np.ndarray | Skipped], device: torch.device) -> Tensor:
    for image in images:
        if isinstance(image, Skipped):
            raise UserError(
                f"{image.item} changed during fine-tuning ({image.reason}); put it back and resume."
            )
    return torch.from_numpy(np.array(images)).to(device).permute(0, 3, 1, 2) / 255
