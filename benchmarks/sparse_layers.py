"""A sparse layer against SciPy's CSR in RAM and DuckDB on a long Parquet table.

The answers are compared. Beyond 2,000,000 tokens the peers are left out, as SciPy needs it all in
RAM, and what counts is our peak memory.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse
from measuring import Process, Run, files, in_turns, show, target

import actstore
from actstore.store.io.cache import cache

TOKENS, UNITS, ACTIVE = 2_000_000, 32_768, 32
BATCH_TOKENS = 1 << 16
TAGS = 17
TOP = 20
MOST_BYTES = 1.5e9
BY_RANK = np.random.default_rng(1).permutation(UNITS).astype(np.int32)  # the commonest unit first
PLANTED = int(BY_RANK[100])  # this unit follows the depth
OURS, SCIPY, DUCKDB = "actstore", "SciPy CSR in RAM", "DuckDB on a long Parquet table"
SCANS = {
    "correlate": "Every feature against a target",
    "mean": "Mean by tag",
    "firing": "Firing counts",
}


def batches(tokens: int = TOKENS) -> Iterator[tuple[pa.Table, scipy.sparse.csr_array]]:
    """Tokens with ACTIVE features each. The one of rank r fires about as often as 1 / (r + 10).

    The ranks are cut into ACTIVE ranges of equal weight, and a token has one feature from each.
    """
    rng = np.random.default_rng(0)
    edges = np.round(np.geomspace(10, UNITS + 10, ACTIVE + 1))
    words = pa.array([f"word{number}" for number in range(20_000)])
    tags = pa.array([f"tag{number:02}" for number in range(TAGS)])
    for start in range(0, tokens, BATCH_TOKENS):
        rows = np.arange(start, min(start + BATCH_TOKENS, tokens))
        ranks = edges[:-1] * (edges[1:] / edges[:-1]) ** rng.random((len(rows), ACTIVE))
        units = np.sort(BY_RANK[np.minimum(ranks, edges[1:] - 1).astype(int) - 10], axis=1)
        depth, word = rng.integers(0, 8, len(rows)), rng.zipf(1.2, len(rows)) % len(words)
        values = rng.standard_exponential(units.shape, np.float32) + np.float32(0.01)
        values += (units == PLANTED) * depth[:, None].astype(np.float32)
        columns = {"sentence_id": rows // 20, "word": words.take(word), "depth": depth}
        starts = np.arange(len(rows) + 1, dtype=np.int32) * ACTIVE
        yield (
            pa.table(columns | {"tag": tags.take(word % TAGS)}),
            scipy.sparse.csr_array((values.ravel(), units.ravel(), starts), (len(rows), UNITS)),
        )


def write_store(path: Path, tokens: int = TOKENS, dtype: str = "float32") -> None:
    """A store with the sparse layer `f`."""
    with actstore.create(path, dtype=dtype) as writer:
        for table, features in batches(tokens):
            writer.append(table, {"f": features})


def write_long_table(path: Path, tokens: int) -> None:
    """A row for each value that is not 0, with its token's columns, to spare DuckDB a join."""
    path.mkdir()
    for number, (table, features) in enumerate(batches(tokens)):
        long = table.select(["depth", "tag"]).take(np.arange(features.nnz) // ACTIVE)
        long = long.append_column("unit", [features.indices]).append_column(
            "value", [features.data]
        )
        pq.write_table(long, path / f"long{number:04}.parquet", row_group_size=122_880)
        pq.write_table(table, path / f"tokens{number:04}.parquet")


def pearson(n: int, y: float, yy: float, x: np.ndarray, xx: np.ndarray, xy: np.ndarray):
    """From plain sums."""
    with np.errstate(invalid="ignore"):
        return (n * xy - x * y) / np.sqrt((n * xx - x * x) * (n * yy - y * y))


def by_unit(table: pa.Table, column: str) -> np.ndarray:
    return np.bincount(table["unit"], np.asarray(table[column], float), UNITS)


class Writer:
    write = staticmethod(write_store)


class Actstore:
    def __init__(self, where: Path | str) -> None:
        self._where, self._dataset = where, actstore.open(where)

    def correlate(self):
        return np.asarray(self._dataset.correlate("f", "depth").to_arrow()["r"])

    def mean(self):
        means = self._dataset.mean("f", by="tag").to_arrow()["mean"]
        return lambda: np.asarray(means.combine_chunks().flatten()).reshape(-1, UNITS)

    def firing(self):
        query = """SELECT unit, count(*) AS n FROM activations WHERE layer = 'f' AND value > 0
            GROUP BY unit"""
        return partial(by_unit, self._dataset.sql(query).to_arrow(), "n")

    def rank(self):
        return self._dataset.rank("f", "depth", top=1).to_arrow()["unit"][0].as_py()

    def top(self, unit: int):
        query = f"""SELECT token_id, value FROM activations WHERE layer = 'f' AND unit = {unit}
            ORDER BY value DESC LIMIT {TOP}"""
        return np.asarray(self._dataset.sql(query).to_arrow()["value"])

    def top_in_context(self, unit: int):
        return np.asarray(self._dataset.top_tokens("f", unit, k=TOP).to_arrow()["value"])

    def top_afresh(self, unit: int):
        """With nothing left of what was fetched before."""
        cache.reset()
        return Actstore(self._where).top(unit)


class SciPy:
    """The tokens' columns are NumPy arrays already, and the tags are numbered."""

    def __init__(self, tokens: int) -> None:
        tables, features = zip(*batches(tokens), strict=True)
        table, self._x = pa.concat_tables(tables), scipy.sparse.vstack(features, "csr")
        self._depth = np.asarray(table["depth"], np.float32)
        self._tags = np.unique(np.asarray(table["tag"]), return_inverse=True)[1]

    def correlate(self):
        x, y, ones = self._x, self._depth, np.ones_like(self._depth)
        squares = scipy.sparse.csr_array((x.data**2, x.indices, x.indptr), x.shape)
        sums = (np.float64(part) for part in (y.sum(), y @ y, ones @ x, ones @ squares, y @ x))
        return pearson(len(y), *sums)

    def mean(self):
        tags = self._tags
        members = scipy.sparse.csr_array(
            (np.ones(len(tags), np.float32), (tags, np.arange(len(tags))))
        )
        return (members @ self._x).toarray() / np.bincount(tags)[:, None]

    def firing(self):
        return (self._x > 0).sum(axis=0)

    def top(self, unit: int):
        return np.sort(self._x[:, [unit]].data)[::-1][:TOP]


class DuckDB:
    def __init__(self, path: Path) -> None:
        self._database = duckdb.connect()
        for name in ("long", "tokens"):
            self._database.read_parquet(str(path / f"{name}*.parquet")).create_view(name)

    def _table(self, query: str) -> pa.Table:
        return self._database.sql(query).to_arrow_table()

    def correlate(self):
        totals = self._database.sql("SELECT count(*), sum(depth), sum(depth * depth) FROM tokens")
        sums = self._table(
            """SELECT unit, sum(value) AS x, sum(value * value) AS xx, sum(value * depth) AS xy
            FROM long GROUP BY unit"""
        )
        return pearson(
            *map(float, totals.fetchall()[0]), *(by_unit(sums, c) for c in ("x", "xx", "xy"))
        )

    def mean(self):
        table = self._table(
            """SELECT tag, unit, total / n AS mean
            FROM (SELECT tag, unit, sum(value) AS total FROM long GROUP BY ALL)
            JOIN (SELECT tag, count(*) AS n FROM tokens GROUP BY tag) USING (tag)"""
        )

        def dense():
            places = np.unique(np.asarray(table["tag"]), return_inverse=True)[1], table["unit"]
            return scipy.sparse.coo_array((table["mean"], places), (TAGS, UNITS)).toarray()

        return dense

    def firing(self):
        query = "SELECT unit, count(*) AS n FROM long WHERE value > 0 GROUP BY unit"
        return partial(by_unit, self._table(query), "n")


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in files(path))


