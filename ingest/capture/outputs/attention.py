"""Attention between rows: summed over the key's pieces, and averaged over the query's."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.common.progress import say
from actstore.ingest.capture.layer_choice import choose_blocks
from actstore.ingest.capture.outputs.output import Batch, Collector, Finished, Output
from actstore.ingest.capture.reading import Reading
from actstore.ingest.models.attention import attention_sites, has_sink
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import DROPPED_WEIGHT, Options
from actstore.ingest.models.survey import Site, Survey
from actstore.store.format.layout import SPECIAL, plan_attention
from actstore.store.format.manifest import ATTENTION_SUFFIX, LayerSpec
from actstore.store.layers.attention import Weights
from actstore.store.layers.sparse.encoding import DROPPED
from actstore.store.layers.sparse_tile import SparseTile

UNEVEN = 32  # how many times its intended size a tile of the longest text may be


class Pruning(NamedTuple):
    """Which weights are stored. Each head's heaviest key and the special tokens always are."""

    top_k: int | None
    threshold: float | None

    @property
    def most(self) -> float:
        """The keys that one head keeps for one token, at most."""
        return min(self.top_k or math.inf, 1 // self.threshold if self.threshold else math.inf) + 1

    def keeps(self, grid: Tensor) -> Tensor:
        """A mask for [row, head, key], in which key 0 is the special tokens."""
        kept, words = torch.ones_like(grid, dtype=torch.bool), grid[..., 1:]
        best = words.topk(min(self.top_k or 1, words.shape[2]), dim=2).indices + 1
        if self.top_k:
            kept = torch.zeros_like(kept).scatter_(2, best, True)
        if self.threshold:
            kept = (kept & (grid >= self.threshold)).scatter_(2, best[..., :1], True)
        kept[..., 0] = True
        return kept & (grid > 0)


class Attention(Output):
    def __init__(self, model: Model, survey: Survey, options: Options) -> None:
        self.sites = {}
        if options.attention:
            blocks = choose_blocks(model, attention_sites(model, survey), options.attention)
            self.sites = {options.prefix + n + ATTENTION_SUFFIX: site for n, site in blocks.items()}
        self.layers, self._causal = tuple(self.sites), survey.causal
        self._pruning = Pruning(options.attention_top_k, options.attention_threshold)
        self._tokens, self._keys, self._longest = 0, 1.0, 1.0

    def expect(self, reading: Reading) -> None:
        """Work out, from the lengths of the texts, about how many keys a token has."""
        lengths = reading.text_lengths().astype(float)
        seen = np.minimum(lengths, reading.window or math.inf)
        pairs = lengths * seen
        if self._causal:  # after the first window, a token sees from half a window to a whole one
            pairs = seen * (seen + 1) / 2 + (lengths - seen) * seen * 0.75
        rows = reading.store.manifest.rows
        self._tokens = rows if reading.held is None else len(reading.held)
        self._keys, self._longest = pairs.sum() / max(rows, 1) + 1, seen.max(initial=0) + 1
        self.widest = int(self._longest) * max(site.units for site in self.sites.values())

    def collector(self, model: Model, pool: str) -> Collector:
        return _Pooled(model, pool, self.sites, self._pruning)

    def plan(self, dtype: Any, provenance: dict[str, Any]) -> dict[str, LayerSpec]:
        layers = {}
        for name, (tap, _, _, heads, _) in self.sites.items():
            pairs, most = self._pairs(self._keys, heads), self._pairs(self._longest, heads)
            known = provenance | {"tap": str(tap)}
            spec = plan_attention(name, heads, dtype, known, max(pairs, most / UNEVEN))
            weights = heads * min(self._keys, self._pruning.most)
            bits = pairs * heads if any(self._pruning) else 0
            row = 4 + 4 * pairs + weights * np.dtype(spec.dtype).itemsize + bits / 8
            layers[name] = replace(spec, size=int(self._tokens * row))
        return layers

    def row_values(self, share: float) -> float:
        heads = [site.units for site in self.sites.values()]
        return share * sum(count * self._pairs(self._keys, count) for count in heads)

    def finish(
        self, model: Model, survey: Survey, sums: Mapping[str, Array], progress: bool
    ) -> Finished:
        return Finished({name: {DROPPED_WEIGHT: x} for name, x in self._dropped(sums).items()})

    def report(self, sums: Mapping[str, Array], progress: bool) -> None:
        if dropped := self._dropped(sums):
            worst = max(dropped, key=lambda name: dropped[name])
            say(
                f"Attention: {np.mean([*dropped.values()]):.1%} of the weight was dropped, and "
                f"most in {worst.removesuffix(ATTENTION_SUFFIX)}, {dropped[worst]:.1%}.",
                progress,
            )

    def _pairs(self, keys: float, heads: int) -> float:
        """Of a token's keys, how many any head keeps."""
        return min(keys, heads * self._pruning.most)

    def _dropped(self, sums: Mapping[str, Array]) -> dict[str, float]:
        names = self.layers if any(self._pruning) else ()
        return {name: float(sums[name][0] / max(sums[name][1], 1)) for name in names}


class _Grid(NamedTuple):
    """The weights [row, head, key] of some rows. Key 0 is the special tokens."""

    slots: Array
    offsets: Array  # [row, key], from the row's token to the key's
    weights: Tensor

    def take(self, rows: Array) -> "_Grid":
        return _Grid(self.slots[rows], self.offsets[rows], self.weights[torch.from_numpy(rows)])


class _Pooled(Collector):
    def __init__(self, model: Model, pool: str, sites: dict[str, Site], pruning: Pruning) -> None:
        super().__init__(model, pool)
        self._sites, self._pruning = sites, pruning
        self._sinks = {name for name, site in sites.items() if has_sink(model, site.tap)}
        self._pairs: defaultdict[str, list[tuple[Array, Array, Array]]] = defaultdict(list)
        # The parts of each row whose pieces lie in several windows or slices
        self._cut: defaultdict[tuple[str, int], list[_Grid]] = defaultdict(list)
        self.sums = {name: np.zeros(2) for name in sites if any(pruning)}  # dropped, and all

    def hear(self, site: str, values: Tensor, start: int, batch: Batch) -> None:
        picks = batch.queries.within(start, values.shape[1])
        if not len(picks.rows):
            return
        # A cache for a sliding window holds only the last keys.
        first_key = max(start + values.shape[1] - values.shape[3], 0)
        columns, origins = _columns(batch.keys, first_key, values.shape[3])
        parts = picks.rows * len(values) + picks.members  # a row may have pieces in two members
        _, places, inverse = np.unique(parts.numpy(), return_index=True, return_inverse=True)
        rows, members = picks.rows.numpy()[places], picks.members.numpy()[places]

        device, width = values.device, int(columns.max()) + 1
        pieces = values[picks.members, picks.positions - start].float()
        index = torch.from_numpy(columns)[picks.members, None].to(device).expand_as(pieces)
        weights = pieces.new_zeros(*pieces.shape[:2], max(width, 2)).scatter_add_(2, index, pieces)
        self._complete(site, weights, rows)
        weights *= picks.weights.to(device)[:, None, None]
        weights = weights.new_zeros(len(rows), *weights.shape[1:]).index_add_(
            0, torch.from_numpy(inverse).to(device), weights
        )

        tokens = self.chunk.tokens.start + rows
        offsets = (origins[members] - tokens)[:, None] + np.arange(weights.shape[2])
        offsets[:, 0] = SPECIAL
        grid = _Grid(self.chunk.slots.numpy()[rows], offsets.astype(np.int32), weights)
        is_cut = np.bincount(inverse) < (1 / picks.weights.numpy()[places]).round()
        for row in np.flatnonzero(is_cut):
            self._cut[site, grid.slots[row]].append(grid.take(np.array([row])))
        self._keep(site, grid.take(np.flatnonzero(~is_cut)) if is_cut.any() else grid)

    def end(self) -> dict[str, Any]:
        for (site, _), parts in self._cut.items():
            self._keep(site, _added(parts))
        self._cut.clear()
        return {name: self._rows(name, site.units) for name, site in self._sites.items()}

    def _complete(self, site: str, weights: Tensor, rows: Array) -> None:
        """Count a sink's weight with the special tokens. Then each piece's must add up to 1."""
        lack = 1 - weights.sum(dim=2)
        if site in self._sinks:
            weights[..., 0] += lack.clamp(min=0)
            lack = lack.clamp(max=0)
        if not lack.abs().max() < 0.05:
            raise ActstoreError(
                f"The weights of {site} are NaN or do not add up to 1, in a batch from token "
                f"{self.chunk.tokens[rows[0]]} on. Check the weights of {self.model.name}, or "
                "run it with --compute-dtype float32."
            )

    def _keep(self, site: str, grid: _Grid) -> None:
        """Keep, of some whole rows, the pairs in which any head has a weight to store."""
        weights = grid.weights
        if any(self._pruning):
            kept = self._pruning.keeps(weights)
            dropped = weights.masked_fill(kept, 0).sum(dim=2).cpu().double()
            self.sums[site] += float(dropped.sum()), dropped.numel()
            weights = weights.masked_fill(~kept, DROPPED)
        pairs = (weights.amax(dim=1) > 0).nonzero(as_tuple=True)
        values, rows, keys = (x.cpu().numpy() for x in (weights.mT[pairs], *pairs))
        self._pairs[site].append((grid.slots[rows], grid.offsets[rows, keys], values))

    def _rows(self, site: str, heads: int) -> Weights:
        missing = self.chunk.missing
        if not (parts := self._pairs.pop(site, [])):
            return Weights.none(site, len(missing), heads)
        slots, offsets, values = map(np.concatenate, zip(*parts, strict=True))
        order = slots.argsort(kind="stable")
        tile = SparseTile.of_entries(slots, offsets[order], values.take(order, axis=0), missing)
        return Weights(site, tile)


def _columns(keys: list[Array], first: int, count: int) -> tuple[Array, Array]:
    """[member, position] of the key that each of these positions counts for.

    Key 0 is the special tokens and the padding, and key n the token n after the member's origin.
    """
    owners = np.full((len(keys), count), -1)
    for member, tokens in enumerate(keys):
        tokens = tokens[first : first + count]
        owners[member, : len(tokens)] = tokens
    is_word = owners >= 0
    origins = owners[np.arange(len(keys)), is_word.argmax(axis=1)] - 1
    return np.where(is_word, owners - origins[:, None], 0), origins


def _added(parts: list[_Grid]) -> _Grid:
    """One row from its parts, which may have different keys."""
    offsets, places = np.unique(np.hstack([part.offsets[0] for part in parts]), return_inverse=True)
    weights = torch.cat([part.weights.cpu() for part in parts], dim=2)
    total = weights.new_zeros(*weights.shape[:2], len(offsets))
    return _Grid(
        parts[0].slots, offsets[None], total.index_add_(2, torch.from_numpy(places), weights)
    )
