"""Columns that are read from the model's logits: surprisal, and its guess after each token."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from actstore.common.errors import ActstoreError
from actstore.ingest.capture.outputs.output import Batch, Chunk, Collector, Output
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.survey import OUTPUT, Site, Survey

_NAN = "its logits hold NaN; try --compute-dtype float32"


class Surprisal(Output):
    scores = True

    def __init__(self, model: Model, survey: Survey, options: Options) -> None:
        self.sites = (
            _logits("surprisal", model, survey, model.predicts) if options.surprisal else {}
        )
        self.columns = {"surprisal": options.prefix + "surprisal"}
        widths = model.vocabularies
        if self.sites and widths and (width := self.sites[OUTPUT].units) not in widths:
            raise ActstoreError(
                f"The first output of {model.name} has {width:,} units, which is not the size of "
                "its vocabulary. For surprisal, make forward= return the logits."
            )

    def collector(self, model: Model, pool: str) -> Collector:
        return _Surprisals(model, pool, self.columns["surprisal"])


class Prediction(Output):
    def __init__(self, model: Model, survey: Survey, options: Options) -> None:
        is_able = model.predicts or model.outputs is not None
        self.sites = _logits("prediction", model, survey, is_able) if options.prediction else {}
        self.columns = {"prediction": options.prefix + "prediction"}

    def collector(self, model: Model, pool: str) -> Collector:
        return _Guesses(model, pool, self.columns["prediction"])


def _logits(option: str, model: Model, survey: Survey, is_able: bool) -> dict[str, Site]:
    if not (is_able and survey.causal and OUTPUT in survey.sites):
        raise ActstoreError(
            f"{option.title()} needs a model that predicts each piece from those before it, "
            f"and {model.name} does not. Leave --{option} out."
        )
    return {OUTPUT: survey.sites[OUTPUT]}


class _Surprisals(Collector):
    def __init__(self, model: Model, pool: str, name: str) -> None:
        super().__init__(model, pool)
        self._name = name

    def begin(self, chunk: Chunk) -> None:
        self._rows = torch.from_numpy(np.where(chunk.unscored, np.nan, 0)).float()

    def hear(self, site: str, values: Tensor, start: int, batch: Batch) -> None:
        self._rows[batch.scored.rows[batch.scored.positions < 0]] = torch.nan  # nothing precedes
        picks = batch.scored.within(start, values.shape[1])
        table = surprisals(values, start, batch)
        self._rows.index_add_(0, picks.rows, table[picks.members, picks.positions - start])

    def end(self) -> dict[str, Any]:
        return {self._name: self._rows.numpy()}


def surprisals(logits: Tensor, start: int, batch: Batch) -> Tensor:
    """[member, time] of the next piece's surprisal in nats, given the logits from `start` on."""
    table = torch.full(logits.shape[:2], torch.nan)
    if logits[0, 0].min() >= 0 and abs(logits[0, 0].sum() - 1) < 1e-3:
        raise ActstoreError("The model gives probabilities. Make forward= return their logarithm.")
    for member, ids in enumerate(batch.sequences):
        targets = torch.from_numpy(ids[start + 1 :][: logits.shape[1]]).to(logits.device)
        scores = logits[member, : len(targets)].float()
        losses = torch.nn.functional.cross_entropy(scores, targets, reduction="none")
        if losses.isnan().any():
            raise ValueError(_NAN)
        table[member, : len(targets)] = losses.cpu()
    return table


class _Guesses(Collector):
    def __init__(self, model: Model, pool: str, name: str) -> None:
        super().__init__(model, pool)
        self._name = name

    def begin(self, chunk: Chunk) -> None:
        self._ids = torch.full((len(chunk.tokens),), -1)

    def hear(self, site: str, values: Tensor, start: int, batch: Batch) -> None:
        picks = batch.values.within(start, values.shape[1])
        best, ids = (x[picks.members, picks.positions - start].cpu() for x in values.max(dim=2))
        if best.isnan().any():
            raise ValueError(_NAN)
        self._ids[picks.rows] = ids

    def end(self) -> dict[str, Any]:
        return {self._name: self.model.name_outputs(self._ids.numpy())}
