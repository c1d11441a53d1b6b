"""Surprisal with the correction for tokenizers that mark the start of a word.

There, the probability that a word ends is hidden in the first piece of the next. It is moved back
to the word that ends (Pimentel and Meister 2024; Oh and Schuler 2024).
"""

import numpy as np
import torch
from torch import Tensor

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.ingest.capture.outputs.output import Batch, Collector, Output
from actstore.ingest.capture.outputs.scores import Surprisals, next_piece_logits
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.survey import OUTPUT, Survey
from actstore.ingest.models.tokenisers import TextTokeniser
from actstore.ingest.models.word_starts import Boundaries, boundaries

COLUMN = "surprisal_corrected"


class CorrectedSurprisal(Output):
    scores = True

    def __init__(self, model: Model, survey: Survey, options: Options) -> None:
        self.sites, self.columns = {}, {COLUMN: options.prefix + COLUMN}
        if not options.surprisal_corrected:
            return
        self.sites, found = next_piece_logits("surprisal-corrected", model, survey), None
        if isinstance(model.tokeniser, TextTokeniser):
            found = boundaries(model.tokeniser, self.sites[OUTPUT].units)
        if found is None:
            raise ActstoreError(
                "The correction is for a Hugging Face tokenizer whose pieces hold the space before "
                f"a word, and that of {model.name} is none. Use --surprisal instead."
            )
        self._boundaries = found

    def collector(self, model: Model, pool: str) -> Collector:
        return _Corrected(model, pool, self.columns[COLUMN], self._boundaries)


class _Corrected(Surprisals):
    def __init__(self, model: Model, pool: str, name: str, kinds: Boundaries) -> None:
        super().__init__(model, pool, name)
        self._is_boundary, self._is_special = kinds.spaced | kinds.special, kinds.special
        self._opens_text = kinds.known & ~kinds.spaced

    def hear(self, site: str, values: Tensor, start: int, batch: Batch) -> None:
        super().hear(site, values, start, batch)
        gains, costs = torch.zeros(2, *values.shape[:2])
        for member, (ids, window) in enumerate(zip(batch.sequences, batch.windows, strict=True)):
            here = slice(start, min(start + values.shape[1], len(ids)))
            logits = values[member, : here.stop - start].float()
            at_boundary = _surprisal_of_any(logits, self._is_boundary)
            follows = np.append(self._is_boundary[ids[1:]], True)  # whether a boundary does
            last = len(ids) - len(self.model.tokeniser.suffix) - 1
            follows[last] = window.following is None or self._is_boundary[window.following]
            costs[member, : len(logits)] = at_boundary.where(torch.from_numpy(follows[here]), 0)
            gains[member] = costs[member]
            # A text's first word may have no space. It is one of the words that have none.
            after_special = self._is_special[ids]
            after_special[: len(self.model.tokeniser.prefix)] = True
            first = np.flatnonzero((after_special & ~follows)[here])
            gains[member, first] = _surprisal_of_any(logits[first], self._opens_text)
        own = batch.scored._replace(positions=batch.scored.positions + 1)
        for links, table in ((batch.scored, -gains), (own, costs)):
            picks = links.within(start, values.shape[1])
            self.rows.index_add_(0, picks.rows, table[picks.members, picks.positions - start])


def _surprisal_of_any(logits: Tensor, mask: Array) -> Tensor:
    """For each row of logits, the surprisal of the event that one of the pieces in `mask` comes."""
    others = torch.from_numpy(~mask).to(logits.device)
    return (logits.logsumexp(1) - logits.masked_fill(others, -torch.inf).logsumexp(1)).cpu()
