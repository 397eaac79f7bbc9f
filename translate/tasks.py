"""What each stage trains, in the core's terms."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from shared import seeds
from shared.flow.couplings import Coupling
from shared.flow.critic import CriticDistillation
from shared.flow.matching import FlowMatching
from shared.flow.objectives import EndPointObjective, FeatureObjective, Objective, squared_error
from shared.flow.reflow import distil, reflow
from shared.nets.inference import for_inference
from shared.nets.lpips import LPIPS
from shared.nets.unet import UNet
from shared.training.task import Task
from translate.classifier import TellApart, feature_map
from translate.pairing import Pairing
from translate.recipes import Pairs, Recipe


@dataclass(frozen=True)
class Tasks:
    recipe: Recipe
    pairing: Pairing
    device: torch.device
    seed: int = 0
    classifier: Path | None = None
    """The fine-tuned h. A task that is only timed can do without."""

    def build(self, stage: str, parent: nn.Module | None, own_pairs: Callable[[Pairs], Coupling]) -> Task:
        """The task of `stage`. It starts from `parent` or afresh; `own_pairs` makes the parent's pairs."""
        recipe, pairing = self.recipe, self.pairing
        with seeds.seeded(self.seed, "weights"):
            if stage == "classifier":
                return TellApart(recipe.classifier, pairing.source, pairing.target)
            field = UNet(recipe.network) if parent is None else parent
        if stage == "flow":
            return FlowMatching(field, pairing.for_flow(), self._objective())
        if stage == "reflow":
            return reflow(field, own_pairs(recipe.reflow.pairs), self._objective())
        last = recipe.distill
        if last.loss == "critic":
            return CriticDistillation(
                field,
                pairing.for_critic(),
                pairing.target,
                last.critic,
                self.device,
                last.schedule.precision,
                self.seed,
                leash_from=last.leash_from,
            )
        objective: Objective = EndPointObjective(LPIPS()) if last.loss == "lpips" else squared_error
        return distil(field, own_pairs(last.pairs), objective=objective)

    def _objective(self) -> Objective:
        flow = self.recipe.flow
        if flow.eq20 == 0:
            return squared_error
        h = feature_map(self.recipe.classifier, flow.layer, self.classifier)
        objective = FeatureObjective(for_inference(h, self.device, bfloat16=False), flow.eq20).to(self.device)
        x0, x1 = (x.to(self.device) for x in self.pairing.for_flow()(16, seeds.generator(self.seed, "gain")))
        objective.calibrate((x0 + x1) / 2, x1 - x0)
        return objective
