"""The ids of the symbols that a trained network knows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array

# No word in a corpus is ever read as one of these. They are spelled only in predictions.
START, END, UNKNOWN = range(3)
SPELLINGS = ("<s>", "</s>", "<unk>")
FIRST_SYMBOL = 3


class Vocabulary:
    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = list(symbols)
        self._ids = {symbol: id for id, symbol in enumerate(symbols, FIRST_SYMBOL)}

    def __len__(self) -> int:
        return FIRST_SYMBOL + len(self.symbols)

    def ids(self, symbols: Sequence[str]) -> list[int]:
        return [self._ids.get(symbol, UNKNOWN) for symbol in symbols]

    def encode(self, symbols: pa.Array) -> Array:
        found = pc.index_in(symbols.cast(pa.string()), pa.array(self.symbols, pa.string()))
        return np.asarray(found.fill_null(UNKNOWN - FIRST_SYMBOL), np.int64) + FIRST_SYMBOL
