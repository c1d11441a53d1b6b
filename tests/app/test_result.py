import io

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import actstore
from actstore._results.formats import write
from actstore.queries.sql.run import answer


@pytest.fixture
def dataset(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        words = ["<script>alert(1)</script>"] * 5000
        writer.append({"word": words}, {"x": np.arange(10_000).reshape(-1, 2)})
    return actstore.open(tmp_path / "s")


def test_conversions(dataset):
    result = dataset.sql("SELECT sum(token_id) AS total, max(x) AS top FROM tokens")
    frame = result.to_pandas()
    assert frame.total.dtype == np.int64
    np.testing.assert_array_equal(np.stack(frame.top), [[9998, 9999]])
    assert result.to_arrow().schema.field("top").type == pa.list_(pa.float32(), 2)
    assert pa.table(result).equals(result.to_arrow())
    assert duckdb.sql("SELECT total FROM result").fetchall() == [(sum(range(5000)),)]
    assert (len(result), result.columns) == (1, ["total", "top"])


def test_a_wide_table_is_folded_only_in_a_terminal(dataset, monkeypatch):
    def printed(items, is_terminal):
        out = io.BytesIO()
        out.isatty = lambda: is_terminal
        write(dataset.sql(f"SELECT {items}"), out, "table", raw=None, max_rows=9)
        return [line for line in out.getvalue().decode().splitlines() if "-" not in line]

    monkeypatch.setenv("COLUMNS", "13")
    items = "'a' AS k, 1111 AS x, 2222 AS y, 3333 AS z"
    assert printed(items, True) == ["k     x     y", "a  1111  2222", "", "k     z", "a  3333"]
    assert printed(items, False) == ["k     x     y     z", "a  1111  2222  3333"]
    assert len(printed(f"{items}, 'some context' AS text", True)) == 2


def test_text_stays_text_in_a_notebook(dataset):
    page = dataset.sql('SELECT word AS "<b>" FROM tokens')._repr_html_()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script" not in page
    assert "<b>" not in page
    assert "first 40 of 5,000 rows" in page


def test_a_missing_value_is_not_the_word_null_in_a_notebook(dataset):
    missing, word = (dataset.sql(f"SELECT {x} AS x")._repr_html_() for x in ("NULL", "'NULL'"))
    assert ">NULL</i>" in missing and ">NULL</bdi>" in word


def test_a_latex_table(dataset, tmp_path):
    result = dataset.sql(
        r"""FROM (VALUES ('[a] 5% & $x_1$', -0.25::DOUBLE, -3),
        ('\input{x}~^#<--``', 1.23e-9, NULL)) t(a_word, r, n)"""
    )
    assert result.to_latex(tmp_path / "t.tex") == (tmp_path / "t.tex").read_text()
    assert result.to_latex().splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"a\_word & r & n \\",
        r"\midrule",
        r"{[}a{]} 5\% \& \$x\_1\$ & $-$0.250 & $-$3 \\",
        r"\textbackslash{}input\{x\}\textasciitilde{}\textasciicircum{}\#\textless{}-{}-"
        r"\textasciigrave{}\textasciigrave{} & $1.2 \times 10^{-9}$ & -- \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    assert r"$-$3 & $-$0.25 \\" in result.to_latex(columns="n, r", digits=2)
    with pytest.raises(actstore.ActstoreError, match="Did you mean 'a_word'"):
        result.to_latex(columns=["word"])


def test_a_large_answer_streams(dataset, monkeypatch, tiles_read):
    monkeypatch.setattr("actstore._results.result.HELD_BYTES", 1000)
    monkeypatch.setattr(answer, "MAX_BATCH_ROWS", 100)
    result = dataset.sql("SELECT x FROM tokens")
    assert "(first 40 of at least " in repr(result)
    assert len(tiles_read) < 30  # of 625
    other = dataset.sql("SELECT x[1] AS odd FROM tokens")
    for table in (pa.table(result), pa.table(result), result.to_arrow()):
        assert table["x"].combine_chunks().flatten().to_pylist() == list(range(10_000))
    assert other.to_pandas().odd.tolist() == list(range(1, 10_000, 2))
