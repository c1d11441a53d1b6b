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
        self.sites = next_piece_logits("surprisal", model, survey) if options.surprisal else {}
        self.columns = {"surprisal": options.prefix + "surprisal"}

    def collector(self, model: Model, pool: str) -> Collector:
        return Surprisals(model, pool, self.columns["surprisal"])


class Prediction(Output):
    def __init__(self, model: Model, survey: Survey, options: Options) -> None:
        is_able = model.predicts or model.outputs is not None
        self.sites = _logits("prediction", model, survey, is_able) if options.prediction else {}
        self.columns = {"prediction": options.prefix + "prediction"}

    def collector(self, model: Model, pool: str) -> Collector:
        return _Guesses(model, pool, self.columns["prediction"])


def next_piece_logits(flag: str, model: Model, survey: Survey) -> dict[str, Site]:
    """The site of the logits of the next piece, which the option `flag` needs."""
    sites = _logits(flag, model, survey, model.predicts)
    check_width(flag, model, sites[OUTPUT])
    return sites


def check_width(flag: str, model: Model, output: Site) -> None:
    if model.vocabularies and output.units not in model.vocabularies:
        raise ActstoreError(
            f"The first output of {model.name} has {output.units:,} units, which is not the size "
            f"of its vocabulary. For {flag}, make forward= return the logits."
        )


def _logits(flag: str, model: Model, survey: Survey, is_able: bool) -> dict[str, Site]:
    if not (is_able and survey.causal and OUTPUT in survey.sites):
        is_scored = not survey.causal and flag.startswith("surprisal")
        raise ActstoreError(
            f"{flag.partition('-')[0].title()} needs a model that predicts each piece from those "
            f"before it, and {model.name} does not. Leave --{flag} out."
            + (" A masked model has --pll-word-l2r instead." if is_scored else "")
        )
    return {OUTPUT: survey.sites[OUTPUT]}


def losses(logits: Tensor, targets: Tensor) -> Tensor:
    """The negative log probability of each target in nats, given logits [target, vocabulary]."""
    if len(logits) and logits[0].min() >= 0 and abs(logits[0].sum() - 1) < 1e-3:
        raise ActstoreError("The model gives probabilities. Make forward= return their logarithm.")
    targets = targets.to(logits.device)
    found = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
    if found.isnan().any():
        raise ValueError(_NAN)
    return found.cpu()


def surprisals(logits: Tensor, start: int, batch: Batch) -> Tensor:
    """[member, time] of the next piece's surprisal in nats, given the logits from `start` on."""
    table = torch.full(logits.shape[:2], torch.nan)
    for member, ids in enumerate(batch.sequences):
        targets = torch.from_numpy(ids[start + 1 :][: logits.shape[1]])
        table[member, : len(targets)] = losses(logits[member, : len(targets)], targets)
    return table


def zeros_if_scored(chunk: Chunk) -> Tensor:
    """For each row 0, to which its pieces' scores are added, or NaN if it has no piece."""
    return torch.from_numpy(np.where(chunk.unscored, np.nan, 0)).float()


class Surprisals(Collector):
    """Adds up the surprisal of each row's pieces."""

    def __init__(self, model: Model, pool: str, name: str) -> None:
        super().__init__(model, pool)
        self.name = name

    def begin(self, chunk: Chunk) -> None:
        super().begin(chunk)
        self.rows = zeros_if_scored(chunk)

    def hear(self, site: str, values: Tensor, start: int, batch: Batch) -> None:
        self.rows[batch.scored.rows[batch.scored.positions < 0]] = torch.nan  # nothing precedes
        picks = batch.scored.within(start, values.shape[1])
        table = surprisals(values, start, batch)
        self.rows.index_add_(0, picks.rows, table[picks.members, picks.positions - start])

    def end(self) -> dict[str, Any]:
        return {self.name: self.rows.numpy()}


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
