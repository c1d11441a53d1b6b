"""The table `attention`, against plain DuckDB on a long table from a plain forward pass."""

import duckdb
import pyarrow as pa
import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from helpers import tiles
from helpers.attention import TEXTS, WORDS, make_model, make_tokenizer, plain_attention
from helpers.oracle import assert_same, run_query
from helpers.stores import write

EACH = "GROUP BY token_id, layer, unit"
FIRST = "QUALIFY row_number() OVER (PARTITION BY token_id, layer, unit ORDER BY value DESC)"
# Only each head's heaviest weights are read for these.
BEST = [
    f"SELECT token_id, layer, unit, arg_max(key_id, value) FROM attention {EACH}",
    f"SELECT token_id, layer, unit, max_by(key_id, value), max(value) FROM attention {EACH}",
    f"""SELECT token_id, layer, unit, arg_max(key_id, value) FROM attention
        WHERE key_id IS DISTINCT FROM token_id {EACH}""",
    """WITH best AS (SELECT token_id, deprel, head, layer, unit, arg_max(key_id, value) AS found
        FROM attention WHERE key_id <> token_id GROUP BY ALL)
        SELECT deprel, layer, unit, avg((found = head)::INT) FROM best GROUP BY ALL""",
    "SELECT deprel, max(a.value), min(word) FROM attention a WHERE a.key_id < head GROUP BY 1",
    f"SELECT * FROM attention WHERE unit = 2 {FIRST} = 1",
    f"SELECT word, key_id FROM attention WHERE key_id IS NOT NULL {FIRST} = 1",
    f"""SELECT token_id, max(value) * 2, arg_max(key_id, value) AS key_id FROM attention
        WHERE key_id IS NOT NULL {EACH} HAVING max(value) > 0.2""",
    """SELECT token_id, layer, arg_max(key_id, value) FROM attention WHERE key_id <> token_id
        GROUP BY 1, 2""",
    """SELECT token_id, unit, max(value) FROM attention WHERE key_id > 1 AND layer = 'block1'
        GROUP BY ROLLUP (token_id, unit)""",
    """SELECT token_id AS t, max(value), any_value(word) FROM attention
        WHERE key_id > 1 AND layer = 'block1' AND unit = 3 AND t < 20 GROUP BY t""",
    """SELECT token_id, key_id FROM attention WHERE key_id <> token_id
        QUALIFY row_number() OVER (PARTITION BY token_id, layer ORDER BY value DESC) = 1""",
]
OTHERS = [
    "SELECT * FROM attention",
    "SELECT layer, unit, sum(value) FROM attention WHERE key_id = head GROUP BY ALL",
    "SELECT count(*), count(key_id) FROM attention WHERE layer = 'block1' AND unit IN (0, 3)",
    "SELECT word, value FROM attention WHERE key_id IS NULL AND (layer, unit) = ('block0', 1)",
    "SELECT word, key_id FROM attention WHERE key_id = head + unit OR value > 0.4",
    "SELECT key_id - token_id AS gap, avg(value) FROM attention WHERE gap IN (-1, 1) GROUP BY gap",
    """SELECT k.word, sum(a.value) FROM attention a LEFT JOIN tokens k ON k.token_id = a.key_id
        WHERE a.key_id IS DISTINCT FROM k.head GROUP BY ALL""",
    """SELECT t.word, count(a.value) FROM tokens t LEFT JOIN attention a
        ON a.key_id = t.token_id AND a.value > 0.3
        WHERE a.key_id IS NULL OR a.key_id > 5 GROUP BY ALL""",
    """SELECT a.unit, corr(a.value, b.value) FROM attention a JOIN attention b
        USING (token_id, key_id, unit)
        WHERE a.layer = 'block0' AND b.layer = 'block1' AND key_id > 2 GROUP BY 1""",
    """SELECT a.token_id, arg_max(a.key_id, b.value) FROM attention a, attention b
        WHERE a.token_id = b.token_id AND a.key_id = 9 AND a.unit = 1 AND b.unit = 0 GROUP BY 1""",
    """SELECT word, (SELECT max(value) FROM attention a WHERE a.key_id = t.token_id AND unit = 1)
        FROM tokens t""",
    """SELECT sum(value) FROM attention
        WHERE key_id IN (SELECT token_id FROM tokens WHERE word = 'cat')""",
    f"SELECT token_id, layer, unit, arg_max(key_id, value), count(*) FROM attention {EACH}",
    f"SELECT token_id, layer, unit, max(value), min(value) FROM attention {EACH}",
    f"SELECT token_id, layer, unit, arg_max(key_id, value, 2) FROM attention {EACH}",
    f"SELECT token_id, layer, unit, arg_max(key_id, value) FROM attention WHERE value < 0.1 {EACH}",
    "SELECT unit, max(value) FILTER (key_id = head) FROM attention GROUP BY 1",
    "SELECT key_id, max(value) FROM attention GROUP BY 1",
    "SELECT layer, max(value), max(token_id, 30) FROM attention GROUP BY 1",
    "SELECT *, max(value) FROM attention WHERE unit = 0 GROUP BY ALL",
    f"SELECT token_id, value FROM attention {FIRST} = 2",
    """SELECT key_id AS k, value FROM attention
        QUALIFY row_number() OVER (PARTITION BY k ORDER BY value DESC) = 1""",
    """SELECT token_id, value FROM attention
        QUALIFY row_number() OVER (PARTITION BY token_id ORDER BY value) = 1""",
    "FROM (PIVOT (SELECT layer, unit, value FROM attention) ON layer USING max(value)) ORDER BY 1",
    "SELECT count(*) FROM query_table('attention')",
    "WITH attention AS (SELECT 1 AS key_id, 2 AS value) FROM attention WHERE key_id = 1",
    "WITH attention AS (FROM attention WHERE unit = 1) FROM attention WHERE key_id = 4",
]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    path, first = tmp_path_factory.mktemp("attention") / "s", 0
    with actstore.create(path) as writer:
        for number, words in enumerate(WORDS):
            size = len(words)
            tokens = {
                "sentence_id": [number] * size,
                "word": words,
                "head": pa.array([None] + [first + n // 2 for n in range(1, size)], pa.int64()),
                "deprel": ["det", "obj", "nsubj"] * (size // 3) + ["punct"] * (size % 3),
            }
            writer.append(tokens, sentences={"sentence_id": [number], "text": [TEXTS[number]]})
            first += size
    model, tokenizer = make_model("bert", attn_implementation="eager"), make_tokenizer(True)
    dataset = actstore.open(path).capture(model, attention="block*", tokenizer=tokenizer)
    plain, rows = duckdb.connect(), [(*p, w) for p, w in plain_attention(model, tokenizer).items()]
    names = "layer", "unit", "token_id", "key_id", "value"
    plain.register("weights", pa.table([*zip(*rows, strict=True)], names=names))
    plain.from_arrow(dataset.sql("FROM tokens").to_arrow()).create("tokens")
    plain.execute(
        "CREATE TABLE attention AS SELECT tokens.*, layer, unit, key_id, value::FLOAT AS value "
        "FROM tokens JOIN weights USING (token_id)"
    )
    return dataset, plain


@pytest.mark.parametrize("query", BEST + OTHERS, ids=range(len(BEST + OTHERS)))
def test_against_duckdb(query, stores, monkeypatch):
    dataset, plain = stores
    expected = plain.sql(query).to_arrow_table()
    for width in (3, 1) if query in BEST else (1,):  # with 1, a token's keys make several slices
        tiles.change(monkeypatch, tile_units=width)
        actual = run_query(dataset.path, query, True)
        assert len(expected) and actual.schema == expected.schema
        assert_same(actual, expected, ordered=False)
    if query in BEST:
        details = dataset.sql(f"EXPLAIN {query}").to_pandas().detail
        assert details.str.contains("heaviest").all()


def test_columns_of_sentences_and_parameters(stores):
    query = "SELECT * FROM attention WHERE text = $text AND key_id = $key AND layer = $layer"
    found = stores[0].sql(query, params={"text": "Go", "key": 9, "layer": "block1"}).to_pandas()
    assert sorted(found.unit) == [0, 1, 2, 3] and "text" not in found


def test_a_users_table_takes_precedence(stores):
    tables = {"Attention": {"key_id": [1, 2], "layer": ["x", "y"]}}
    found = stores[0].sql("SELECT layer FROM attention WHERE key_id = 2", tables=tables)
    assert found.to_arrow().to_pydict() == {"layer": ["y"]}


def test_mistakes(stores, tmp_path):
    with pytest.raises(ActstoreError, match="Unknown layer of attention 'block2'"):
        stores[0].sql("FROM attention WHERE layer = 'block2'").to_arrow()
    with pytest.warns(ActstoreWarning, match="Heads count from 0, and block0 has 4"):
        assert not len(stores[0].sql("FROM attention WHERE unit = 4").to_arrow())
    with pytest.raises(ActstoreError, match="capture with --attention"):
        actstore.open(write(tmp_path / "s")).sql("FROM attention").to_arrow()
