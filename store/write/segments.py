"""Writing layers and columns by segments. Any process may do that; the `Ledger` commits them."""

import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from actstore.common import settings
from actstore.common.arrays import Array, ceil_div
from actstore.common.disk import write_errors
from actstore.store.format.layout import STAMP, equal_bands, held_of, layout_of
from actstore.store.format.manifest import LayerSpec, Rounding, Unfinished
from actstore.store.layers.activations import as_activations
from actstore.store.layers.dense.writer import take_rounding
from actstore.store.layers.kinds import open_layer
from actstore.store.layers.layer import ShardDraft
from actstore.store.reader import Store
from actstore.store.write.fencing import Fenced

COMMIT_SECONDS = 1  # at least, between commits
# The rows of tiles in a segment. A small store has smaller segments, to have about SEGMENTS.
FEWEST_BANDS, MOST_BANDS, SEGMENTS = 3, 16, 16
FEWEST_HELD = 16  # in a segment of partial layers, as lower tiles would be mostly overhead


def plan_capture(
    store: Store,
    layers: Mapping[str, LayerSpec],
    columns: dict[str, str],
    provenance: dict[str, Any],
    most_rows: int,
) -> Unfinished:
    """Give the layers shards of equal rows, so that a segment is one shard of each."""
    rows, band = store.manifest.rows, settings.sizes.tile_rows
    bands = min(
        max(ceil_div(rows, band * SEGMENTS), FEWEST_BANDS),
        max(most_rows // band, 1),
        MOST_BANDS,
        *(max(spec.tile_rows_per_shard * spec.tile_rows // band, 1) for spec in layers.values()),
    )
    return Unfinished(
        segment_rows=bands * band,
        layers={
            name: replace(spec, rows=rows, tile_rows_per_shard=bands * band // spec.tile_rows)
            for name, spec in layers.items()
        },
        columns=columns,
        provenance=provenance,
    )


def for_tokens(capture: Unfinished, token_ids: Array, rows: int) -> Unfinished:
    """The same capture of only these tokens. Each of about as many segments gets an equal part."""
    fewest = min(FEWEST_HELD, settings.sizes.tile_rows)
    segments = min(len(capture.first_tokens(rows)), max(len(token_ids) // fewest, 1))
    bands, tile_rows = equal_bands(ceil_div(len(token_ids), segments))
    # Attention has lower tiles, and a whole number of them must fill a shard too.
    lowest = min(tile_rows, *(spec.tile_rows for spec in capture.layers.values()))
    tile_rows = ceil_div(tile_rows, lowest) * lowest
    held, size, layers = held_of(token_ids), bands * tile_rows, {}
    for name, spec in capture.layers.items():
        height = lowest if spec.is_attention else tile_rows
        layers[name] = replace(
            spec, held=held, tile_rows=height, tile_rows_per_shard=size // height
        )
    starts = [0, *token_ids[size::size].tolist()]
    return replace(capture, segment_rows=size, layers=layers, starts=starts)


class Plan(NamedTuple):
    """What a process needs to write segments. Only the committing one touches a local store.

    With a `target` on S3, `root` and `work` are any local folder, and files are uploaded from it.
    """

    root: Path
    work: Path
    rows: int
    capture: Unfinished
    target: Fenced | None = None


class Drafts(NamedTuple):
    """One attempt at a segment: its columns, and those of its shards that are not uploaded."""

    number: int
    shards: dict[str, Path]
    columns: pa.Table | None
    rounding: dict[str, Rounding]


class SegmentWriter:
    """Writes one segment, to files with unique names, so that it can be tried twice at once."""

    def __init__(self, plan: Plan, number: int) -> None:
        self._plan, self._number = plan, number
        self._span = plan.capture.span(number, plan.rows)
        self._next = self._span.start
        self._stem = f"{number}-{uuid.uuid4().hex[:12]}"
        self._shards: dict[str, ShardDraft] = {}
        self._columns: list[pa.Table] = []
        with write_errors(plan.root):  # the folder goes when this object does
            self._scratch = tempfile.TemporaryDirectory(dir=plan.work) if plan.target else None

    def write(
        self, rows: range, layers: Mapping[str, Any], columns: pa.Table, held: Array | None = None
    ) -> None:
        """Take the next `rows`. Those that belong to a neighbouring segment are left out.

        Partial layers have a row only for the tokens `held`, which all lie in this segment.
        """
        start, stop = max(rows.start, self._span.start), min(rows.stop, self._span.stop)
        assert start == self._next
        inside, self._next = slice(start - rows.start, stop - rows.start), stop
        self._columns.append(columns[inside])
        with write_errors(self._plan.root):
            for index, (name, spec) in enumerate(self._plan.capture.layers.items()):
                batch = as_activations(name, layers[name])[inside if held is None else slice(None)]
                batch.check_range(spec.dtype, start if held is None else held)
                if name not in self._shards:
                    layer = open_layer(self._plan.root, name, spec)
                    self._shards[name] = layer.draft_shard(self._number, self._draft(index))
                self._shards[name].write(batch)

    def finish(self) -> Drafts:
        assert self._next == self._span.stop
        columns = pa.concat_tables(self._columns) if self._plan.capture.columns else None
        rounding = {name: take_rounding(shard) for name, shard in self._shards.items()}
        with write_errors(self._plan.root):
            if self._plan.target:
                self._upload(self._plan.target)
            shards = {name: shard.finish() for name, shard in self._shards.items()}
        return Drafts(self._number, shards, columns, rounding)

    def _upload(self, target: Fenced) -> None:
        target.confirm()
        for name, spec in self._plan.capture.layers.items():
            with (draft := self._shards.pop(name).finish()).open("r+b") as file:
                file.seek(STAMP.size)
                file.write(bytes.fromhex(target.writer))  # no two runs' ETags may be equal
            target.put(layout_of(Path(), spec).key(self._number), draft)

    def _draft(self, index: int) -> Path:
        folder = self._scratch.name if self._scratch else self._plan.work
        return Path(folder, f"{self._stem}.{index}")
