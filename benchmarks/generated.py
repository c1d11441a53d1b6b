"""Random tokens and activations, of any shape, made batch by batch."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import actstore

BATCH_VALUES = 8192 * 768
PLANTED = 3  # this unit follows the depth


class Shape(NamedTuple):
    rows: int = 500_000
    units: int = 768
    words: int = 20_000
    layers: int = 1

    @property
    def bytes(self) -> int:
        return 4 * self.rows * self.units * self.layers

    @property
    def names(self) -> list[str]:
        return ["c", *(f"c{number}" for number in range(1, self.layers))]


def batches(shape: Shape) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Words are equally common, which is the worst case for a processor's caches."""
    rng = np.random.default_rng(0)
    words = pa.array([f"word{number:07}" for number in range(shape.words)])
    size = min(BATCH_VALUES // shape.units, 1 << 18)
    for start in range(0, shape.rows, size):
        rows = np.arange(start, min(start + size, shape.rows))
        depth = rng.integers(0, 8, len(rows))
        values = rng.random((len(rows), shape.units), np.float32)  # quicker than a normal
        values -= 0.5
        values[:, PLANTED] += depth / 8
        word = words.take(rng.integers(0, shape.words, len(rows)))
        yield pa.table({"sentence_id": rows // 20, "word": word, "depth": depth}), values


def word_numbers(words: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.utf8_slice_codeunits(words, len("word")).cast(pa.int64()).to_numpy()


def write_store(path: Path, shape: Shape, dtype: str = "float32") -> None:
    with actstore.create(path, dtype=dtype) as writer:
        for tokens, values in batches(shape):
            writer.append(tokens, dict.fromkeys(shape.names, values))


def in_memory(shape: Shape, units: slice = slice(None)) -> tuple[pa.Table, np.ndarray]:
    out, tables = np.empty((shape.rows, len(range(shape.units)[units])), np.float32), []
    for tokens, values in batches(shape):
        start = sum(map(len, tables))
        out[start : start + len(values)] = values[:, units]
        tables.append(tokens)
    return pa.concat_tables(tables), out
