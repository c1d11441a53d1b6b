"""Running a model over a chunk of windows, and pooling what it computes into rows."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from actstore.ingest.models.alignment import Aligned, Links
from actstore.ingest.models.batching import batch_by_length
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.survey import OUTPUT, Site
from actstore.ingest.models.taps import Enough, listening
from actstore.store.errors import ActstoreError
from actstore.store.layer import Array

GUESS = "<guess>"
BATCH_TOKENS = {"cpu": 1024, "other": 16_384}
BATCH_VALUES = 1 << 26  # of the widest layer, which mostly is the logits
# A new batch costs about as much as this many more tokens of padding would.
PADDING_TOKENS = {"cpu": 32, "other": 2048}


class _Picks(NamedTuple):
    """The links of a batch. Rows count from the start of the chunk."""

    rows: Tensor
    members: Tensor
    positions: Tensor
    weights: Tensor


@dataclass
class Peaks:
    """The largest magnitude in a piece's vector, summed over first and over later positions."""

    sums: Tensor = field(default_factory=lambda: torch.zeros(2, dtype=torch.float64))
    counts: Tensor = field(default_factory=lambda: torch.zeros(2, dtype=torch.int64))

    def add(self, peaks: Tensor, positions: Tensor) -> None:
        later = (positions > 0).long()
        self.sums.index_add_(0, later, peaks.double())
        self.counts += later.bincount(minlength=2)

    @property
    def ratio(self) -> float:
        first, later = self.sums / self.counts
        return float(first / later)


