"""Running a model over a chunk of windows, and handing what it computes to the outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, ActstoreWarning
from actstore.ingest.capture.alignment import Aligned, Links
from actstore.ingest.capture.edits.edit import Edit, editor
from actstore.ingest.capture.outputs.output import Batch, Chunk, Output, Picks
from actstore.ingest.capture.passes import Passes
from actstore.ingest.capture.slices import Slicer
from actstore.ingest.models.batches import batch_by_length
from actstore.ingest.models.model import Feeding, Model

BATCH_TOKENS = {"cpu": 1024, "other": 16_384}
BATCH_VALUES = 1 << 26  # of the widest layer, which mostly is the logits
# A new batch costs about as much as this many more tokens of padding would.
PADDING_TOKENS = {"cpu": 32, "other": 2048}


class Forward:
    """Computes the rows in `span`. A long window may reach far beyond them."""

    def __init__(
        self,
        model: Model,
        feeding: Feeding,
        outputs: Sequence[Output],
        pool: str,
        budget: int | None,
        span: range,
        edits: Sequence[Edit] = (),
    ) -> None:
        sites = {name: site for output in outputs for name, site in output.sites.items()}
        self._passes, self._model, self._span = Passes(model, feeding, sites), model, span
        self._outputs, self._scores = outputs, any(output.scores for output in outputs)
        self.collectors = [output.collector(model, pool) for output in outputs]
        is_by_step = any(edit.is_by_step for edit in edits)  # then few, large batches are faster
        kind = "cpu" if model.device.type == "cpu" and not is_by_step else "other"
        widest = max(*(site.units for site in sites.values()), *(each.widest for each in outputs))
        budget = budget or min(BATCH_TOKENS[kind], max(BATCH_VALUES // widest, 1))
        self._budget = 1 if feeding.alone else budget
        self._padding = PADDING_TOKENS[kind] if feeding.padded else 0
        self._slicer, self._edits = Slicer(self._passes, budget), edits

    def __call__(
        self, windows: Sequence[Aligned], first_row: int, held: Array | None = None
    ) -> dict[str, Any]:
        """The rows of each layer and column, by its name.

        The windows start at `first_row`, and only their rows in the span are returned.
        If the layers are partial, they get a row only for the tokens `held`.
        """
        stop = first_row + sum(len(window.status) for window in windows)
        kept = overlap(range(first_row, stop), self._span)
        if len(kept) < stop - first_row:
            windows = [_clipped(window, kept) for window in windows]
        rows = np.arange(len(kept))
        stored = rows if held is None else held - kept.start
        missing = _unlinked([window.values for window in windows], kept)[stored]
        unscored = _unlinked([window.surprisals for window in windows], kept)
        chunk = Chunk(kept, torch.from_numpy(stored.searchsorted(rows)), missing, unscored)
        for collector in self.collectors:
            collector.begin(chunk)
        scores = self._scores or held is None  # or else windows without a chosen token are skipped
        windows = [
            w
            for w in windows
            if len(w.values.rows) or len(w.queries.rows) or (scores and len(w.surprisals.rows))
        ]
        for collector in self.collectors:
            windows = collector.to_read(windows)
        tokeniser = self._model.tokeniser
        specials = len(tokeniser.prefix) + len(tokeniser.suffix)
        lengths = np.array([len(window.ids) + specials for window in windows])
        rescaling = self._passes.rescaling_length
        for batch in batch_by_length(lengths, self._budget, self._padding, alone_from=rescaling):
            self._run([windows[index] for index in batch], kept.start)
        return {name: part for each in self.collectors for name, part in each.end().items()}

    def _run(self, windows: list[Aligned], first_row: int) -> None:
        model = self._model
        prefix, suffix = model.tokeniser.prefix, model.tokeniser.suffix
        sequences = [np.concatenate([prefix, w.ids, suffix]).astype(np.int64) for w in windows]
        shape = len(sequences), max(map(len, sequences))
        picks = Picks.of([window.values for window in windows], first_row, len(prefix))
        scored = Picks.of([window.surprisals for window in windows], first_row, len(prefix) - 1)
        queries = Picks.of([window.queries for window in windows], first_row, len(prefix))
        keys = [np.concatenate([np.full(len(prefix), -1), window.keys]) for window in windows]
        batch = Batch(sequences, windows, picks, scored, queries, keys)
        links = picks, scored, queries
        self._passes.editor = editor(model.module, self._edits, windows, len(prefix), shape[1])

        def receive(name: str, values: Tensor, start: int) -> None:
            for output, collector in zip(self._outputs, self.collectors, strict=True):
                if name in output.sites:
                    collector.hear(name, values, start, batch)

        try:
            if shape[0] == 1 and shape[1] > self._slicer.size:
                own = scored.positions + 1  # a piece is scored on what follows it too
                positions = torch.cat([own, *(each.positions for each in links)]).clamp(min=0)
                needed = range(int(positions.min()), int(positions.max()) + 1)
                self._slicer.read(sequences[0], needed, receive)
            else:
                self._passes.run(sequences, receive)
        except (ActstoreError, ActstoreWarning):
            raise
        except Exception as error:
            token = first_row + int(torch.cat([each.rows for each in links]).min())
            raise ActstoreError(
                f"{model.name} failed on {shape[0]} sequences of up to {shape[1]} pieces, from "
                f"token {token} on: {error!r}. If they are too long for it, set --window; if "
                "memory ran out, lower --batch-tokens; else check that the tokenizer is its "
                "own, and that it takes batches of this shape."
            ) from error


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _unlinked(links: list[Links], rows: range) -> Array:
    """Which of these rows no link leads to."""
    unlinked = np.ones(len(rows), bool)
    unlinked[np.concatenate([link.rows for link in links]) - rows.start] = False
    return unlinked


def _clipped(window: Aligned, rows: range) -> Aligned:
    """The window with only its links to these rows."""
    links = window.values, window.surprisals, window.queries
    values, scored, queries = (x.take((x.rows >= rows.start) & (x.rows < rows.stop)) for x in links)
    return window._replace(values=values, surprisals=scored, queries=queries)
