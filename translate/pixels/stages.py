"""The stages that a recipe on pixels asks of the runner."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from torch import nn

from shared import seeds
from shared.data.datasets.image_sets import ImageSet
from shared.data.pixels.squares import load_pixels
from shared.errors import UserError
from shared.flow.critic import CriticDistillation
from shared.flow.matching import FlowMatching
from shared.flow.objectives import FeatureObjective, Objective, squared_error
from shared.nets.domain_classifier import ClassifierConfig, DomainClassifier
from shared.nets.feature_maps import FeatureMaps
from shared.nets.inference import for_inference
from shared.nets.unet import UNet
from shared.runs.networks import load_network
from shared.runs.tensors import stored_checksum
from shared.stages.refit import distill_stage, reflow_stages
from shared.stages.runner import Stage
from shared.training.task import Task
from translate.core.classifier import DomainClassification
from translate.core.record import Record
from translate.core.runs import default_stage
from translate.core.training import CPU, Job, Training
from translate.pixels.pairing import PixelPairing
from translate.pixels.recipes import PixelRecipe


@dataclass(frozen=True)
class PixelTraining(Training[PixelRecipe]):
    @classmethod
    def prepare(cls, recipe: PixelRecipe, sets: Sequence[ImageSet], job: Job) -> Self:
        if recipe.size % recipe.network.stride or recipe.size < 16:
            raise UserError(f"The size must be a multiple of {recipe.network.stride}, not {recipe.size}.")
        pixels = [load_pixels(images.train, recipe.size) for images in sets]
        recipe = recipe.counted(len(pixels[0].files))
        training = cls(recipe.capped(job.cap) if job.cap else recipe, pixels, job)
        if recipe.flow.eq20 > 0:  # refuse an unknown backbone or layer before the folder is made
            training._feature_map()
        return training

    @property
    def recorded(self) -> dict[str, Any]:
        size, init = self.recipe.size, self._init and stored_checksum(self._init)
        return {
            "shape": (3, size, size),
            "noise": self.recipe.noise,
            "sample_steps": 100,
            "init": init,
            "scenes": Record.of(self.job.earlier).scenes if self.job.earlier else False,
        }

    @cached_property
    def pairing(self) -> PixelPairing:
        return PixelPairing(self.pixels[0].array, self.pixels[1].array, self.recipe, self.job.seed)

    def plan(self, wanted: Collection[str], finished: Collection[str] = ()) -> list[Stage]:
        recipe, last, wanted = self.recipe, self.recipe.distill, set(wanted)
        if "reflow" in wanted or ("distill" in wanted and last.loss != "critic"):
            wanted.add("flow")
        if "flow" in wanted and recipe.flow.eq20 > 0:
            wanted.add("classifier")
        if last.loss == "critic" and last.k != 1:
            raise UserError(
                "The critic distils to one step; for another `k`, choose `distill_loss` l2 or lpips."
            )
        names = recipe.reflow.flows
        flows = [name for name in names if name.partition("-")[0] in wanted or name in finished]
        stages = [
            Stage(
                "classifier",
                None,
                recipe.classifier.schedule,
                self._classify,
                recipe.classifier,
                auxiliary=True,
            ),
            Stage("flow", None, recipe.flow.schedule, self._first_flow, recipe.flow),
            *reflow_stages(names, recipe.reflow.schedule, recipe.reflow.pairs, self._objective),
        ]
        if last.loss == "critic":
            parent = flows[-1] if flows else None
            stages.append(Stage("distill", parent, last.schedule, self._critic, last, last.pairs))
        elif flows:
            stages.append(
                distill_stage("distill", flows[-1], last.schedule, last.pairs, last.k, last.loss, last)
            )
        return [stage for stage in stages if stage.name.partition("-")[0] in wanted]

    def field(self) -> nn.Module:
        return load_network(self._init, CPU).requires_grad_() if self._init else UNet(self.recipe.network)

    def rehearsed(self) -> Self:
        """The critic's bank is left at one batch."""
        critic = replace(self.recipe.distill.critic, bank=min(self.recipe.distill.critic.bank, 1))
        return replace(super().rehearsed(), recipe=self.recipe.with_stage("distill", critic=critic))

    @property
    def _init(self) -> Path | None:
        """The last stage of the run to go on from, since the critic adds the most."""
        run = self.job.init
        return run.weights(default_stage(run)) if run else None

    def _feature_map(self) -> FeatureMaps:
        """h, the classifier up to the recipe's layer, before it is fine-tuned."""
        return FeatureMaps(
            self.recipe.classifier.backbone, self.recipe.classifier.size, [self.recipe.flow.layer]
        )

    def _classifier(self) -> DomainClassifier:
        return DomainClassifier(
            ClassifierConfig(self.recipe.classifier.backbone, self.recipe.classifier.size)
        )

    def _classify(self, *_: object) -> Task:
        return DomainClassification(self._classifier(), self.pairing.source, self.pairing.target)

    def _first_flow(self, *_: object) -> Task:
        return FlowMatching(self.field(), self.pairing, self._objective())

    def _critic(self, parent: nn.Module | None, _: object) -> Task:
        last, field = self.recipe.distill, self.field() if parent is None else parent
        sets = self.pairing.for_critic(), self.pairing.target
        return CriticDistillation(
            field, *sets, last.critic, self.job.device, last.schedule.precision, self.job.seed, last.measured
        )

    def _objective(self) -> Objective:
        if self.recipe.flow.eq20 == 0:
            return squared_error
        h, tuned = self._feature_map(), self.trained("classifier", self._classifier).maps.state_dict()
        h.load_state_dict({name: tuned[name] for name in h.state_dict()})
        h = for_inference(h, self.job.device, bfloat16=False)
        objective = FeatureObjective(h, self.recipe.flow.eq20).to(self.job.device)
        x0, x1 = (x.to(self.job.device) for x in self.pairing(16, seeds.generator(self.job.seed, "gain")))
        objective.calibrate((x0 + x1) / 2, x1 - x0)
        return objective
