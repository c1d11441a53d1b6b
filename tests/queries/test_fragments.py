"""Filters, targets and keys as people type them, and the errors that they get."""

import numpy as np
import pyarrow as pa
import pytest

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.common.errors import DamageError, warn
from helpers.oracle import assert_same

SPELLINGS = ["WHERE {}", "where\n{} ;", "{} -- it's this; or that", "/* a */ {}; -- b\n"]
# One for each way in which a filter reaches DuckDB.
ANALYSES = {
    "mean": lambda ds, where: ds.mean("u", where=where),
    "correlate": lambda ds, where: ds.correlate("u", "depth", where=where),
    "top_tokens": lambda ds, where: ds.top_tokens("u", 0, where=where),
    "trace": lambda ds, where: ds.trace("u[0]", where=where),
    "profile": lambda ds, where: ds.profile("u[0]", "depth", where=where),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_a_filter_and_a_key(data, spelling):
    condition = "pos = 'NN' OR word = '--;'"
    found = data.dataset.mean("u", by="depth; -- c", where=spelling.format(condition)).to_arrow()
    expected = f"""SELECT depth, count(u), EACH(4: avg(u[#]) :) FROM tokens WHERE {condition}
        GROUP BY 1 ORDER BY 1"""
    assert_same(found, data.expected(expected), ordered=True)
    assert found.column_names == ["depth", "n", "mean"]


@pytest.mark.parametrize("name", ANALYSES)
def test_each_analysis_reads_a_filter_alike(data, name):
    plain, typed = (
        ANALYSES[name](data.dataset, where).to_arrow()
        for where in ("pos = 'NN'", "WHERE pos = 'NN'; -- nouns")
    )
    assert len(plain)
    assert_same(typed, plain, ordered=True)


@pytest.mark.parametrize("name", ["mean", "top_tokens"])
@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("WHERE", "one SQL expression"),
        ("-- nothing", "one SQL expression"),
        ("depth > 1; depth < 3", "one SQL expression"),
        ("depth > 1 ORDER BY 1", "one SQL expression"),
        ("pos = 'NN", "not closed"),
        ('pos = "NN"', "single quotes: 'NN'"),
        ("dpth > 1", "depth"),
        ("word", "Could not convert"),
        ("u > 0", "vector"),
    ],
)
def test_a_faulty_filter(data, name, where, message):
    with pytest.raises(ActstoreError, match=message) as raised:
        ANALYSES[name](data.dataset, where).to_arrow()
    assert "__" not in str(raised.value)


@pytest.mark.parametrize("target", ["word", "1 / (depth - depth)", "c", "sum(depth)", "[depth]"])
@pytest.mark.parametrize("name", ["correlate", "profile"])
def test_a_faulty_target_is_named_as_it_was_typed(data, name, target):
    calls = {"correlate": ("u", target), "profile": (target, "depth")}
    with pytest.raises(ActstoreError) as raised:
        getattr(data.dataset, name)(*calls[name]).to_arrow()
    assert "__" not in str(raised.value)


def test_a_key_keeps_its_collation(data):
    key, where = "word COLLATE NOCASE", "lower(word) = 'the'"
    (count,) = data.expected(f"SELECT count(u) FROM tokens WHERE {where} GROUP BY {key}")[0]
    assert data.dataset.mean("u", by=key, where=where).to_arrow()["n"].to_pylist() == [
        count.as_py()
    ]
    bars = data.dataset.histogram("u", 0, by=f"{key} AS w", where=where).to_pandas()
    assert bars.w.nunique() == 1


def test_a_corpus_filter(tmp_path):
    (tmp_path / "t.txt").write_text("a b\nc\nd e f\n")
    for number, spelling in enumerate(SPELLINGS):
        where = spelling.format("length > 1")
        ds = actstore.from_corpus(tmp_path / "t.txt", tmp_path / str(number), where=where)
        assert ds.sql("SELECT word FROM tokens").to_arrow()[0].to_pylist() == list("abdef")
    with pytest.raises(ActstoreError, match="single quotes: 'c'"):
        actstore.from_corpus(tmp_path / "t.txt", tmp_path / "s", where='text = "c"')


def test_messages_hold_no_terminal_escapes(tmp_path):
    word, shown = "\x1b[31m\u202ered\r", r"\x1b[31m\u202ered\r"
    with actstore.create(tmp_path / "s") as writer:
        writer.append({"word": [word]})
    with pytest.raises(ActstoreError) as raised:
        actstore.open(tmp_path / "s").sql("SELECT word::INT FROM tokens")
    assert shown in str(raised.value)
    assert shown in str(DamageError(word, "is missing", "Copy it again."))
    with pytest.warns(ActstoreWarning) as warned:
        warn(f"{word}\nnext")
    assert str(warned[0].message) == f"{shown}\nnext"


@pytest.mark.parametrize("documents", [[None] * 6, [None, None, None, 1, 1, 1]])
def test_context_where_document_id_is_null(tmp_path, documents):
    tokens = {
        "document_id": pa.array(documents, pa.int64()),
        "sentence_id": np.array([0, 0, 0, 1, 1, 2]),
        "word": list("abcdef"),
    }
    with actstore.create(tmp_path / "s") as writer:
        writer.append(tokens)
    found = actstore.open(tmp_path / "s").sql("SELECT context(token_id) FROM tokens").to_arrow()
    assert found[0].to_pylist() == ["[a] b c", "a [b] c", "a b [c]", "[d] e", "d [e]", "[f]"]
