"""The stages that a recipe on patch tokens asks of the runner."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from shared import processes, seeds
from shared.data.cache import cache_key
from shared.data.datasets.image_sets import ImageSet
from shared.data.pixels.batches import spread
from shared.data.pixels.squares import Pixels, load_pixels
from shared.flow.matching import FlowMatching
from shared.flow.objectives import FeatureObjective, Objective, squared_error
from shared.flow.times import logit_normal
from shared.nets.domain_classifier import CodeClassifier, CodeClassifierConfig
from shared.nets.subject import Subject, SubjectConfig
from shared.nets.token_decoder import TokenDecoder
from shared.nets.token_field import TokenField
from shared.runs.folder import Run
from shared.runs.networks import load_network
from shared.runs.tensors import checksum, stored_checksum
from shared.stages.codecs import TokenCodec
from shared.stages.model import choose_stage, flow_stages
from shared.stages.refit import distill_stage, reflow_stages
from shared.stages.runner import Stage
from shared.training.task import Task
from translate.core.classifier import DomainClassification
from translate.core.probe import DatasetProbe
from translate.core.record import Record
from translate.core.training import CPU, Job, Training
from translate.core.views import Views
from translate.tokens.aligning import Alignment
from translate.tokens.pairing import TokenPairing
from translate.tokens.polish import Polish
from translate.tokens.pretrained import choose_codec
from translate.tokens.recipes import TokenRecipe
from translate.tokens.reconstruction import Reconstruction

_GUIDE_SHARE = 8


@dataclass(frozen=True, kw_only=True)
class TokenTraining(Training[TokenRecipe]):
    probe: DatasetProbe
    pretrained: Run | None
    """The run whose encoder and decoder this one takes over."""
    alignment: Alignment | None

    @classmethod
    def prepare(cls, recipe: TokenRecipe, sets: Sequence[ImageSet], job: Job) -> Self:
        recipe = (recipe.capped(job.cap) if job.cap else recipe).fitted()
        pixels = [load_pixels(spread(images.train, recipe.images), recipe.size) for images in sets]
        alignment = Alignment.find(pixels, job) if recipe.align else None
        pixels = alignment.cropped([images.name for images in sets]) if alignment else pixels
        probe = DatasetProbe([side.array for side in pixels], recipe.encoder, job.device)
        pretrained = processes.on_main(lambda: choose_codec(job, recipe, probe))
        return cls(recipe, pixels, job, probe=probe, pretrained=pretrained, alignment=alignment)

    @property
    def recorded(self) -> dict[str, Any]:
        network, init = self.recipe.network, self.job.init
        digest = init and stored_checksum(_first_flow(init))
        return {
            "shape": (network.channels, network.grid, network.grid),
            "noise": self.recipe.noise * self.recipe.truncation,
            "sample_steps": 16,
            "init": cache_key(digest, "turned") if init and Record.of(init).turned else digest,
        }

    @property
    def teachers(self) -> list[Run]:
        return [run for run in (self.job.init, self.pretrained) if run]

    @property
    def seen(self) -> Sequence[Pixels]:
        return self.alignment.originals if self.alignment else self.pixels

    def keep_in(self, run: Run) -> None:
        if self.alignment:
            self.alignment.keep_in(run, self.pixels)

    def plan(self, wanted: Collection[str], finished: Collection[str] = ()) -> list[Stage]:
        recipe, last = self.recipe, self.recipe.distill
        stages = self._codec_stages()[: 1 if set(wanted) == {"encoder"} else None]
        flows = {"flow", "reflow", "distill"} & set(wanted)
        if "classifier" in wanted or (flows and recipe.flow.eq20 > 0):
            stages.append(
                Stage("classifier", None, recipe.classifier.schedule, self._classify, auxiliary=True)
            )
        if not flows:
            return stages
        # The guide is the flow early in training. Autoguidance pushes pairs away from what it would make.
        early = replace(recipe.flow.schedule, steps=max(1, recipe.flow.schedule.steps // _GUIDE_SHARE))
        stages.append(Stage("guide", None, early, self._flow, auxiliary=True))
        stages.append(Stage("flow", "guide", recipe.flow.schedule, self._flow, recipe.flow))
        names = recipe.reflow.flows if "reflow" in (*wanted, *finished) else ["flow"]
        rounds = reflow_stages(names, recipe.reflow.schedule, recipe.reflow.pairs)
        unguided = replace(recipe.reflow.pairs, teacher=None, guide=None)
        stages += rounds[:1] + [replace(stage, pairs=unguided) for stage in rounds[1:]]
        if "distill" in wanted:
            pairs = last.pairs if len(rounds) < 2 else unguided
            stages.append(distill_stage("distill", names[-1], last.schedule, pairs, last.k, "l2", {}))
            stages.append(
                Stage(
                    "polish", "distill", recipe.polish.schedule, self._polish, recipe.polish, auxiliary=True
                )
            )
        return stages

    def field(self) -> nn.Module:
        return TokenField(self.recipe.network)

    def redraw(self, stage: str, network: Any, images: np.ndarray) -> np.ndarray | None:
        codec = TokenCodec(self._views[0].encoder, network)
        return codec.decode(codec.encode(images)) if stage == "decoder" else None

    def rehearsed(self) -> Self:
        return replace(super().rehearsed(), probe=replace(self.probe, count=2))

    @cached_property
    def pairing(self) -> TokenPairing:
        source, target = self._views
        return TokenPairing((source.codes, target.codes), self.recipe, self.job.seed)

    def _codec_stages(self) -> list[Stage]:
        decoder, pretrained = self.recipe.decoder, self.pretrained
        taken = {"taken": pretrained and checksum(self._new_encoder().state_dict())}
        stages = [Stage("encoder", None, None, lambda *_: Task(self._new_encoder()), taken)]
        if pretrained is None or decoder.always:
            settings = {"losses": decoder.losses, "network": decoder.network}
            stages.append(Stage("decoder", None, decoder.schedule, self._reconstruct, settings))
        else:
            stages.append(Stage("decoder", None, None, lambda *_: Task(self._new_decoder())))
        stages.append(Stage("subject", None, None, self._subject))
        return [replace(stage, auxiliary=True) for stage in stages]

    def _new_encoder(self) -> Any:
        run = self.pretrained
        return load_network(run.weights("encoder"), CPU) if run else self.probe.encoder()

    def _new_decoder(self) -> Any:
        """A pretrained one is taken from before its polish for another pair, if that run has kept it."""
        if (run := self.pretrained) is None:
            return TokenDecoder(self.recipe.decoder.network)
        return load_network(run.weights("decoder" if "decoder" in run.finished() else "polish"), CPU)

    @cached_property
    def _views(self) -> list[Views]:
        encoder = self.trained("encoder", self._new_encoder).to(self.job.device)
        return [Views(pixels, self.recipe.augment != "none", encoder) for pixels in self.pixels]

    def _reconstruct(self, *_: object) -> Task:
        stage = self.recipe.decoder
        return Reconstruction(
            self._new_decoder(), self._views, stage.losses, self.job.device, stage.schedule.precision
        )

    def _polish(self, field: nn.Module, _: object) -> Task:
        decoder = self.trained("decoder", self._new_decoder)
        subject = self.trained("subject", lambda: self._subject().model)
        return Polish(decoder, self._views, field, subject, self.recipe, self.job.device)

    def _subject(self, *_: object) -> Task:
        config = SubjectConfig(self.recipe.encoder.width, self.recipe.encoder.channels)
        codes = torch.cat([spread(side, 400) for side in self.pairing.codes]).float()
        return Task(Subject(config).fit(self.probe.tokens, codes))

    def _classify(self, *_: object) -> Task:
        classifier = CodeClassifier(CodeClassifierConfig(self.recipe.network.channels))
        return DomainClassification(classifier, *(partial(self.pairing.noisy, side) for side in (0, 1)))

    def _flow(self, guide: nn.Module | None, _: object) -> Task:
        field: Any = self.field() if guide is None else guide
        if guide is not None and (init := self.job.init):
            field = load_network(_first_flow(init), CPU)
            if Record.of(init).turned:
                field.swap_directions()
        return FlowMatching(field.requires_grad_(), self.pairing, self._objective(), logit_normal)

    def _objective(self) -> Objective:
        if self.recipe.flow.eq20 == 0:
            return squared_error
        classifier = self.trained("classifier", lambda: self._classify().model)
        objective = FeatureObjective(classifier.layers, self.recipe.flow.eq20)
        x0, x1 = self.pairing(16, seeds.generator(self.job.seed, "gain"))
        objective.calibrate((x0 + x1) / 2, x1 - x0)
        return objective


def _first_flow(run: Run) -> Path:
    """The weights to go on from. The later stages only copy them."""
    return run.weights(choose_stage(run, next(iter(flow_stages(run)), None)))
