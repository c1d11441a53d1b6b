"""The lists of a layer that is large enough to be sampled, against a stable sort."""

import numpy as np
import pytest

import actstore
from actstore.store.layers.dense import indexing
from actstore.store.layers.dense.leaders import Leaders
from actstore.store.reader import Store
from helpers import tiles

ROWS, LENGTH = 20_003, 50


def activations(units):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, 37)).astype(np.float32)
    x[::256, 0] += 99  # the first token of each context
    x[:, 1] = np.round(x[:, 1] / 9)  # nearly all are zeros, of both signs
    x[:, 2] = np.maximum(x[:, 2] - 3, 0)
    x[:, 3] = np.arange(ROWS) - 9000  # each row beats all before it
    x[:2000, 4] *= 9  # one document
    x[30:, 5] = x[:, 6] = x[rng.random(ROWS) < 0.3] = np.nan
    x[:, 7] *= 1e-42
    x[:, 8] = np.finfo(np.float32).min  # a mask
    return x[:, :units]


@pytest.mark.parametrize(
    ("units", "dtype", "margin"),
    [
        (1, "float32", indexing.MARGIN),
        (37, "float32", indexing.MARGIN),
        (8, "float16", indexing.MARGIN),
        (8, "int8", indexing.MARGIN),
        (8, "bfloat16", -3),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_guess_changes_no_list(tmp_path, monkeypatch, real_tiles, units, dtype, margin):
    tiles.change(monkeypatch, tile_units=20, extremes_share=1, most_extremes=LENGTH)
    monkeypatch.setattr(indexing, "MARGIN", margin)
    monkeypatch.setattr(indexing, "DECODED_BYTES", 40_000)
    guesses, guessed_wrong = [], Leaders.guessed_wrong

    def noting(leaders):
        if leaders._is_guessed.any():
            guesses.append(guessed_wrong(leaders))
        return guessed_wrong(leaders)

    monkeypatch.setattr(Leaders, "guessed_wrong", noting)
    with actstore.create(tmp_path / "s", dtype=dtype) as writer:
        writer.append(layers={"x": activations(units)})
    assert set(guesses) == {margin < 0}
    layer, every = Store(tmp_path / "s").layer("x"), np.arange(units)
    stored = layer.read(np.arange(ROWS), every)
    for column, extremes in zip(stored.T, layer.extremes(every), strict=True):
        for sign, (rows, values) in zip((-1, 1), extremes, strict=True):
            order = np.argsort(sign * column, kind="stable")
            np.testing.assert_array_equal(rows, order[~np.isnan(column[order])][:LENGTH])
            assert values.tobytes() == column[rows].tobytes()
