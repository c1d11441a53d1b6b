"""What every kind of output provides, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.ingest.capture.alignment import Aligned, Links
from actstore.ingest.capture.reading import Reading
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.survey import Site, Survey
from actstore.ingest.models.tokenisers import Tokeniser
from actstore.store.format.manifest import LayerSpec


class Picks(NamedTuple):
    """The links of a batch: a row of the chunk gets `weights` times a member's position."""

    rows: Tensor
    members: Tensor
    positions: Tensor
    weights: Tensor

    @classmethod
    def of(cls, links: list[Links], first_row: int, offset: int) -> "Picks":
        """From the links of each member, whose first piece is at position `offset`."""
        rows, pieces, weights = map(np.concatenate, zip(*links, strict=True))
        members = np.repeat(np.arange(len(links)), [len(link.rows) for link in links])
        arrays = rows - first_row, members, pieces + offset, weights.astype(np.float32)
        return cls(*map(torch.from_numpy, arrays))

    def within(self, start: int, length: int) -> "Picks":
        """The picks at the `length` positions from `start` on."""
        inside = (self.positions >= start) & (self.positions < start + length)
        return self if inside.all() else Picks(*(part[inside] for part in self))


class Batch(NamedTuple):
    """What the model reads in one pass."""

    sequences: list[Array]  # with their special tokens
    windows: list[Aligned]  # that those are made of
    values: Picks  # the pieces that give rows their values
    scored: Picks  # the position before each piece that a row is scored on, which may be -1
    queries: Picks  # for attention, all pieces of each row
    keys: list[Array]  # and the token that each position of each sequence counts for, or -1


class Chunk(NamedTuple):
    """The rows that some batches fill. A column has all of them, and a layer those it holds."""

    tokens: range
    slots: Tensor  # the place of each row among those that are held
    missing: Array  # for each that is held, whether no piece gives it values
    unscored: Array  # for each row, whether it is scored on no piece


class Picked(NamedTuple):
    """The vectors [piece, unit] that stand for some rows, with the largest magnitude in each."""

    values: Tensor
    peaks: Tensor
    slots: Tensor
    positions: Tensor
    weights: Tensor


class Finished(NamedTuple):
    """What is known of some layers only once all rows are done, by their names."""

    provenance: Mapping[str, dict[str, Any]] = {}
    units: Mapping[str, pa.Table] = {}


class Collector(ABC):
    """Computes an output for one segment, a chunk at a time."""

    def __init__(self, model: Model, pool: str) -> None:
        self.model, self.pool = model, pool
        self.sums: dict[str, Array] = {}  # kept with the segment, and added up for `Output.finish`
        self.peaks: dict[str, Tensor] = {}  # by layer: [first or later position, sum or count]

    def begin(self, chunk: Chunk) -> None:
        self.chunk = chunk

    def to_read(self, windows: list[Aligned]) -> list[Aligned]:
        """What the model reads for the chunk's windows. Only a lone output may change that."""
        return windows

    @abstractmethod
    def hear(self, site: str, values: Tensor, start: int, batch: Batch) -> None:
        """Take a site's values [member, time, ...], which begin at the position `start`."""

    @abstractmethod
    def end(self) -> dict[str, Any]:
        """The chunk's rows of each layer and column, by its name. NaN is missing."""

    def pick(self, site: str, values: Tensor, start: int, batch: Batch) -> Picked | None:
        """Those of the values that rows are made of, if any. They must be finite."""
        picks = batch.values.within(start, values.shape[1])
        if not len(picks.rows):
            return None
        picked = values[picks.members, picks.positions - start].reshape(len(picks.rows), -1).float()
        peaks = picked.abs().amax(dim=1).cpu()
        if not peaks.isfinite().all():
            token = self.chunk.tokens[int(picks.rows[~peaks.isfinite()][0])]
            raise ActstoreError(
                f"{self.model.name} computed NaN or infinity in {site} at token {token}. Check "
                "its weights, or run it with --compute-dtype float32."
            )
        return Picked(picked, peaks, self.chunk.slots[picks.rows], picks.positions, picks.weights)


class Output(ABC):
    """Layers or columns of one kind. One that has no `sites` was not asked for.

    Making one checks its options. On a cluster it is pickled for the workers.
    """

    sites: dict[str, Site]  # what it hears, under names that no other site has
    layers: tuple[str, ...] = ()
    columns: Mapping[str, str] = {}  # their names, by what they hold
    scores = False  # whether it needs `Batch.scored`
    weights = 0  # that it multiplies each piece by, besides the model's
    widest = 0  # the values that it hears at once for a piece, if more than a site's units

    @abstractmethod
    def __init__(self, model: Model, survey: Survey, options: Options) -> None: ...

    @abstractmethod
    def collector(self, model: Model, pool: str) -> Collector: ...

    def expect(self, reading: Reading) -> None:  # noqa: B027
        """Look at the text that will be read. This comes before `plan`."""

    def plan(self, dtype: Any, provenance: dict[str, Any]) -> dict[str, LayerSpec]:
        """Its layers, whose provenance is that of the capture and their own."""
        return {}

    def row_values(self, share: float) -> float:
        """The values that a collector keeps for each token, if layers hold this share of them."""
        return 0

    def check(self, tokeniser: Tokeniser) -> None:  # noqa: B027
        """Warn if the text is read in a way that does not suit it."""

    def arrive(self, model: Model, options: Options) -> list[str]:
        """On a worker, load what was not pickled. Returns how that differs from the client's."""
        return []

    def finish(
        self, model: Model, survey: Survey, sums: Mapping[str, Array], progress: bool
    ) -> Finished:
        """Given the collectors' sums over all segments."""
        return Finished()

    def report(self, sums: Mapping[str, Array], progress: bool) -> None:  # noqa: B027
        """Tell the user what was found, once all is committed."""
