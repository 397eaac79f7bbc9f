"""The stages that a recipe for whole scenes asks of the runner."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from shared import seeds
from shared.data.cache import cache_key
from shared.data.datasets.image_sets import ImageSet
from shared.data.pixels.batches import spread
from shared.data.pixels.squares import load_pixels
from shared.errors import UserError
from shared.flow.matching import FlowMatching
from shared.flow.objectives import FeatureObjective, Objective, squared_error
from shared.nets.appearance import APPEARANCE, scene_codes
from shared.nets.local_field import LOOKS, LocalField, TokenClassifier, TokenClassifierConfig
from shared.nets.renderer import Renderer
from shared.runs.networks import load_network
from shared.runs.tensors import stored_checksum
from shared.stages.runner import Stage
from shared.training.task import Task
from translate.core.classifier import DomainClassification
from translate.core.probe import DatasetProbe
from translate.core.record import Record
from translate.core.training import CPU, Job, Training
from translate.core.views import Views
from translate.scenes.crops import SceneCrops, flow_moves
from translate.scenes.pairing import ScenePairing
from translate.scenes.recipes import FlowStage, RendererStage, SceneRecipe
from translate.scenes.rendering import Rendering

_PROBED = 48
"""The images of each set that the encoder's principal components are taken from."""


@dataclass(frozen=True, kw_only=True)
class SceneTraining(Training[SceneRecipe]):
    probe: DatasetProbe

    @classmethod
    def prepare(cls, recipe: SceneRecipe, sets: Sequence[ImageSet], job: Job) -> Self:
        if job.init and "renderer" not in job.init.finished():
            raise UserError(f"{job.init.folder} has no finished renderer to go on from.")
        recipe = recipe.capped(job.cap) if job.cap else recipe
        recipe.check()
        pixels = [load_pixels(spread(images.train, recipe.images), recipe.size) for images in sets]
        probe = DatasetProbe([side.array for side in pixels], recipe.encoder, job.device, _PROBED)
        return cls(recipe, pixels, job, probe=probe)

    @property
    def recorded(self) -> dict[str, Any]:
        grid = self.recipe.encoder.grid
        shape = (self.recipe.network.channels + LOOKS, grid, grid)
        init = self.job.init
        digest = init and cache_key(stored_checksum(init.weights("renderer")), Record.of(init).turned)
        return {"shape": shape, "noise": self.recipe.noise, "sample_steps": 1, "init": digest}

    def plan(self, wanted: Collection[str], finished: Collection[str] = ()) -> list[Stage]:
        """The flow is straight from the start, so there is no reflow or distillation: both mean the flow."""
        recipe, flows = self.recipe, {"flow", "reflow", "distill", "sketch", "renderer"} & set(wanted)
        init = self.job.init
        taken = {"taken": stored_checksum(init.weights("encoder"))} if init else {}
        stages = [Stage("encoder", None, None, lambda *_: Task(self._encoder()), taken, auxiliary=True)]
        if "classifier" in wanted or (flows and recipe.flow.eq20 > 0):
            stages.append(
                Stage("classifier", None, recipe.classifier.schedule, self._classify, auxiliary=True)
            )
        if flows:
            stages.append(Stage("flow", None, recipe.flow.schedule, self._flow, recipe.flow))
            drawing = (
                {"renderer": self._render} if init else {"sketch": self._sketch, "renderer": self._render}
            )
            for name, task in drawing.items():
                settings = recipe.stages[name]
                stages.append(Stage(name, "flow", settings.schedule, task, settings, auxiliary=True))
        return stages

    def field(self) -> nn.Module:
        return LocalField(self.recipe.network)

    def rehearsed(self) -> Self:
        return replace(
            super().rehearsed(), recipe=self.recipe.with_bank(4), probe=replace(self.probe, count=2)
        )

    @cached_property
    def pairing(self) -> ScenePairing:
        encoder = self.trained("encoder", self._encoder).to(self.job.device)
        source, target = (_scene_codes(Views(pixels, False, encoder)) for pixels in self.pixels)
        flow = self.recipe.flow
        return ScenePairing((source, target), flow.partners, flow.lean, self.job.seed)

    def _encoder(self) -> nn.Module:
        return load_network(self.job.init.weights("encoder"), CPU) if self.job.init else self.probe.encoder()

    def _inherited(self, stage: str) -> Any:
        """The network of the run that this one goes on from, with the directions as that run names them."""
        assert self.job.init
        network = load_network(self.job.init.weights(stage), CPU)
        if Record.of(self.job.init).turned:
            network.swap_directions()
        return network.requires_grad_()

    def _classify(self, *_: object) -> Task:
        classifier = TokenClassifier(TokenClassifierConfig(self.recipe.network.channels - APPEARANCE))
        return DomainClassification(
            classifier, *(partial(self.pairing.noisy_tokens, side) for side in (0, 1))
        )

    def _flow(self, *_: object) -> Task:
        return self.matching(self.recipe.flow, self._inherited("flow") if self.job.init else self.field())

    def matching(self, flow: FlowStage, field: nn.Module) -> Task:
        """The task that fits `field`."""
        coupling = self.pairing if flow.coupling == "plan" else self.pairing.independent
        objective: Objective = squared_error
        if flow.eq20 > 0:
            classifier = self.trained("classifier", lambda: self._classify().model)
            objective = weighted = FeatureObjective(classifier.layers, flow.eq20)
            x0, x1 = coupling(16, seeds.generator(self.job.seed, "gain"))
            weighted.calibrate((x0 + x1) / 2, x1 - x0)
        return FlowMatching(field, coupling, objective, _mostly_zero)

    def _sketch(self, field: nn.Module, _: object) -> Task:
        return self.rendering(field, self.recipe.sketch, Renderer(self.recipe.renderer_network))

    def _render(self, field: nn.Module, _: object) -> Task:
        new = partial(Renderer, self.recipe.renderer_network)
        begun = self._inherited("renderer") if self.job.init else self.trained("sketch", new)
        return self.rendering(field, self.recipe.renderer, begun)

    def rendering(self, field: nn.Module, stage: RendererStage, renderer: Renderer) -> Task:
        """The task that teaches `renderer` to draw the moves of `field`."""
        job, codes, generator = self.job, self.pairing.codes, seeds.generator(self.job.seed, "looks")
        sides = []
        for backwards, pixels in zip((False, True), self.pixels, strict=True):
            moves = flow_moves(
                field.to(job.device), codes[backwards], backwards, self.recipe.noise, generator
            )
            usual = moves.float().mean(1)
            renderer.gate.fit(usual, backwards)
            gates = renderer.gate(usual, torch.tensor([backwards]))
            mirror = self.recipe.augment != "none"
            sides.append(SceneCrops(pixels.array, codes[backwards], moves, gates, stage.losses.crop, mirror))
        return Rendering(renderer, sides, stage.losses, job.device, stage.schedule.precision, job.seed)


def _scene_codes(views: Views) -> Tensor:
    parts = torch.arange(len(views)).split(32)
    return torch.cat([scene_codes(views.codes[rows].float(), views.images(rows)).half() for rows in parts])


def _mostly_zero(size: int, generator: torch.Generator) -> Tensor:
    """Three times in four are 0, which is all that one Euler step asks for. The rest are uniform."""
    return (4 * torch.rand(size, generator=generator) - 3).clamp(min=0)
