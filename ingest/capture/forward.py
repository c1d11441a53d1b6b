"""Running a model over a chunk of windows, and pooling what it computes into rows."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, ActstoreWarning
from actstore.ingest.capture.alignment import Aligned, Links
from actstore.ingest.capture.features import Encoders, Picked
from actstore.ingest.capture.passes import Passes
from actstore.ingest.capture.slices import Slicer
from actstore.ingest.models.batches import batch_by_length
from actstore.ingest.models.survey import OUTPUT

GUESS = "<guess>"
INITIAL = {"mean": 0.0, "max": -torch.inf}  # of a row that several pieces are pooled into
BATCH_TOKENS = {"cpu": 1024, "other": 16_384}
BATCH_VALUES = 1 << 26  # of the widest layer, which mostly is the logits
# A new batch costs about as much as this many more tokens of padding would.
PADDING_TOKENS = {"cpu": 32, "other": 2048}


class _Picks(NamedTuple):
    """The links of a batch. Rows count from the first row that is kept."""

    rows: Tensor
    members: Tensor
    positions: Tensor
    weights: Tensor

    def within(self, start: int, length: int) -> "_Picks":
        """The picks at the `length` positions from `start` on."""
        inside = (self.positions >= start) & (self.positions < start + length)
        return self if inside.all() else _Picks(*(part[inside] for part in self))


class Forward:
    """Computes the rows in `span`. A long window may reach far beyond them.

    The sites include OUTPUT if `wanted` has surprisal or prediction, and those of `encoders`.
    """

    def __init__(
        self,
        passes: Passes,
        pool: str,
        budget: int | None,
        wanted: Container[str],
        span: range,
        encoders: Encoders,
    ) -> None:
        self._encoders = encoders
        model, feeding, sites = passes.model, passes.feeding, passes.sites
        self._passes, self._model, self._sites, self._span = passes, model, sites, span
        self._scores, self._guesses = "surprisal" in wanted, "prediction" in wanted
        self._pooling = pool
        self._slots = torch.empty(0)  # the place of each row of a chunk among those that are stored
        kind = "cpu" if model.device.type == "cpu" else "other"
        widest = max(site.units for site in sites.values())
        budget = budget or min(BATCH_TOKENS[kind], BATCH_VALUES // widest)
        self._budget = 1 if feeding.alone else budget
        self._padding = PADDING_TOKENS[kind] if feeding.padded else 0
        self._slicer = Slicer(self._passes, budget)
        self._dense = {name: site for name, site in sites.items() if not encoders.takes(name)}
        # The largest magnitude in each piece's vector: [first or later position, sum or count].
        self.peaks = {name: torch.zeros(2, 2).double() for name in self._dense if name != OUTPUT}

    def __call__(
        self, windows: Sequence[Aligned], first_row: int, held: Array | None = None
    ) -> dict[str, Any]:
        """float32 [row, unit] for each layer, and [row] of surprisal; NaN is missing.

        The windows start at `first_row`, and only their rows in the span are returned.
        GUESS is the likeliest output after each row, or -1. An SAE's rows are sparse.
        If the layers are partial, they get a row only for the tokens `held`.
        """
        stop = first_row + sum(len(window.status) for window in windows)
        kept = overlap(range(first_row, stop), self._span)
        if len(kept) < stop - first_row:
            windows = [_clipped(window, kept) for window in windows]
        first_row, rows = kept.start, len(kept)
        out = {GUESS: torch.full((rows,), -1)} if self._guesses else {}
        stored = np.arange(rows) if held is None else held - first_row
        self._slots = torch.from_numpy(stored.searchsorted(np.arange(rows)))
        missing = _unlinked([window.values for window in windows], kept)[stored]
        unscored = _unlinked([window.surprisals for window in windows], kept)
        for name, site in self._dense.items():
            shape = (rows,) if name == OUTPUT else (len(stored), site.units)
            initial = 0.0 if name == OUTPUT else INITIAL.get(self._pooling)
            out[name] = torch.empty(shape) if initial is None else torch.full(shape, initial)
            out[name][torch.from_numpy(np.flatnonzero(unscored if name == OUTPUT else missing))] = (
                torch.nan
            )
        scores = self._scores or held is None  # or else windows without a chosen token are skipped
        windows = [w for w in windows if len(w.values.rows) or (scores and len(w.surprisals.rows))]
        tokeniser = self._model.tokeniser
        specials = len(tokeniser.prefix) + len(tokeniser.suffix)
        lengths = np.array([len(window.ids) + specials for window in windows])
        rescaling = self._passes.rescaling_length
        for batch in batch_by_length(lengths, self._budget, self._padding, alone_from=rescaling):
            self._run([windows[index] for index in batch], first_row, out)
        arrays = {name: tensor.numpy() for name, tensor in out.items()}
        return arrays | {name: self._encoders.take(name, missing) for name in self._encoders.saes}

    def _run(self, windows: list[Aligned], first_row: int, out: dict[str, Tensor]) -> None:
        model = self._model
        prefix, suffix = model.tokeniser.prefix, model.tokeniser.suffix
        sequences = [np.concatenate([prefix, w.ids, suffix]).astype(np.int64) for w in windows]
        shape = len(sequences), max(map(len, sequences))
        picks = _picks([window.values for window in windows], first_row, len(prefix))
        # A piece is scored at the position before it. One with nothing before it gets NaN.
        scored = _picks([window.surprisals for window in windows], first_row, len(prefix) - 1)
        if self._scores:
            out[OUTPUT][scored.rows[scored.positions < 0]] = torch.nan

        def receive(name: str, values: Tensor, start: int) -> None:
            here = picks.within(start, values.shape[1])
            if name != OUTPUT and len(here.rows):
                self._pool(name, values, start, here, first_row, out)
            if name == OUTPUT and self._guesses:
                out[GUESS][here.rows] = _guesses(values, start, here)
            if name == OUTPUT and self._scores:
                here = scored.within(start, values.shape[1])
                out[name].index_add_(0, here.rows, _surprisals(values, start, sequences, here))

        try:
            if shape[0] == 1 and shape[1] > self._slicer.size:
                positions = torch.cat([picks.positions, scored.positions]).clamp(min=0)
                needed = range(int(positions.min()), int(positions.max()) + 1)
                self._slicer.read(sequences[0], needed, receive)
            else:
                self._passes.run(sequences, receive)
        except (ActstoreError, ActstoreWarning):
            raise
        except Exception as error:
            token = first_row + int(torch.cat([picks.rows, scored.rows]).min())
            raise ActstoreError(
                f"{model.name} failed on {shape[0]} sequences of up to {shape[1]} pieces, from "
                f"token {token} on: {error!r}. If they are too long for it, set --window; if "
                "memory ran out, lower --batch-tokens; else check that the tokenizer is its "
                "own, and that it takes batches of this shape."
            ) from error

    def _pool(
        self,
        name: str,
        values: Tensor,
        start: int,
        picks: _Picks,
        first_row: int,
        out: dict[str, Tensor],
    ) -> None:
        picked = values[picks.members, picks.positions - start].reshape(len(picks.rows), -1).float()
        peaks = picked.abs().amax(dim=1).cpu()
        if not peaks.isfinite().all():
            row = int(picks.rows[~peaks.isfinite()][0])
            raise ActstoreError(
                f"{self._model.name} computed NaN or infinity in {name} at token "
                f"{first_row + row}. Check its weights, or run it with --compute-dtype float32."
            )
        rows = self._slots[picks.rows]
        if self._encoders.takes(name):
            chosen = Picked(picked, rows, picks.positions, picks.weights)
            self._encoders.add(name, start, chosen)
            return
        counted = torch.stack([peaks, torch.ones_like(peaks)], dim=1).double()
        self.peaks[name].index_add_(0, (picks.positions > 0).long(), counted)
        if self._pooling == "mean":
            out[name].index_add_(0, rows, picked.cpu() * picks.weights[:, None])
        elif self._pooling == "max":
            out[name].scatter_reduce_(0, rows[:, None].expand_as(picked), picked.cpu(), "amax")
        else:
            out[name].index_copy_(0, rows, picked.cpu())


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _unlinked(links: list[Links], rows: range) -> Array:
    """Which of these rows no link leads to."""
    unlinked = np.ones(len(rows), bool)
    unlinked[np.concatenate([link.rows for link in links]) - rows.start] = False
    return unlinked


def _clipped(window: Aligned, rows: range) -> Aligned:
    """The window with only its links to these rows."""
    both = window.values, window.surprisals
    values, surprisals = (x.take((x.rows >= rows.start) & (x.rows < rows.stop)) for x in both)
    return window._replace(values=values, surprisals=surprisals)


def _picks(links: list[Links], first_row: int, offset: int) -> _Picks:
    rows, pieces, weights = map(np.concatenate, zip(*links, strict=True))
    members = np.repeat(np.arange(len(links)), [len(link.rows) for link in links])
    arrays = rows - first_row, members, pieces + offset, weights.astype(np.float32)
    return _Picks(*map(torch.from_numpy, arrays))


def _guesses(logits: Tensor, start: int, picks: _Picks) -> Tensor:
    best, ids = (part[picks.members, picks.positions - start].cpu() for part in logits.max(dim=2))
    if best.isnan().any():
        raise ValueError("its logits hold NaN; try --compute-dtype float32")
    return ids


def _surprisals(logits: Tensor, start: int, sequences: list[Array], picks: _Picks) -> Tensor:
    """The surprisal in nats of the piece after each pick, given the logits from `start` on."""
    table = torch.full(logits.shape[:2], torch.nan)
    if logits[0, 0].min() >= 0 and abs(logits[0, 0].sum() - 1) < 1e-3:
        raise ActstoreError("The model gives probabilities. Make forward= return their logarithm.")
    for member, ids in enumerate(sequences):
        targets = torch.from_numpy(ids[start + 1 :][: logits.shape[1]]).to(logits.device)
        scores = logits[member, : len(targets)].float()
        losses = torch.nn.functional.cross_entropy(scores, targets, reduction="none")
        if losses.isnan().any():
            raise ValueError("its logits hold NaN; try --compute-dtype float32")
        table[member, : len(targets)] = losses.cpu()
    return table[picks.members, picks.positions - start]
