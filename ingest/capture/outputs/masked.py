"""A masked model's pseudo-log-likelihood: each piece is masked in turn, and guessed from the rest.

`pll` masks that piece alone (Salazar and others 2020), and `pll_word_l2r` the rest of its word too
(Kauf and Ivanova 2023). For a word's last piece the two are the same, and share a pass.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actstore.common.errors import ActstoreError
from actstore.ingest.capture.alignment import Aligned, Blank
from actstore.ingest.capture.outputs.output import Batch, Chunk, Collector, Output
from actstore.ingest.capture.outputs.scores import check_width, losses, zeros_if_scored
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import MASKING, Options
from actstore.ingest.models.survey import OUTPUT, Survey
from actstore.ingest.models.tokenisers import TextTokeniser
from actstore.ingest.models.word_starts import word_ends

ORIGINAL, WORD_L2R = MASKING
SENTENCE_PIECES = 30  # about so many passes read each piece, if sentences are read alone
LONGEST = 512  # what a window is taken to hold, if the model has no limit


class PseudoLikelihood(Output):
    scores = True

    def __init__(self, model: Model, survey: Survey, options: Options) -> None:
        self.sites = {}
        self.columns = {role: options.prefix + role for role in options.masking()}
        if not self.columns:
            return
        flag = options.masking()[0].replace("_", "-")
        if survey.causal or not model.predicts or OUTPUT not in survey.sites:
            remedy = "Use --surprisal." if survey.causal else "Give one, such as BertForMaskedLM."
            raise ActstoreError(
                f"--{flag} needs a masked language model with its head, and {model.name} is none. "
                + remedy
            )
        tokeniser = model.tokeniser
        if not isinstance(tokeniser, TextTokeniser) or tokeniser.tokenizer.mask_token_id is None:
            raise ActstoreError(
                f"--{flag} needs a Hugging Face tokenizer with a mask token, and {model.name} has "
                "none. Give one with --tokenizer."
            )
        check_width(flag, model, survey.sites[OUTPUT])
        self.sites = {OUTPUT: survey.sites[OUTPUT]}
        self._longest = options.window or model.max_length or LONGEST
        passes = self._longest if options.context == "document" else SENTENCE_PIECES
        self.weights = passes * sum(weight.numel() for weight in model.module.parameters())

    def collector(self, model: Model, pool: str) -> Collector:
        return _Guessing(model, pool, self.columns)

    def row_values(self, share: float) -> float:
        return 2 * self._longest * len(self.columns)  # the ids of its masked copies


class _Guessing(Collector):
    def __init__(self, model: Model, pool: str, columns: Mapping[str, str]) -> None:
        super().__init__(model, pool)
        assert isinstance(model.tokeniser, TextTokeniser)
        self._columns, self._tokeniser = columns, model.tokeniser

    def begin(self, chunk: Chunk) -> None:
        super().begin(chunk)
        self._rows = {role: zeros_if_scored(chunk) for role in self._columns}

    def to_read(self, windows: list[Aligned]) -> list[Aligned]:
        return [copy for window in windows for copy in self._copies(window)]

    def _copies(self, window: Aligned) -> Iterator[Aligned]:
        """The window with each set of pieces masked. An end token that it spells is not scored."""
        links = window.surprisals.take(window.surprisals.pieces < len(window.ids))
        ends = {ORIGINAL: np.arange(len(window.ids)) + 1}
        if WORD_L2R in self._columns:
            ends[WORD_L2R] = word_ends(self._tokeniser, window.ids)
        mask = self._tokeniser.tokenizer.mask_token_id
        for row, piece in zip(links.rows.tolist(), links.pieces.tolist(), strict=True):
            for end in sorted({ends[role][piece] for role in self._columns}):
                roles = tuple(role for role in self._columns if ends[role][piece] == end)
                ids = window.ids.copy()
                ids[piece:end] = mask
                yield window._replace(ids=ids, blank=Blank(row, piece, window.ids[piece], roles))

    def hear(self, site: str, values: Tensor, start: int, batch: Batch) -> None:
        offset = len(self._tokeniser.prefix) - start
        for logits, window in zip(values, batch.windows, strict=True):
            assert window.blank is not None
            row, piece, target, roles = window.blank
            if 0 <= piece + offset < len(logits):
                loss = losses(logits[piece + offset, None], torch.tensor([target]))[0]
                for role in roles:
                    self._rows[role][row - self.chunk.tokens.start] -= loss

    def end(self) -> dict[str, Any]:
        return {name: self._rows[role].numpy() for role, name in self._columns.items()}
