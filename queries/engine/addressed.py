"""Reductions that read each row at its address, so that one step can span many tiles.

Those tiles' rows are taken group by group. A group's state then comes from memory once for all of
them, and not once for each row, which is most of the time that a mean per word would take.
In the `SelectedRows` here, `rows` are addresses, which are valid only while their tiles are held.
An address has no type, so a kernel also gets `like`: an empty array of the type to read there.
numba has no 16-bit floats, so uint16 stands for float16 and int16 for bfloat16.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from actstore.common.arrays import Array
from actstore.queries.engine import tasks
from actstore.queries.engine.reductions import AddressedReduction
from actstore.queries.engine.tasks import Subjob
from actstore.queries.selection.rows import RowRange, SelectedRows
from actstore.store.layers.dense.layer import MAX_HELD, DenseLayer, Shard
from actstore.store.layers.layer import Layer

FAULT_BYTES = 64 << 10  # that Linux maps at once, if a file is not cached in large pages

# From a strip's rows and some consecutive units, to pieces that a kernel can read.
Reader = Callable[[SelectedRows, Array], Iterator[tuple[Array, SelectedRows]]]


def can_scan(layer: Layer, subjobs: Sequence[Subjob]) -> bool:
    """Whether `scan` can stand in for the one in `tasks.py`."""
    return isinstance(layer, DenseLayer) and all(
        isinstance(subjob.reduction, AddressedReduction)
        and subjob.program is None
        and subjob.units[-1] - subjob.units[0] == len(subjob.units) - 1
        for subjob in subjobs
    )


def scan(
    layer: DenseLayer,
    bands: Array,
    subjobs: list[Subjob],
    ranges: list[RowRange],
    at_once: int,
    is_abandoned: Callable[[], bool],
) -> list[Any]:
    """The state of each subjob after these bands, of which `at_once` at most are mapped."""
    from actstore.queries.engine.kernels import reads_in_place

    if not reads_in_place(layer.layout.dtype):
        return tasks.scan(layer, bands, subjobs, ranges, at_once, is_abandoned)
    states = [subjob.reduction.start(subjob.groups, subjob.units) for subjob in subjobs]
    strips, read = np.unique([subjob.strip for subjob in subjobs]), _reader(layer)
    held: dict[int, Shard] = {}
    if len(strips) > 1:
        layer.announce(bands, strips)
    for some in _windows(bands, at_once, layer.spec.tile_rows_per_shard):
        if is_abandoned():
            break
        tops = some * layer.spec.tile_rows
        starts = layer.addresses(tops, strips, held)
        assert starts is not None
        found = [_addressed(layer, each, tops, starts) for each in ranges]
        if max(rows.size for rows in found) >= len(some) * layer.layout.tile_bytes // FAULT_BYTES:
            _touch(layer, held, some, strips)
        in_order: dict[int, SelectedRows] = {}
        for subjob, state in zip(subjobs, states, strict=True):
            reduction, rows = subjob.reduction, found[subjob.selection]
            if reduction.gains_by_order(state, rows.size):
                if subjob.selection not in in_order:
                    in_order[subjob.selection] = reduction.in_order(rows)
                rows = in_order[subjob.selection]
            for like, piece in read(rows, subjob.units):
                reduction.add(state, like, piece)
    return states


def _windows(bands: Array, most: int, per_shard: int) -> Iterator[Array]:
    """Runs of at most so many bands, each in so few shards that they can be mapped together."""
    start = 0
    while start < len(bands):
        beyond = (bands[start] // per_shard + MAX_HELD) * per_shard
        stop = min(start + most, int(bands.searchsorted(beyond)))
        yield bands[start:stop]
        start = stop


def _touch(layer: DenseLayer, held: dict[int, Shard], bands: Array, strips: Array) -> None:
    """Have these tiles mapped, in order. To prefetch from a page that is not costs time in vain."""
    numbers, within = np.divmod(bands, layer.spec.tile_rows_per_shard)
    rows = np.arange(0, layer.spec.tile_rows, max(FAULT_BYTES // layer.layout.row_bytes, 1))
    for number, shard in held.items():
        _ = shard.cells[within[numbers == number, None, None], rows, strips[:, None], 0]


def _addressed(layer: DenseLayer, rows: RowRange, tops: Array, starts: Array) -> SelectedRows:
    """The selected rows of the bands that begin with the rows `tops`, at the addresses `starts`."""
    selected = rows.selection.between(int(tops[0]), int(tops[-1]) + layer.spec.tile_rows)
    firsts, stops = (selected.rows.searchsorted(tops + n) for n in (0, layer.spec.tile_rows))
    if (stops - firsts).sum() < selected.size:
        raise LookupError("A selected token lies in none of the tiles that were planned.")
    addresses = selected.rows * layer.layout.row_bytes
    addresses += np.repeat(starts - tops * layer.layout.row_bytes, stops - firsts)
    return selected._replace(rows=addresses)


def _reader(layer: DenseLayer) -> Reader:
    from actstore.queries.engine.decoding import Decoder, in_place

    like, width = in_place(layer.spec.dtype), layer.spec.tile_units
    decoder = Decoder(layer.layout) if like is None else None

    def read(selected: SelectedRows, units: Array) -> Iterator[tuple[Array, SelectedRows]]:
        if like is not None:
            yield like, selected._replace(rows=selected.rows + layer.offsets(units[:1]))
            return
        assert decoder
        columns = range(units[0] % width, units[-1] % width + 1)
        offset = layer.offsets(units[:1] - columns.start)
        for start in range(0, selected.size, decoder.rows):
            piece = selected.part(slice(start, start + decoder.rows))
            yield decoder.like, piece._replace(rows=decoder.at(piece.rows + offset, columns))

    return read