def row_bytes(path: Path) -> int:
    """Those of the layer without its index by feature."""
    return (
        actstore.open(path).sql("EXPLAIN SELECT avg(f) FROM tokens").to_arrow()["bytes"][0].as_py()
    )


def write(folder: Path, tokens: int, dtype: str) -> Path:
    path = folder / f"{dtype}-{tokens}.acts"
    if not path.exists():
        with Process(Writer) as writer:
            run = writer.run("write", path, tokens, dtype)
        show(f"Generating and writing, {dtype}", {OURS: run})
        target("GB of memory", run.peak / 1e9, MOST_BYTES / 1e9)
    most, entries = {"float32": 8, "float16": 6}[dtype], tokens * ACTIVE
    rows = row_bytes(path)
    print(f"\nOn disk, {dtype}")
    target("bytes for each value", rows / entries, most)
    target("and for the index by feature", (size(path / "layers.zarr") - rows) / entries, most)
    return path


def scans(contenders: dict[str, Process], repeats: int) -> None:
    for task, title in SCANS.items():
        runners = {name: partial(process.run, task) for name, process in contenders.items()}
        show(f"{title}: first query", first := in_turns(runners, 1))
        show(f"{title}: repeated", runs := in_turns(runners, repeats))
        ours = runs.pop(OURS)
        for name, run in runs.items():  # SciPy adds up in float32
            close = {"rtol": 1e-3, "atol": 1e-4} if name == SCIPY else {"rtol": 1e-6, "atol": 1e-8}
            np.testing.assert_allclose(ours.answer, run.answer, **close, err_msg=name)
            claim = "a fifth of DuckDB's time" if name == DUCKDB else "less time than SciPy"
            target(claim, ours.seconds, run.seconds / (5 if name == DUCKDB else 1))
        target("GB of memory", max(ours.peak, first[OURS].peak) / 1e9, MOST_BYTES / 1e9)
    run = contenders[OURS].run("rank")
    show("Ranking, with intervals", {OURS: run})
    assert run.answer == PLANTED
    target("GB of memory", run.peak / 1e9, MOST_BYTES / 1e9)


