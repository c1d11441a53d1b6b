"""Columns, spans and layers that are added to a finished store."""

import numpy as np
import pandas as pd
import pytest
import torch

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import main
from helpers import tiles
from helpers.models import column, layer

TEXT = ["Ann met New York people", "Go home", "Go home", *(f"w{n} and w{n + 1}" for n in range(60))]
WORDS = [word for line in TEXT for word in line.split()]
VALUES = np.random.default_rng(0).normal(size=(len(WORDS), 4)).astype(np.float32)


@pytest.fixture
def dataset(tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(TEXT))
    return actstore.from_corpus(tmp_path / "corpus.txt", tmp_path / "s", format="text")


def files(dataset):
    return {path: path.read_bytes() for path in dataset.path.rglob("*") if path.is_file()}


def spans(dataset):
    query = "SELECT sentence_id, kind, label, first_token, last_token, depth FROM spans"
    return [tuple(row.values()) for row in dataset.sql(query).to_arrow().to_pylist()]


def test_columns_from_sql_functions_and_arrays(dataset, monkeypatch):
    tiles.change(monkeypatch, row_group_rows=17)  # row groups unlike those of tokens
    dataset.add_layer("h", VALUES).annotate(
        {
            "next": "lead(word) OVER (ORDER BY token_id)",
            "half": "position * 0.5",
            "high": "h[2] > 0",
            "size": lambda words: map(len, words),
            "number": np.arange(len(WORDS)) * 2,
        }
    )
    frame = dataset.sql("SELECT * EXCLUDE h FROM tokens ORDER BY token_id").to_pandas()
    assert column(dataset, "next") == [*WORDS[1:], None]
    assert frame.half.tolist() == (frame.position / 2).tolist()
    assert frame.high.tolist() == (VALUES[:, 2] > 0).tolist()
    assert frame["size"].tolist() == list(map(len, WORDS))
    query = "SELECT word FROM tokens WHERE token_id > 70 AND number < 300 AND high ORDER BY number"
    expected = frame.word[(frame.token_id > 70) & (frame.token_id < 150) & frame.high]
    assert dataset.sql(query).to_pandas().word.tolist() == expected.tolist()
    r = dataset.correlate("h", "size").to_pandas().r
    np.testing.assert_allclose(r, np.corrcoef(frame["size"], VALUES.T)[0, 1:], rtol=1e-6)


def test_only_added_columns_can_be_replaced(dataset):
    dataset.annotate({"a": "1", "b": "2"})
    with pytest.raises(ActstoreError, match="--overwrite"):
        dataset.annotate({"a": "3"})
    with pytest.raises(ActstoreError, match="already has the columns word"):
        dataset.annotate({"word": "3"}, overwrite=True)
    dataset.annotate({"a": "a + b"}, overwrite=True).annotate({"B": "a + b"}, overwrite=True)
    assert set(column(dataset, "(a, b)::VARCHAR")) == {"(3, 5)"}
    assert len(list((dataset.path / "tables").glob("tokens_*"))) == 2


@pytest.mark.parametrize(
    ("table", "on", "expected"),
    [
        ({"token_id": [3, 0], "x": [1, 2]}, None, {0: 2, 3: 1}),
        ({"sentence_id": [1], "position": [1.0], "Word": ["home"], "x": [1]}, None, {6: 1}),
        ({"sentence_id": [2], "x": [1]}, None, {7: 1, 8: 1}),
        ({"word": ["Go", "absent"], "x": [1, 2]}, None, {5: 1, 7: 1}),
        ({"word": WORDS, "x": range(len(WORDS))}, None, {n: n for n in range(len(WORDS))}),
        ({"position": [4], "x": [1]}, "position", {4: 1}),
    ],
)
def test_tables_meet_tokens_by_their_keys(dataset, table, on, expected):
    dataset.annotate(table=pd.DataFrame(table), on=on)
    assert column(dataset, "x") == [expected.get(n) for n in range(len(WORDS))]


