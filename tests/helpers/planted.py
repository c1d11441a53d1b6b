"""A store with known structure, for the analyses."""

import numpy as np
import pandas as pd

import actstore

WORDS = np.array(["the", "cat", "sat", "$x$", "<b>", "_a", "it's", "on", "mat", "dog"], object)
TAGS = np.array(["DT", "NN", "VB", "X"], object)
SIGNAL, BY_POSITION, BY_WORD, CONSTANT, NOUN, RECTIFIED = range(6)
MISSING = [13, 77, 300]


class Planted:
    """In `a`, only the unit SIGNAL follows depth for itself: BY_POSITION and BY_WORD follow what
    depth is confounded with. `b` mixes and rescales a's units, and `noise` has gaps of its own.
    """

    def __init__(self, path, rows=600, dtype="float32", seed=0):
        rng = np.random.default_rng(seed)
        sentence, position = np.divmod(np.arange(rows), 6)
        word = rng.choice(len(WORDS), rows, p=np.arange(10, 0, -1) / 55)
        tag = np.where(rng.random(rows) < 0.8, word % 4, rng.integers(0, 4, rows))
        own = rng.integers(0, 3, rows)
        self.tokens = pd.DataFrame(
            {
                "sentence_id": sentence,
                "position": position,
                "split": np.array(["train", "train", "train", "dev", "test"])[sentence % 5],
                "word": WORDS[word],
                "pos": TAGS[tag],
                "depth": own + position + 2 * (word % 3),
            }
        )
        a = rng.normal(size=(rows, 8))
        a[:, SIGNAL] = 0.3 * a[:, SIGNAL] + own
        a[:, BY_POSITION] = 100 + 0.3 * a[:, BY_POSITION] + position
        a[:, BY_WORD] = 0.01 * (0.3 * a[:, BY_WORD] + word % 3)
        a[:, CONSTANT] = 0.1
        a[:, NOUN] += 2 * (tag == 1)
        a[:, RECTIFIED] = np.maximum(a[:, RECTIFIED] + (tag == 2), 0)
        b = np.column_stack([-3 * a[:, NOUN], a[:, 6] + a[:, 7], a[:, SIGNAL], a[:, 6] ** 2])
        noise = rng.normal(size=(rows, 5))
        a[MISSING] = np.nan
        noise[rng.random(rows) < 0.05, 2] = np.nan
        stored = {"a": a.astype(dtype), "b": b.astype(dtype), "noise": noise.astype(dtype)}
        with actstore.create(path, dtype=dtype) as writer:
            writer.append(self.tokens, stored)
        self.layers = {name: values.astype(np.float64) for name, values in stored.items()}
        self.ds = actstore.open(path)

    def whole(self, layer, split=None):
        """The vectors that lack no value, and their tokens."""
        kept = ~np.isnan(self.layers[layer]).any(axis=1)
        kept &= (self.tokens.split == split).to_numpy() if split else True
        return self.layers[layer][kept], self.tokens[kept]
