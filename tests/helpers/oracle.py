"""An awkward little store, and plain DuckDB on the same data, materialised."""

import math
import re
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import scipy.sparse

import actstore
from actstore.common.resources import Resources
from actstore.queries.sql.run.query import run
from actstore.store.reader import Store
from actstore.store.write.add_layer import add_layer

ROWS = 150
WIDTHS = {"c": 7, "h": 7, "u": 4}


class Fixture:
    """In c, unit 2 is constant, 4 has many ties, 5 has gaps and 6 is nearly all missing.

    Tokens 13 and 77 have no vectors at all; word, pos and score have NULLs. The share `zeros`
    of the values are 0, and the layers named in `sparse` are stored so. Those in `partial`
    hold only some tokens, each its own.
    """

    def __init__(self, path, dtype="float32", seed=0, zeros=0, sparse="", partial=""):
        rng = np.random.default_rng(seed)
        sentence = np.arange(ROWS) // 6
        words = np.array(["the", "cat", "sat", "The", "a", "=SUM(A1)", "it's", None], object)
        self.tokens = pa.table(
            {
                "sentence_id": sentence,
                "position": np.arange(ROWS) % 6,
                "split": np.where(sentence % 4 == 0, "test", "train"),
                "word": rng.choice(words, ROWS),
                "pos": rng.choice(np.array(["NN", "DT", "VB", None], object), ROWS),
                "depth": rng.integers(0, 5, ROWS).astype(np.int32),
                "score": pa.array(rng.normal(size=ROWS), mask=rng.random(ROWS) < 0.2),
            }
        )
        self.layers = {n: rng.normal(size=(ROWS, w)).astype(dtype) for n, w in WIDTHS.items()}
        for values in self.layers.values() if zeros else ():
            values[rng.random(values.shape) < zeros] = 0
        c = self.layers["c"]
        c[:, 2] = 0.1
        c[:, 4] = c[:, 4].round()
        c[rng.random(ROWS) < 0.3, 5] = np.nan
        c[2:, 6] = np.nan
        for values in self.layers.values():
            values[[13, 77]] = np.nan
        for name in partial:
            self.layers[name][(rng.random(ROWS) < 0.5) | (sentence // 5 == 2)] = np.nan
        ids = np.arange(ROWS // 6)
        sentences = pa.table(
            {"sentence_id": ids, "text": [f"sentence {n}" for n in ids], "good": ids % 3 == 0}
        )
        owner = rng.integers(0, len(ids), 60)
        first = owner * 6 + rng.integers(0, 3, 60)
        spans = pa.table(
            {
                "sentence_id": owner,
                "label": rng.choice(["NP", "VP"], 60),
                "first_token": first,
                "last_token": first + rng.integers(0, 4, 60),
            }
        )
        with actstore.create(path, dtype=dtype) as writer:
            layers = {n: as_sparse(v) if n in sparse else v for n, v in self.layers.items()}
            full = {} if partial else layers
            writer.append(self.tokens, full, sentences=sentences, spans=spans)
        for name, values in layers.items() if partial else ():
            held = np.flatnonzero(~np.isnan(self.layers[name]).all(axis=1))
            batches, held = ([values[held]], held) if name in partial else (values, None)
            add_layer(Store(path), name, batches, dtype, {}, False, token_ids=held)
        self.dataset = actstore.open(path)
        self.duckdb = self._materialise(sentences, spans)

    def _materialise(self, sentences, spans):
        metadata = self.tokens.add_column(0, "token_id", pa.array(np.arange(ROWS)))
        tokens, long = metadata, []
        for name, values in self.layers.items():
            rows = [[None if np.isnan(x) else float(x) for x in row] for row in values]
            vectors = [row if any(x is not None for x in row) else None for row in rows]
            tokens = tokens.append_column(name, pa.array(vectors, pa.list_(pa.float32())))
            for unit, column in enumerate(zip(*rows, strict=True)):
                table = metadata.append_column("layer", pa.array([name] * ROWS))
                table = table.append_column("unit", pa.array([unit] * ROWS))
                long.append(table.append_column("value", pa.array(column, pa.float32())))
        tables = {"tokens": tokens, "activations": pa.concat_tables(long)}
        connection = duckdb.connect()
        for name, table in (tables | {"sentences": sentences, "spans": spans}).items():
            connection.from_arrow(table).create(name)
        return connection

    def ours(self, query, pushdown=True):
        return run_query(self.dataset.path, query, pushdown)

    def expected(self, query):
        return self.duckdb.sql(plain(query)).to_arrow_table()

    def check(self, query, oracle=None, same_names=False):
        expected = self.expected(oracle or query)
        ordered = bool(re.search(r"ORDER BY[^()]*(\([^()]*\)[^()]*)*$", query))
        for pushdown in (True, False):
            actual = self.ours(query, pushdown)
            assert_same(actual, expected, ordered, f"{query} ({pushdown=})")
            assert not same_names or actual.column_names == expected.column_names
        return expected


def as_sparse(values):
    return scipy.sparse.csr_array(values.astype(np.float32))  # SciPy has no float16


def run_query(path, query, pushdown):
    batches = run(Store(path), query, Resources.parse(None), pushdown=pushdown)
    return pa.Table.from_batches(list(batches))


def plain(query):
    """Count the layers' subscripts from 1. EACH(7: f(c[#]) :) is [f(c[0]), ..., f(c[6])]."""

    def each(match):
        items = (match[2].replace("#", str(unit)) for unit in range(int(match[1])))
        return f"[{', '.join(items)}]"

    query = re.sub(r"EACH\((\d+): (.*?) :\)", each, query)
    return re.sub(r"\b([chu])\[(\d+)\]", lambda match: f"{match[1]}[{int(match[2]) + 1}]", query)


def rows(table):
    columns = [[_normal(value) for value in column.to_pylist()] for column in table.columns]
    return list(zip(*columns, strict=True))


def _normal(value):
    if isinstance(value, list):
        items = [_normal(item) for item in value]
        return items if any(item is not None for item in items) else None
    return float(value) if isinstance(value, Decimal) else value


def _undefined_as_null(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_undefined_as_null, value))
    return None if isinstance(value, float) and math.isnan(value) else value


def assert_same(actual, expected, ordered, note="", nan_is_null=False):
    left = rows(actual)
    if nan_is_null:
        left = [tuple(_normal(_undefined_as_null(v)) for v in row) for row in left]
    right = [tuple(_normal(_undefined_as_null(v)) for v in row) for row in rows(expected)]
    assert len(left) == len(right), note
    if not ordered:
        for table in (left, right):  # by rounded values first, so that noise does not reorder
            table.sort(key=lambda row: (_sort_key(row, 3), _sort_key(row, 9)))
    for a, b in zip(left, right, strict=True):
        assert _close(a, b), f"{note}\n{a}\n{b}"


def _sort_key(value, digits):
    if isinstance(value, list | tuple):
        return "(" + ",".join(_sort_key(item, digits) for item in value) + ")"
    return repr(round(value, digits) + 0.0 if isinstance(value, int | float) else value)


def _close(a, b):
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_close, a, b))
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-6, abs_tol=2e-7)
    return a == b and type(a) is type(b)
