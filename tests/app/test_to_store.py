"""A result as a store."""

import numpy as np
import pytest
from click.testing import CliRunner

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import cli

PAIRS = """SELECT {}, d.pos, d.a - h.a AS v FROM tokens d JOIN tokens h
    ON h.sentence_id = d.sentence_id AND h.position = 0 WHERE d.position > 0
    ORDER BY d.position, d.token_id"""


def column(ds, name):
    return ds.sql(f"SELECT {name} FROM tokens ORDER BY token_id").to_pandas().iloc[:, 0].tolist()


def values(ds, layer):
    return ds.to_xarray(layer, columns=[])[layer].to_numpy()


@pytest.mark.parametrize("place", ["d.token_id", "d.sentence_id", "d.token_id AS last_token"])
def test_pairs_keep_their_sentence_and_its_split(planted, tmp_path, monkeypatch, place):
    monkeypatch.setattr("actstore._results.result.HELD_BYTES", 0)
    monkeypatch.setattr("actstore.queries.sql.run.answer.MAX_BATCH_ROWS", 200)
    result = planted.ds.sql(PAIRS.format(place))
    pairs = result.to_store(tmp_path / "s")
    assert not result._complete
    tokens = planted.tokens.query("position > 0").sort_values("position", kind="stable")
    a = planted.layers["a"].astype(np.float32)
    np.testing.assert_array_equal(values(pairs, "v"), a[tokens.index] - a[tokens.sentence_id * 6])
    for name in ("sentence_id", "split", "pos"):
        assert column(pairs, name) == tokens[name].tolist()
    if place == "d.token_id":
        assert column(pairs, "original_token_id") == tokens.index.tolist()


def test_a_probe_cannot_learn_a_group_by_heart(tmp_path, real_tiles):
    """Each item has a random label and a unit of its own, in four sentences."""
    item, labels = np.arange(400) % 100, np.random.default_rng(0).permutation(100) % 2
    with actstore.create(tmp_path / "s") as writer:
        tokens = {"sentence_id": np.arange(400), "item": item, "y": labels[item] == 1}
        writer.append(tokens, {"c": np.eye(100)[item]})
    result = actstore.open(tmp_path / "s").sql("FROM tokens")
    leaky, grouped = result.to_store(tmp_path / "a"), result.to_store(tmp_path / "b", group="item")
    assert column(grouped, "sentence_id") == item.tolist()
    assert column(grouped, "original_sentence_id") == list(range(400))
    scores = [ds.probe("c", "y").to_pandas()["test"][0] for ds in (leaky, grouped)]
    assert scores[0] == 1 and scores[1] < 0.8


def test_the_rows_keep_the_columns_of_their_sentences(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        sentences = {"sentence_id": [0, 1, 2], "record_id": [7, 7, 8], "last_token": [1, 3, 5]}
        writer.append({"sentence_id": np.arange(6) // 2}, {"c": np.eye(6)}, sentences=sentences)
    query = "SELECT token_id, c FROM tokens WHERE token_id IN (1, 4, 5) ORDER BY 1 DESC"
    rows = actstore.open(tmp_path / "s").sql(query).to_store(tmp_path / "t")
    assert column(rows, "record_id") == [8, 8, 7]
    kept = rows.sql("FROM sentences").to_arrow().to_pydict()
    assert kept == {"sentence_id": [0, 2], "record_id": [7, 8]}


def test_word_types_are_independent_and_unplaced_tokens_get_a_warning(planted, tmp_path):
    query = "SELECT word, count(*) AS value, avg(b) AS b, max(b) > 0 AS up FROM tokens GROUP BY 1"
    words = planted.ds.sql(query + " ORDER BY word").to_store(tmp_path / "w", dtype="float16")
    groups = [planted.layers["b"][rows] for rows in planted.tokens.groupby("word").indices.values()]
    np.testing.assert_allclose(values(words, "b"), [g.mean(axis=0) for g in groups], atol=2e-3)
    np.testing.assert_array_equal(values(words, "up"), [g.max(axis=0) > 0 for g in groups])
    assert column(words, "original_value") == list(map(len, groups))
    assert column(words, "sentence_id") == list(range(10))
    assert words.info()["provenance"]["query"]["sql"].startswith(query)
    with pytest.warns(ActstoreWarning, match="select sentence_id or token_id too"):
        planted.ds.sql("SELECT pos, a FROM tokens LIMIT 9").to_store(tmp_path / "t")


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("SELECT word FROM tokens", {}, "no vectors"),
        ("SELECT avg(a) FROM tokens", {}, "needs a name"),
        ("SELECT a, pos, word AS POS FROM tokens", {}, "several columns named 'pos'"),
        ("SELECT a FROM tokens LIMIT 0", {}, "no rows"),
        ("SELECT a, pos FROM tokens", {"group": "poss"}, "Did you mean 'pos'"),
        ("SELECT a, token_id + 599 AS token_id FROM tokens LIMIT 2", {}, "token_id 600"),
        ("SELECT a * 1e4 AS a FROM tokens LIMIT 2", {"dtype": "float16"}, "overflows float16"),
    ],
)
def test_a_refusal_leaves_nothing(planted, tmp_path, query, options, message):
    with pytest.raises(ActstoreError, match=message):
        planted.ds.sql(query).to_store(tmp_path / "s", **options)
    assert not (tmp_path / "s").exists()


def test_the_command_replaces_a_store_only_if_told_and_never_its_source(planted, tmp_path):
    def run(limit, path, *options):
        query = f"SELECT token_id, b FROM tokens LIMIT {limit}"
        arguments = ["sql", str(planted.ds.path), query, "--to-store", str(path), *options]
        return CliRunner().invoke(cli, arguments).exit_code, len(actstore.open(path))

    assert run(5, tmp_path / "s") == (0, 5)
    assert run(7, tmp_path / "s") == (1, 5)
    assert run(7, tmp_path / "s", "--overwrite") == (0, 7)
    assert run(7, planted.ds.path, "--overwrite") == (1, 600)
