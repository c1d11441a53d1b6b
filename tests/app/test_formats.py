"""Answers with types that Python, pandas or Parquet cannot hold."""

import csv
import io
import json

import duckdb
import pyarrow.parquet as pq
import pytest

import actstore
from actstore._results.formats import write

INTERVALS = ["INTERVAL 14 MONTH + INTERVAL 90 SECOND", "[INTERVAL 1 DAY]", "{'a': INTERVAL 1 HOUR}"]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    path = tmp_path_factory.mktemp("formats") / "s"
    with actstore.create(path) as writer:
        writer.append({"word": ["a"]})
    return actstore.open(path)


def written(result, format):
    out = io.BytesIO()
    write(result, out, format, raw=False, max_rows=5)
    return out.getvalue()


def as_text(value):
    return duckdb.sql(f"SELECT ({value})::VARCHAR").fetchall()[0][0]


@pytest.mark.parametrize("value", [*INTERVALS, "union_value(k := 2)"])
def test_parquet_has_text_for_what_it_cannot_hold(ds, value):
    result = ds.sql(f"SELECT 1 AS n, {value} AS x UNION ALL SELECT 2, NULL ORDER BY n")
    with pytest.warns(actstore.ActstoreWarning, match="'x' is written as text"):
        table = pq.read_table(io.BytesIO(written(result, "parquet")))
    assert table.to_pydict() == {"n": [1, 2], "x": [as_text(value), None]}


@pytest.mark.parametrize("value", [*INTERVALS, r"'a\xFF'::BLOB"])
def test_text_formats_spell_values_as_duckdb_does(ds, value):
    result, expected = ds.sql(f"SELECT {value} AS x"), as_text(value)
    assert json.loads(written(result, "json")) == [{"x": expected}]
    assert list(csv.reader(written(result, "csv").decode().splitlines())) == [["x"], [expected]]
    assert expected in written(result, "table").decode()


@pytest.mark.parametrize("convert", [repr, actstore.Result.to_pandas])
def test_a_date_that_python_cannot_hold(ds, convert):
    with pytest.raises(actstore.ActstoreError, match="Cast it to VARCHAR"):
        convert(ds.sql("SELECT DATE '12000-01-01'"))
