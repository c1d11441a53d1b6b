"""Numbering symbols, and padding a batch of sentences."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch.nn.utils.rnn import pad_sequence

from actstore.common.arrays import Array

# No word in a corpus is ever read as one of these. They are spelled only in predictions.
START, END, UNKNOWN = range(3)
SPELLINGS = ("<s>", "</s>", "<unk>")
FIRST_SYMBOL = 3


class Vocabulary:
    def __init__(self, symbols: Sequence[str]) -> None:
        self.symbols = list(symbols)
        self._ids = {symbol: id for id, symbol in enumerate(symbols, FIRST_SYMBOL)}

    @classmethod
    def most_frequent(cls, counts: Counter[str], size: int) -> "Vocabulary":
        return cls(sorted(counts, key=lambda symbol: (-counts[symbol], symbol))[:size])

    def __len__(self) -> int:
        return FIRST_SYMBOL + len(self.symbols)

    def ids(self, symbols: Sequence[str]) -> list[int]:
        return [self._ids.get(symbol, UNKNOWN) for symbol in symbols]

    def encode(self, symbols: pa.Array) -> Array:
        found = pc.index_in(symbols.cast(pa.string()), pa.array(self.symbols, pa.string()))
        return np.asarray(found.fill_null(UNKNOWN - FIRST_SYMBOL), np.int64) + FIRST_SYMBOL


def model_inputs(sentences: Sequence[Array]) -> torch.Tensor:
    """[time, batch]: the start symbol, then each sentence, then padding."""
    rows = [torch.from_numpy(np.concatenate([[START], ids])) for ids in sentences]
    return pad_sequence(rows, padding_value=END)