class Forward:
    """`sites` includes OUTPUT if `wanted` has surprisal or prediction."""

    def __init__(
        self,
        model: Model,
        feeding: Feeding,
        sites: dict[str, Site],
        pool: str,
        budget: int | None,
        wanted: Container[str],
    ) -> None:
        self._model, self._feeding, self._sites = model, feeding, sites
        self._scores, self._guesses = "surprisal" in wanted, "prediction" in wanted
        self._averages = pool == "mean"
        kind = "cpu" if model.device.type == "cpu" else "other"
        widest = max(site.units for site in sites.values())
        budget = budget or min(BATCH_TOKENS[kind], BATCH_VALUES // widest)
        self._budget = 1 if feeding.alone else budget
        self._padding = PADDING_TOKENS[kind] if feeding.padded else 0
        self.peaks = {name: Peaks() for name in sites if name != OUTPUT}

    def __call__(self, windows: Sequence[Aligned], first_row: int) -> dict[str, Tensor]:
        """float32 [row, unit] for each layer, and [row] of surprisal; NaN is missing.

        GUESS is the likeliest output after each row, or -1.
        """
        rows = sum(len(window.status) for window in windows)
        out = {GUESS: torch.full((rows,), -1)} if self._guesses else {}
        for name, site in self._sites.items():
            links = [window.surprisals if name == OUTPUT else window.values for window in windows]
            linked = np.zeros(rows, bool)
            linked[np.concatenate([link.rows for link in links]) - first_row] = True
            shape = (rows,) if name == OUTPUT else (rows, site.units)
            out[name] = torch.zeros(shape) if self._adds(name) else torch.empty(shape)
            out[name][torch.from_numpy(np.flatnonzero(~linked))] = torch.nan
        windows = [w for w in windows if len(w.values.rows) or len(w.surprisals.rows)]
        tokeniser = self._model.tokeniser
        specials = len(tokeniser.prefix) + len(tokeniser.suffix)
        lengths = np.array([len(window.ids) + specials for window in windows])
        for batch in batch_by_length(lengths, self._budget, self._padding):
            self._run([windows[index] for index in batch], first_row, out)
        return out

    def _adds(self, name: str) -> bool:
        return self._averages or name == OUTPUT

    def _run(self, windows: list[Aligned], first_row: int, out: dict[str, Tensor]) -> None:
        model, sites = self._model, self._sites
        prefix, suffix = model.tokeniser.prefix, model.tokeniser.suffix
        sequences = [np.concatenate([prefix, w.ids, suffix]).astype(np.int64) for w in windows]
        shape = len(sequences), max(map(len, sequences))
        picks = _picks([window.values for window in windows], first_row, len(prefix))
        waiting = set(sites)

        def receive(name: str, tensor: Tensor | None) -> None:
            if tensor is None or name not in waiting:
                raise ValueError(f"the {sites[name].tap} came twice, or was no tensor")
            values = sites[name].arrange(tensor, *shape)
            if name != OUTPUT:
                self._pool(name, values, picks, first_row, out[name])
            if name == OUTPUT and self._scores:
                scored = _picks([w.surprisals for w in windows], first_row, len(prefix))
                out[name].index_add_(0, scored.rows, _surprisals(values, sequences, scored))
            if name == OUTPUT and self._guesses:
                out[GUESS][picks.rows] = _guesses(values, picks)
            waiting.remove(name)
            if not waiting:
                raise Enough

        try:
            taps = {name: site.tap for name, site in sites.items() if name != OUTPUT}
            with listening(model.module, taps, receive):
                output = model.run(sequences, self._feeding)
                if OUTPUT in sites:
                    receive(OUTPUT, output)
                raise ValueError(f"the {sites[min(waiting)].tap} never came")
        except ActstoreError:
            raise
        except Exception as error:
            token = min(int(w.surprisals.rows[0]) for w in windows if len(w.surprisals.rows))
            raise ActstoreError(
                f"{model.name} failed on {shape[0]} sequences of up to {shape[1]} pieces, from "
                f"token {token} on: {error!r}. If they are too long for it, set --window; if "
                "memory ran out, lower --batch-tokens; else check that the tokenizer is its "
                "own, and that it takes batches of this shape."
            ) from error

    def _pool(self, name: str, values: Tensor, picks: _Picks, first_row: int, out: Tensor) -> None:
        picked = values[picks.members, picks.positions].reshape(-1, out.shape[1]).float()
        peaks = picked.abs().amax(dim=1).cpu()
        for row in picks.rows[~peaks.isfinite()][:1].tolist():
            raise ActstoreError(
                f"{self._model.name} computed NaN or infinity in {name} at token "
                f"{first_row + row}. Check its weights, or run it with --compute-dtype float32."
            )
        self.peaks[name].add(peaks, picks.positions)
        if self._averages:
            out.index_add_(0, picks.rows, picked.cpu() * picks.weights[:, None])
        else:
            out.index_copy_(0, picks.rows, picked.cpu())


def _picks(links: list[Links], first_row: int, offset: int) -> _Picks:
    rows, pieces, weights = map(np.concatenate, zip(*links, strict=True))
    members = np.repeat(np.arange(len(links)), [len(link.rows) for link in links])
    arrays = rows - first_row, members, pieces + offset, weights.astype(np.float32)
    return _Picks(*map(torch.from_numpy, arrays))


def _guesses(logits: Tensor, picks: _Picks) -> Tensor:
    best, ids = (part[picks.members, picks.positions].cpu() for part in logits.max(dim=2))
    if best.isnan().any():
        raise ValueError("its logits hold NaN; try --compute-dtype float32")
    return ids


def _surprisals(logits: Tensor, sequences: list[Array], picks: _Picks) -> Tensor:
    """In nats. A piece with nothing before it was not predicted, and gets NaN."""
    table = torch.full(logits.shape[:2], torch.nan)
    if logits[0, 0].min() >= 0 and abs(logits[0, 0].sum() - 1) < 1e-3:
        raise ActstoreError("The model gives probabilities. Make forward= return their logarithm.")
    for member, ids in enumerate(sequences):
        targets = torch.from_numpy(ids[1:]).to(logits.device)
        scores = logits[member, : len(targets)].float()
        losses = torch.nn.functional.cross_entropy(scores, targets, reduction="none")
        if losses.isnan().any():
            raise ValueError("its logits hold NaN; try --compute-dtype float32")
        table[member, 1 : len(ids)] = losses.cpu()
    return table[picks.members, picks.positions]
