"""Padded batches of sentences, and the columns of batches."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import actstore
from actstore import ActstoreError
from actstore.store.reader import Store
from actstore.store.write.add_layer import add_layer

COLUMNS = ["head", "pos", "score", "label", "position > 1 AS late"]


@pytest.fixture(scope="module")
def treebank(tmp_path_factory, tiny_tiles):
    """`x` is dense and has a gap, `f` is sparse, and `p` holds only the nouns."""
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("treebank") / "s"
    lengths = rng.integers(1, 10, 41)
    owner, rows = np.arange(41).repeat(lengths), lengths.sum()
    first, place = (lengths.cumsum() - lengths)[owner], rng.integers(-1, lengths[owner])
    tokens = pd.DataFrame({"sentence_id": 500 - owner, "position": np.arange(rows) - first})
    tokens["head"] = pd.Series(first + place, dtype="Int64").mask(place < 0)
    tokens["pos"] = rng.choice(["N", "V", "A", None], rows)
    tokens["score"] = np.where(rng.random(rows) < 0.2, np.nan, rng.integers(0, 9, rows) / 2)
    x = rng.normal(size=(rows, 4)).astype(np.float32)
    layers = {"x": x.copy(), "f": x.clip(0), "p": np.where(tokens[["pos"]] == "N", x, np.nan)}
    layers["x"][17, 2] = np.nan
    with actstore.create(path) as writer:
        sentences = {"sentence_id": 500 - np.arange(41), "label": np.arange(41) % 3}
        stored = {"x": layers["x"], "f": sparse.csr_array(layers["f"])}
        writer.append(tokens, stored, sentences=sentences)
    nouns = np.flatnonzero(tokens.pos == "N")
    add_layer(Store(path), "p", [x[nouns]], "float32", {}, False, token_ids=nouns)
    columns = {
        "head": np.where(place < 0, -100, place),
        "pos": tokens.pos.map({"A": 0, "N": 1, "V": 2}).fillna(-100).to_numpy(),
        "score": tokens.score.to_numpy(),
        "label": owner % 3,
        "late": (tokens.position > 1).to_numpy(int),
    }
    return SimpleNamespace(ds=actstore.open(path), tokens=tokens, layers=layers, columns=columns)


@pytest.mark.parametrize("layers", ["xf", "p"])
def test_each_sentence_comes_once_and_whole(treebank, monkeypatch, layers):
    monkeypatch.setattr("actstore.queries.export.batches.BUFFER_BYTES", 5000)
    tokens, where = treebank.tokens, "label < 2 AND position <> 1"
    batches = treebank.ds.sentence_batches(list(layers), 4, columns=COLUMNS, where=where)
    usable = (treebank.columns["label"] < 2) & (tokens.position != 1).to_numpy()
    usable &= ~np.isnan(treebank.layers[layers[0]]).any(axis=1)
    assert batches.classes == {"pos": ["A", "N", "V"]}
    seen = []
    for batch in batches:
        ids = batch["token_id"].numpy()
        mask = usable[ids] & (ids >= 0)
        np.testing.assert_array_equal(batch["mask"], mask)
        for row in ids:
            seen.append(tokens.sentence_id[row[0]])
            own = tokens.index[tokens.sentence_id == seen[-1]].tolist()
            assert row.tolist() == own + [-100] * (len(row) - len(own))
        for name, values in treebank.columns.items():
            padding = np.nan if name == "score" else -100
            np.testing.assert_array_equal(batch[name], np.where(ids < 0, padding, values[ids]))
        for name in layers:
            expected = np.where(mask[..., None], treebank.layers[name][ids], 0)
            assert batch[name].is_sparse == (name == "f")
            np.testing.assert_array_equal(batch[name].to_dense(), expected)
    assert sorted(seen) == sorted(set(tokens.sentence_id[usable]))
    assert len(batches) == -(-len(seen) // 4)


def test_workers_share_an_epoch_whose_order_the_epoch_decides(treebank, monkeypatch):
    batches = treebank.ds.sentence_batches("f", 3)

    def epoch(number):
        batches.set_epoch(number)
        found = []
        for worker in range(3):
            info = SimpleNamespace(id=worker, num_workers=3)
            monkeypatch.setattr("actstore.queries.export.batches.get_worker_info", lambda i=info: i)
            found += [first for batch in batches for first in batch["token_id"][:, 0].tolist()]
        return found

    assert epoch(0) == epoch(0) != epoch(1)
    assert sorted(epoch(1)) == treebank.tokens.query("position == 0").index.tolist()


def test_sentences_are_read_by_their_ids(treebank, tiles_read):
    batches, tokens = treebank.ds.sentence_batches("x", where="label = 0"), treebank.tokens
    rows = [tokens.index[tokens.sentence_id == number] for number in (470, 500)]
    tiles_read.clear()
    np.testing.assert_array_equal(batches.read(470)["x"][0], treebank.layers["x"][rows[0]])
    assert {band for _, band, _ in tiles_read} == set(rows[0] // 8)
    assert batches.read([470, 500])["token_id"][:, 0].tolist() == [rows[0][0], 0]
    for stray in (499, "470", []):
        with pytest.raises(ActstoreError, match="0 sentences of these batches"):
            batches.read(stray)


def test_token_batches_have_columns_whose_classes_ignore_the_filter(treebank):
    (batch,) = treebank.ds.batches("f", columns=["pos", "label"], where="pos = 'V'")
    assert set(batch["pos"].tolist()) == {2}
    np.testing.assert_array_equal(batch["label"], treebank.columns["label"][batch["token_id"]])


def test_a_head_that_is_no_token_id_is_refused(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"sentence_id": [0, 0, 1, 1], "head": [1, 1, 0, 0]}, {"x": np.eye(4)})
    ds = actstore.open(tmp_path / "s")
    with pytest.raises(ActstoreError, match="Token 2 has the head 0"):
        list(ds.sentence_batches("x", columns="head"))
    assert ds.sentence_batches("x", columns="head + 0 AS head").read(0)["head"].tolist() == [[1, 1]]
    with pytest.raises(ActstoreError, match="already has a column 'mask'"):
        ds.sentence_batches("x", columns="head AS mask")