def tops(contenders: dict[str, Process], path: Path, repeats: int) -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from helpers.servers import http_server

    ours, layer_bytes = contenders[OURS], row_bytes(path)
    with http_server(path.parent) as server, Process(Actstore, f"{server.url}/{path.name}") as web:
        for kind, unit in {"the commonest": BY_RANK[0], "a typical": BY_RANK[500]}.items():
            runners = {
                OURS: partial(ours.run, "top", unit),
                "over HTTP, nothing cached": partial(web.run, "top_afresh", unit),
                "with the words around each": partial(ours.run, "top_in_context", unit),
            }
            if SCIPY in contenders:
                runners[SCIPY] = partial(contenders[SCIPY].run, "top", unit)
            server.log.clear()
            in_turns(runners, 1)
            sent = server.sent("layers.zarr") / layer_bytes, server.sent("tables")
            runs: dict[str, Run] = in_turns(runners, repeats)
            show(f"Top {TOP} of {kind} feature", runs)
            for name, run in runs.items():
                np.testing.assert_equal(run.answer, runs[OURS].answer, err_msg=name)
            for name in list(runs)[:2]:
                target(f"seconds, {name}", runs[name].seconds, 0.1)
            target("part of the layer that is sent", sent[0], 0.02)
            print(f"  and {sent[1] / 1e6:.1f} MB of the table of tokens")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=TOKENS)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="keep the data here, and use what is there")
    options = parser.parse_args()
    tokens = options.tokens
    print(f"{tokens:,} tokens x {UNITS:,} features, of which {ACTIVE} fire on each token")
    with tempfile.TemporaryDirectory() as temporary, ExitStack() as stack:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        path = write(folder, tokens, "float32")
        makers = {OURS: (Actstore, path)}
        if tokens <= TOKENS:
            write(folder, tokens, "float16")
            if not (long := folder / f"long-{tokens}").exists():
                write_long_table(long, tokens)
            makers |= {SCIPY: (SciPy, tokens), DUCKDB: (DuckDB, long)}
        contenders = {name: stack.enter_context(Process(*how)) for name, how in makers.items()}
        scans(contenders, options.repeats)
        tops(contenders, path, options.repeats)


if __name__ == "__main__":
    main()