def test_words_that_do_not_match_are_reported_and_not_shifted(dataset, tmp_path):
    path = tmp_path / "times.csv"
    path.write_text("sentence_id;position;word;ms\n0;0;Ann;1\n0;1;New;2\n0;9;x;3\n1;0;Go;4\n")
    listing = r"(?s)2 places.*row 2: word is 'New', where token 1 has 'met'.*row 3: no token"
    with pytest.raises(ActstoreError, match=listing):
        dataset.annotate(table=path)
    with pytest.warns(ActstoreWarning, match=listing):
        dataset.annotate(table=path, skip_bad=True)
    assert column(dataset, "ms")[:7] == [1, None, None, None, None, 4, None]
    with pytest.raises(ActstoreError, match="In row 2: word is 'New'"):
        dataset.annotate(table={"word": WORDS[:1] + WORDS[2:], "x": WORDS[1:]}, skip_bad=True)


@pytest.mark.parametrize(
    "place",
    [
        {"first_token": [2, 3], "last_token": [3, 3], "text": ["New York", None]},
        {"sentence_id": [0, 0], "first_position": [2, 3], "last_position": [3, 3]},
        {"sentence_id": [0, 0], "char_start": [8, 12], "char_end": [16, 16]},
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_spans_from_a_table(dataset, tmp_path, place, suffix):
    frame = pd.DataFrame({**place, "label": ["LOC", "LOC"]})
    getattr(frame, f"to_{suffix}")(path := tmp_path / f"spans.{suffix}", index=False)
    dataset.annotate(spans=path, kind="entity").annotate(spans=path, kind="entity")
    assert spans(dataset) == [(0, "entity", "LOC", 2, 3, 0), (0, "entity", "LOC", 3, 3, 1)]
    assert column(dataset, "span_depth(token_id, 'LOC')")[:5] == [0, 0, 1, 2, 0]


def test_spans_that_do_not_fit(dataset):
    table = {"first_token": [0, 4, 1, 999], "last_token": [0, 5, 1, 999], "label": list("abcd")}
    listing = r"(?s)row 2: 4 to 5 is no range.*row 3: its text is 'saw'.*row 4: it is in no"
    with pytest.warns(ActstoreWarning, match=listing):
        dataset.annotate(spans={**table, "text": ["Ann", None, "saw", None]}, skip_bad=True)
    assert spans(dataset) == [(0, "span", "a", 0, 0, 0)]
    with pytest.raises(ActstoreError, match="do not start and end with a word"):
        dataset.annotate(
            spans={"sentence_id": [0], "char_start": [1], "char_end": [3], "label": [1]}
        )


def test_spans_from_a_corpus(dataset, tmp_path):
    (path := tmp_path / "ner.conll").write_text(
        "Go O\nhome O\n\nAnn B-PER\nsaw O\n\nGo O\nhome B-LOC\n\n"
        "Ann B-PER\nmet O\nNew B-LOC\nYork I-LOC\npeople O\n"
    )
    with pytest.warns(ActstoreWarning, match=r"ner\.conll:4: the store has 'Ann saw' nowhere"):
        dataset.annotate(spans=path, skip_bad=True)
    assert [(s[0], *s[2:5]) for s in spans(dataset)] == [
        (0, "PER", 0, 0),
        (0, "LOC", 2, 3),
        (2, "LOC", 8, 8),
    ]


def test_a_layer_from_hdf5(dataset, tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset.add_layer("on_disk", file.create_dataset("x", data=VALUES))
    np.testing.assert_array_equal(layer(dataset, "on_disk"), VALUES)


def test_layers_from_arrays_and_streams(dataset):
    dataset.add_layer("lists", VALUES.tolist()).add_layer("parts", np.array_split(VALUES, 7))
    dataset.add_layer("stream", iter(torch.tensor(VALUES, requires_grad=True).split(50)))
    for name in dataset.layers:
        np.testing.assert_array_equal(layer(dataset, name), VALUES)


def test_rows_indexed_by_token_id_go_to_those_tokens(dataset):
    frame = pd.DataFrame(VALUES).rename_axis("token_id").sample(frac=1, random_state=0)
    words = pd.Series(WORDS).rename_axis("token_id").sort_values()
    backwards = dataset.add_layer("h", VALUES).to_xarray()["h"][::-1]
    dataset.add_layer("by_index", frame).add_layer("by_column", frame.reset_index())
    dataset.add_layer("by_coordinate", backwards).add_layer("gappy", frame.drop(3))
    dataset.add_layer("batches", [frame.sort_index()[:9], frame.sort_index()[9:].reset_index()])
    dataset.annotate({"again": words, "x": backwards[:, 1], "few": words.str.len().loc[[5, 0]]})
    for name in ("by_index", "by_column", "by_coordinate", "batches"):
        np.testing.assert_array_equal(layer(dataset, name), VALUES)
    assert column(dataset, "gappy[2]") == [
        None if n == 3 else value for n, value in enumerate(VALUES[:, 2])
    ]
    assert column(dataset, "again") == WORDS
    assert column(dataset, "x") == VALUES[:, 1].tolist()
    assert column(dataset, "few") == [{0: 3, 5: 2}.get(n) for n in range(len(WORDS))]


def test_other_indexes_must_agree_with_the_order_of_tokens(dataset):
    frame = dataset.sql("SELECT * FROM tokens ORDER BY token_id").to_pandas()
    keyed = frame.set_index(["sentence_id", "position"]).word
    assert column(dataset.annotate({"again": keyed}), "again") == WORDS
    with pytest.raises(ActstoreError, match="sentence_id 62 in row 0, where the store has 0"):
        dataset.annotate({"x": keyed[::-1]})
    with pytest.warns(ActstoreWarning, match="stored by position"):
        dataset.annotate({"x": frame.word.sort_values()})
    by_id = pd.DataFrame(VALUES).rename_axis("token_id")
    for message, values in {
        "several rows for token_id 0": by_id.rename({1: 0}),
        "token_id -1, but": by_id.rename({1: -1}),
        "no whole number": by_id.rename({1: 0.5}),
        "tokens from 0 on": [by_id[9:], by_id[:9]],
    }.items():
        with pytest.raises(ActstoreError, match=message):
            dataset.add_layer("y", values)


def test_a_refused_addition_changes_nothing(dataset):
    def failing():
        yield VALUES[:100]
        raise KeyboardInterrupt

    before = files(dataset.add_layer("h", VALUES))
    mistakes = {
        "has 188 rows, but": lambda: dataset.add_layer("x", VALUES[1:]),
        "have 188 rows, but": lambda: dataset.add_layer("x", [VALUES[1:]]),
        "have at least 190 rows": lambda: dataset.add_layer("x", [VALUES, VALUES[:1]]),
        "have 0 rows": lambda: dataset.add_layer("x", iter([])),
        "already has the layers h": lambda: dataset.add_layer("h", VALUES),
        "only 2 values": lambda: dataset.annotate({"a": "1", "x": [1, 2]}),
        "more than 189 values": lambda: dataset.annotate({"x": range(200)}),
        "a value for each": lambda: dataset.annotate({"x": lambda words: words[1:]}),
        "one value for each token": lambda: dataset.annotate({"x": "unnest([1, 2])"}),
        "is a vector": lambda: dataset.annotate({"x": "h * 2"}),
        "is reserved": lambda: dataset.annotate({"value": "1"}),
        "2 rows for": lambda: dataset.annotate(table={"token_id": [1, 1], "x": [1, 2]}),
        "needs a key": lambda: dataset.annotate(table={"x": [1]}),
        "No row of the table": lambda: dataset.annotate(table={"word": ["?"], "x": [1]}),
        "needs `label`": lambda: dataset.annotate(spans={"start": [1], "end": [2]}),
        "Give something": lambda: dataset.annotate(),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ActstoreError, match=message):
            mistake()
    with pytest.raises(KeyboardInterrupt):
        dataset.add_layer("x", failing())
    assert files(dataset) == before


def test_the_command(dataset, capsys):
    assert (
        main(["annotate", str(dataset.path), "--column", "is_go=nullif(word = 'Go', false)"]) == 0
    )
    assert "2 of 189 tokens have a value" in capsys.readouterr().err
