"""A finished run, ready to classify images that arrive later."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from adapt.methods import load_adapter
from adapt.own.model import OwnBackbone, OwnModel, linear_head
from adapt.own.record import in_words, read_record
from adapt.report.data import Neighbour, ReportData
from adapt.runs.encoder import STAGE, Encoder, load_backbone, require_made_by
from adapt.runs.local import LocalInputs, local_inputs
from adapt.runs.scores import score
from adapt.settings import backbone_names
from adapt.watch.batches import batch_report
from adapt.watch.storage import load_watch
from adapt.watch.watch import Verdicts, Watch, tensors_of
from shared.data.domain import Domain
from shared.data.features.large_arrays import in_parts
from shared.devices import choose_device
from shared.errors import UserError
from shared.nets.backbones import Backbone
from shared.runs.folder import Run

KIND = "adapt"
PREDICTIONS = "predictions.csv"
RESULTS = "results.json"
REPORT_DATA = "exhibit.safetensors"
ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Prediction:
    """The source classifier's answer for one feature vector, and the source images nearest to it."""

    prediction: str
    confidence: float
    neighbours: list[Neighbour]
    unknown: float


class AdaptedModel:
    """Opens a run's folder, wherever it has been moved. The backbone loads when an image first needs it."""

    def __init__(self, folder: Path | str, device: str = "auto") -> None:
        self.run = Run.open(folder, KIND)
        if not self.run.weights("adapter").exists():
            raise UserError(f"The run in {folder} has not finished; run its adapt.run command again.")
        self.device = choose_device(device)
        self.adapter = load_adapter(self.run.folder, device=device)
        self.classes = [str(name) for name in self.adapter.classes_]

    @cached_property
    def results(self) -> dict[str, Any]:
        """The content of ``results.json``."""
        try:
            return json.loads((path := self.run.folder / RESULTS).read_bytes())
        except (FileNotFoundError, ValueError) as error:
            raise UserError(f"{path} is missing or damaged; run adapt.run again.") from error

    @cached_property
    def watch(self) -> Watch | None:
        """Runs before format 4 have none."""
        return load_watch(self.run)

    @cached_property
    def report_data(self) -> ReportData:
        return ReportData.load(self.run.folder / REPORT_DATA)

    @property
    def takes_images(self) -> bool:
        return self.run.config["backbone"] is not None

    @cached_property
    def local(self) -> LocalInputs | None:
        """Where the run's images lie, if it was fitted on this machine."""
        return local_inputs(self.run)

    @cached_property
    def backbones(self) -> list[Backbone]:
        config = self.run.config
        if not self.takes_images:
            raise UserError(f"{self.run.folder} was fitted on stored features, so it cannot take images.")
        if config["finetune"] or "own_head" in config:
            return [load_backbone(self.run.weights(STAGE))]
        return [
            Backbone(name, config["image_size"], recorded=True) for name in backbone_names(config["backbone"])
        ]

    @property
    def own(self) -> OwnModel | None:
        """The user's model, if its head is the run's classifier."""
        if (record := read_record(self.run)) is None or not isinstance(self.backbones[0], OwnBackbone):
            return None
        scores = self.adapter.classifier_.scores_
        head = linear_head(scores.matrix.T, scores.offset, self.run.folder)
        return OwnModel(
            self.backbones[0], head, self.classes, None, tuple(record["missing"]), tuple(record["evidence"])
        )

    @cached_property
    def extractor(self) -> Encoder:
        return Encoder(self.backbones, self.device)

    def extract(self, domain: Domain) -> Domain:
        """``domain`` with this run's features, and without its unreadable images."""
        if domain.features is None:
            return self.extractor(domain)
        require_made_by(
            backbone_names(self.run.config["backbone"] or self.run.config.get("features_from")), [domain]
        )
        return domain

    def predict(self, domain: Domain, batch_size: int = ROWS_AT_ONCE, adapted: bool = True) -> pd.DataFrame:
        """``item, prediction, confidence, unknown`` for each row of a domain that has its features.

        With ``adapted=False``, the source classifier sees the features unmoved.
        """
        if adapted:
            return self.tabled(domain.items, self.assess(domain, batch_size))
        parts = map(self.adapter.classifier_.predict_proba, in_parts(domain.matrix))
        numbers, confidence = np.hstack([(part.argmax(1), part.max(1)) for part in parts])
        return self._table(domain.items, numbers.astype(int), confidence, np.nan)

    def report_on(self, batch: Domain) -> dict[str, Any]:
        """Whether a batch that has its features has drifted, with its estimated accuracy and its shares."""
        return batch_report(batch, self.assess(batch), self.adapter, self.watch)

    def assess(self, domain: Domain, batch_size: int = ROWS_AT_ONCE) -> Verdicts:
        if domain.matrix.shape[1] != self.adapter.n_features_in_:
            raise UserError(
                f"The features of {domain.name} have width {domain.matrix.shape[1]}, and the run takes "
                f"{self.adapter.n_features_in_}."
            )
        parts = (tensors_of(domain, slice(at, at + batch_size)) for at in range(0, len(domain), batch_size))
        return Verdicts(*map(torch.cat, zip(*(self.forward(*part)[1] for part in parts), strict=True)))

    def tabled(self, items: list[str], *verdicts: Verdicts) -> pd.DataFrame:
        numbers, sure, unknown = (torch.cat([part[column] for part in verdicts]) for column in range(3))
        return self._table(items, numbers.numpy(), sure.double().numpy(), unknown.double().numpy())

    def forward(self, x: Tensor, appearance: Tensor | None) -> tuple[Tensor, Verdicts]:
        """The probabilities of features (B, d) from the adapter under its watch. An export computes this."""
        if self.watch is not None:
            return self.watch(self.adapter, x, appearance)
        probabilities, unknown = self.adapter.forward(x)
        never = torch.zeros_like(unknown, dtype=torch.bool)
        return probabilities, Verdicts.of(probabilities, unknown, never, never, never, never, x[:, :0])

    def evaluate(
        self, domain: Domain, batch_size: int = ROWS_AT_ONCE, also_in_source: Collection[int] = ()
    ) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
        """The predictions before and after the move, and their scores against the domain's labels."""
        after = self.predict(domain, batch_size)
        before, scores = self.scored(domain, after, also_in_source)
        return before, after, scores

    def scored(
        self, domain: Domain, after: pd.DataFrame, also_in_source: Collection[int] = ()
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        """The predictions before the move, and the scores. No gain is claimed over a guess at their model."""
        before = self.predict(domain, adapted=False)
        columns = {"source_only": before.prediction, self.run.config["method"]: after.prediction}
        given = np.flatnonzero(self.adapter.was_labelled(domain.matrix))
        left_out = {
            "their labels were given to learn from": given,
            "they are also in the source": also_in_source,
        }
        scores = score(domain, self.classes, columns, after.unknown >= 0.5, left_out)
        if record := read_record(self.run):
            scores |= {"own_model": record, "notes": [in_words(record), *scores["notes"]]}
            if not record["confirmed"]:
                scores.pop("gain", None)
        return before, scores

    def explain(self, image: Image.Image | np.ndarray, neighbours: int = 3) -> tuple[Prediction, Prediction]:
        """The answers for one RGB image, or one feature vector, before and after the move."""
        is_image = isinstance(image, Image.Image)
        feature, looks = self.extractor.describe([image]) if is_image else (np.asarray(image)[None], None)  # type: ignore[list-item]
        alone = Domain("the image", [""], [""], features=feature, appearance=looks)

        def answer(position: np.ndarray, adapted: bool) -> Prediction:
            _, name, sure, unknown = self.predict(alone, adapted=adapted).iloc[0]
            return Prediction(name, sure, self._neighbours(position[0], neighbours), unknown)

        return answer(feature, False), answer(self.adapter.transform(feature), True)

    def _neighbours(self, feature: np.ndarray, count: int) -> list[Neighbour]:
        if not (self.run.folder / REPORT_DATA).exists():
            return []
        return self.report_data.neighbours(feature, count, self.local.references if self.local else [])

    def _table(
        self, items: list[str], numbers: np.ndarray, confidence: np.ndarray, unknown: Any
    ) -> pd.DataFrame:
        columns = {
            "prediction": np.array(self.classes)[numbers],
            "confidence": confidence,
            "unknown": unknown,
        }
        return pd.DataFrame({"item": items, **columns}).round(4)
