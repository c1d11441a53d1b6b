"""The logit lens: each token's surprisal, as read from the output of each block."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actstore.common.errors import ActstoreError
from actstore.ingest.capture.outputs.output import Batch, Chunk, Collector, Output, Picks
from actstore.ingest.capture.outputs.scores import Surprisals, losses, next_piece_logits
from actstore.ingest.capture.passes import Passes
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.options import LENS_TAP, Options
from actstore.ingest.models.readout import Readout
from actstore.ingest.models.survey import OUTPUT, Site, Survey, rows_agree
from actstore.store.format.layout import plan_layer
from actstore.store.format.manifest import LayerSpec

LOGITS_AT_ONCE = 1 << 25
TRIAL_LENGTH = 5


class Lens(Output):
    scores = True

    def __init__(self, model: Model, survey: Survey, options: Options) -> None:
        self.sites = {}
        if not options.lens:
            return
        self.layers = (
            options.prefix + (options.lens if isinstance(options.lens, str) else "lens"),
        )
        logits = next_piece_logits("lens", model, survey)
        names = [name for name in model.named if name.startswith("block")]
        if not names or not {*names} <= survey.sites.keys():
            raise ActstoreError(
                f"The lens reads each block of a Hugging Face model, and those of {model.name} "
                "were not found. Leave --lens out."
            )
        if any("final" in (edit or {}) for edit in (options.ablate, options.steer, options.patch)):
            raise ActstoreError(
                "The lens reads the blocks, and an edit of final comes after them. Edit "
                f"{names[-1]}, or leave --lens out."
            )
        self._blocks = {f"lens {name}": survey.sites[name] for name in names}
        self.sites, self._feeding = self._blocks | logits, survey.feeding
        self._tolerance, self._vocabulary = survey.tolerance, logits[OUTPUT].units
        self.weights = logits[OUTPUT].units * sum(site.units for site in self._blocks.values())
        if not self._passes_trial(model):
            raise ActstoreError(
                f"On a trial pass, the logits of {model.name} could not be computed from the "
                "output of its last block alone, so the lens would be wrong. Leave --lens out."
            )

    def collector(self, model: Model, pool: str) -> Collector:
        at_once = max(LOGITS_AT_ONCE // self._vocabulary, 1)
        readout = _readout(model, self._feeding, self._blocks)
        return _Lenses(
            model, pool, self.layers[0], [*self._blocks], readout, at_once, self._tolerance
        )

    def plan(self, dtype: Any, provenance: dict[str, Any]) -> dict[str, LayerSpec]:
        name, known = self.layers[0], provenance | {"tap": LENS_TAP}
        return {name: plan_layer(name, len(self._blocks), dtype, known)}

    def row_values(self, share: float) -> float:
        return share * sum(site.units for site in self._blocks.values())

    def _passes_trial(self, model: Model) -> bool:
        """Whether the last block, as the lens reads it, gives the model's own logits."""
        ids, heard = np.random.default_rng(0).choice(model.sample_ids, TRIAL_LENGTH), {}

        def receive(name: str, values: Tensor, start: int) -> None:
            heard[name] = values[0].flatten(1).clone()

        with suppress(Exception):
            Passes(model, self._feeding, self.sites).run([ids], receive)
            read = _readout(model, self._feeding, self._blocks)(heard[[*self._blocks][-1]])
            return rows_agree(heard[OUTPUT].float(), read.float(), self._tolerance)
        return False


def _readout(model: Model, feeding: Feeding, blocks: dict[str, Site]) -> Readout:
    return Readout(model, feeding, [site.tap for site in blocks.values()])


class _Lenses(Surprisals):
    """Keeps the states of a chunk's pieces, since the model cannot read them out during a pass."""

    def __init__(
        self,
        model: Model,
        pool: str,
        name: str,
        blocks: list[str],
        readout: Readout,
        at_once: int,
        tolerance: float,
    ) -> None:
        super().__init__(model, pool, name)
        self._blocks, self._readout = blocks, readout
        self._at_once, self._tolerance = at_once, tolerance

    def begin(self, chunk: Chunk) -> None:
        super().begin(chunk)
        self._is_held = chunk.slots.diff(append=torch.tensor([len(chunk.missing)])) > 0
        self._states: defaultdict[str, list[Tensor]] = defaultdict(list)
        self._pieces: list[tuple[Tensor, Tensor]] = []  # the row and the id of each

    def hear(self, site: str, values: Tensor, start: int, batch: Batch) -> None:
        picks = batch.scored.within(start, values.shape[1])
        picks = Picks(*(part[self._is_held[picks.rows]] for part in picks))
        if site != OUTPUT:
            states = values[picks.members, picks.positions - start]
            self._states[site].append(states.flatten(1).cpu())
            return
        super().hear(site, values, start, batch)
        firsts = torch.tensor([0, *map(len, batch.sequences)]).cumsum(0)
        ids = torch.from_numpy(np.concatenate(batch.sequences))
        self._pieces.append((picks.rows, ids[firsts[picks.members] + picks.positions + 1]))

    def end(self) -> dict[str, Any]:
        own = self.rows[self._is_held]
        table = own[:, None].repeat(1, len(self._blocks)).where(own.isnan()[:, None], 0)
        if len(own) and self._pieces:
            rows, targets = map(torch.cat, zip(*self._pieces, strict=True))
            for unit, block in enumerate(self._blocks):
                found = self._read(torch.cat(self._states.pop(block)), targets, block)
                table[:, unit].index_add_(0, self.chunk.slots[rows], found)
        self._verify(table[:, -1], own)
        table[:, -1] = own  # so that rounding cannot tell them apart
        return {self.name: table.numpy()}

    def _read(self, states: Tensor, targets: Tensor, block: str) -> Tensor:
        found = torch.empty(len(states))
        for start in range(0, len(states), self._at_once):
            part = slice(start, start + self._at_once)
            try:
                found[part] = losses(self._readout(states[part]), targets[part])
            except (ValueError, RuntimeError) as error:
                raise ActstoreError(
                    f"{self.model.name} failed in the {block}, from token "
                    f"{self.chunk.tokens.start} on: {error!r}."
                ) from error
        return found

    def _verify(self, last: Tensor, own: Tensor) -> None:
        wrong = ~last.isclose(own, self._tolerance, self._tolerance, equal_nan=True)
        if wrong.any():
            token = self.chunk.tokens[int(self._is_held.nonzero()[wrong][0])]
            raise ActstoreError(
                f"At token {token}, the last block of {self.model.name} gives a surprisal of "
                f"{last[wrong][0]:.4f}, and the model itself {own[wrong][0]:.4f}. Something after "
                "that block changes its logits, so the lens would be wrong. Leave --lens out."
            )
