"""Finding the extremes of every unit of a dense layer, in bounded memory.

Comparing a value with a bar is cheap, and keeping one is not. So a sample sets each bar where few
more values pass it than are wanted. If too few do, the strip is read again without that guess.
"""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from actstore.common.arrays import Array, ceil_div
from actstore.common.background import look_ahead
from actstore.common.errors import DamageError
from actstore.common.resources import CORES
from actstore.store.io.cache import cache
from actstore.store.layers.dense.extremes import IndexFile, list_length, write_index
from actstore.store.layers.dense.layer import DenseLayer
from actstore.store.layers.dense.leaders import LANES, Leaders
from actstore.store.layers.layer import Layer

MOST_THREADS = 4
DECODED_BYTES = 512 << 10  # at a time, so that they stay in the processor's cache

SAMPLED_ROWS = 1 << 20  # the first rows, from which the sample is drawn
SAMPLE_STEP = 16  # one row in so many is drawn
SAMPLE_BLOCK = 2048  # drawn rows that are read at a time
GROUP = 16  # drawn rows whose extreme stands for them
MARGIN = 4.5  # standard deviations, so that under one guess in 100,000 is too bold

with np.errstate(invalid="ignore"):
    _HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def draft_index(layer: Layer, draft: Path, earlier: IndexFile | None = None) -> None:
    """Write the index of a layer's stored rows. Those that `earlier` covers are not read again."""
    layer, length = layer.stored, list_length(layer.layout)
    assert isinstance(layer, DenseLayer)
    strips = (partial(_strip, layer, n, length, earlier) for n in range(layer.layout.strips))
    found = look_ahead(map(cache.in_background, strips), min(CORES, MOST_THREADS) - 1)
    write_index(draft, layer.spec, length, found)


def _strip(
    layer: DenseLayer, strip: int, length: int, earlier: IndexFile | None, guess: bool = True
) -> Array:
    spec = layer.spec
    units = np.arange(strip * spec.tile_units, min((strip + 1) * spec.tile_units, spec.units))
    try:
        known, first = (list(earlier.read(units)), earlier.rows) if earlier else ([], 0)
    except DamageError:
        known, first = [], 0
    leaders = Leaders(len(units), length)
    for column, extremes in enumerate(known):
        leaders.start_from(column, extremes)
    if guess and not known:
        _guess_bars(leaders, layer, units, length)
    for top, block in _blocks(layer, strip, first):
        leaders.add(top, block)
    if leaders.guessed_wrong():
        return _strip(layer, strip, length, None, guess=False)
    return leaders.entries()


def _blocks(layer: DenseLayer, strip: int, first: int) -> Iterator[tuple[int, Array]]:
    """A strip from the row `first` on, as blocks of floats with their first rows."""
    spec, decode = layer.spec, layer.layout.encoding.decode
    height, width = spec.tile_rows, spec.units - strip * spec.tile_units
    step = max(DECODED_BYTES // (4 * spec.tile_units) // LANES, 1) * LANES
    step = height if spec.dtype == "float32" else step
    bands = np.arange(first // height, ceil_div(spec.rows, height) if first < spec.rows else 0)
    for top, cells in zip((bands * height).tolist(), layer.stored_tiles(bands, strip), strict=True):
        cells = cells[: spec.rows - top]
        for start in range(max(first - top, 0), len(cells), step):
            block = decode(cells[start : start + step])[:, :width]
            if block.dtype == np.float16:  # which NumPy looks up twice as fast as it converts
                block = _HALVES.take(block.view(np.uint16), mode="wrap")
            yield top + start, block


def _guess_bars(leaders: Leaders, layer: DenseLayer, units: Array, length: int) -> None:
    """Rows are drawn at random, since every nth token may be the first of its context."""
    count = min(layer.spec.rows, SAMPLED_ROWS) // (SAMPLE_STEP * GROUP) * GROUP
    expected = length / SAMPLE_STEP  # of the wanted values among those drawn
    rank = math.ceil(expected + MARGIN * math.sqrt(expected)) + 3  # small counts are skewed
    if not 0 < rank <= count // GROUP:
        return
    rows = np.arange(count) * SAMPLE_STEP + np.random.default_rng(0).choice(SAMPLE_STEP, count)
    highs, lows = [], []
    for start in range(0, count, SAMPLE_BLOCK):
        values = layer.read(rows[start : start + SAMPLE_BLOCK], units)
        groups = values.reshape(GROUP, -1, values.shape[1])
        highs.append(np.fmax.reduce(groups))
        lows.append(np.fmin.reduce(groups))
    leaders.guess(np.concatenate([*highs, *lows]).reshape(2, -1, len(units)), rank)
