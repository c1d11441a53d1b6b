"""Finding single tokens, and showing them in context."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.aliases import Names, UnitNumbers
from actstore.common.arrays import Array, ceil_div
from actstore.common.errors import ActstoreError, whole_number
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.analyses.tally import Tally
from actstore.queries.data import Data
from actstore.queries.engine.executor import on_rows
from actstore.queries.engine.reductions import Top
from actstore.queries.engine.row_job import BLOCK_VALUES, Arrays, Units
from actstore.queries.engine.unit_job import UnitJob
from actstore.queries.selection.rows import Rows, SelectedRows
from actstore.queries.selection.tokens import Block
from actstore.queries.sql.parse.arguments import listed
from actstore.queries.vectors.indexes import indexed_best
from actstore.store.tables.table import ChosenRows

MAX_K = 10_000


def top_tokens(
    data: Data,
    layer: str,
    units: UnitNumbers,
    k: int,
    smallest: bool,
    where: str | None,
    width: int,
) -> pa.Table:
    source, top = data.units(layer, units), Top(whole_number("k", k, 1, MAX_K), not smallest)
    found, ids = _best(data, source, top, where)
    filled = ~np.isnan(found)
    columns = {"unit": source.units[filled.nonzero()[0]], "token_id": ids[filled].astype(np.int64)}
    columns["value"] = found[filled].astype(np.float32)
    return _in_context(data, table_of(columns), width)


def _best(data: Data, source: Units, top: Top, where: str | None) -> tuple[Array, Array]:
    """The values and the ids [unit, rank], with NaN where a unit has too few."""
    if where is None and (find := indexed_best(*source, top.k, top.largest)):
        return find()
    selected = data.select(where).rows(_with_ids)
    job = UnitJob(*source, selected, 1, top, statistics={"values", "ids"})
    data.run(job)
    return job.result("values")[0], job.result("ids")[0]


def outliers(data: Data, layers: Names, k: int, where: str | None, width: int) -> pa.Table:
    sources, k = data.sources(layers), whole_number("k", k, 1, MAX_K)
    rows = data.select(where).rows()
    return _in_context(
        data, stacked([_outliers(data, source, rows, k) for source in sources]), width
    )


def _outliers(data: Data, source: Units, rows: Rows, k: int) -> pa.Table:
    best: Arrays = np.empty(0), np.empty(0, np.int64)

    def every_norm() -> Iterator[Array]:
        nonlocal best
        for found in data.collect(source, rows, _norms_and_ids):
            best = _merged(best, found, k)
            yield found[0]

    (median,) = Tally(every_norm(), data.resources).quantiles([0.5])
    norms, ids = best
    columns = {"layer": source.layer.name, "token_id": ids, "norm": norms}
    pieces = np.array_split(
        ids, min(ceil_div(len(ids) * len(source.units), BLOCK_VALUES), len(ids))
    )
    peaks = stacked([table_of(on_rows(source, some, _peaks)) for some in pieces])
    columns |= {"ratio": norms / (median or np.nan), "unit": peaks["unit"], "value": peaks["value"]}
    return table_of(columns)


def nearest_tokens(
    data: Data, layer: str, token_id: int | Iterable[int], k: int, where: str | None, width: int
) -> pa.Table:
    source, k = data.units(layer), whole_number("k", k, 1, MAX_K)
    last = data.store.manifest.rows - 1
    asked = np.array([whole_number("token_id", n, 0, last) for n in listed(token_id) or [-1]])
    vectors = on_rows(source, asked, np.asarray)
    if len(bad := asked[~(_norms(vectors) > 0)]):
        raise ActstoreError(
            f"Token {bad[0]} has a missing or zero vector in {source.layer.name}, and so no cosine "
            "with any other. Choose another token."
        )
    step = functools.partial(_nearest, asked, vectors / _norms(vectors)[:, None], k)
    parts = data.collect(source, data.select(where).rows(), step)
    nothing: Arrays = np.empty((0, len(asked))), np.empty((0, len(asked)), np.int64)
    cosines, ids = (
        found.T for found in functools.reduce(functools.partial(_merged, k=k), parts, nothing)
    )
    filled = cosines > -np.inf
    columns = {"query": asked[filled.nonzero()[0]], "token_id": ids[filled]}
    columns["cosine"] = np.clip(cosines[filled], -1, 1)
    return _in_context(data, table_of(columns), width)


def _with_ids(block: Block) -> SelectedRows:
    return SelectedRows.of(block.rows, targets=block.rows.astype(np.float64))


def _norms_and_ids(block: Any, selected: SelectedRows) -> Arrays:
    return _norms(block), selected.rows


def _peaks(vectors: Array) -> dict[str, Array]:
    unit = np.abs(vectors).argmax(axis=1)
    return {"unit": unit, "value": vectors[range(len(unit)), unit]}


def _norms(block: Any) -> Array:
    """The length of each row of an array, which may be sparse."""
    if not isinstance(block, np.ndarray):
        return np.sqrt(block.astype(np.float64).power(2).sum(axis=1))
    return np.sqrt(np.einsum("ru,ru->r", block, block, dtype=np.float64))


def _nearest(asked: Array, directions: Array, k: int, block: Any, selected: SelectedRows) -> Arrays:
    norms, rows = _norms(block)[:, None], selected.rows[:, None]
    cosines = block @ directions.T / np.where(norms > 0, norms, 1)
    cosines[(norms == 0) | (rows == asked)] = -np.inf
    return _largest(cosines, np.broadcast_to(rows, cosines.shape), k)


def _largest(scores: Array, ids: Array, k: int) -> Arrays:
    """The k largest scores of each column, and their ids. Earlier rows win ties."""
    order = np.argsort(-scores, axis=0, kind="stable")[:k]
    return np.take_along_axis(scores, order, 0), np.take_along_axis(ids, order, 0)


def _merged(earlier: Arrays, later: Arrays, k: int) -> Arrays:
    scores, ids = map(np.concatenate, zip(earlier, later, strict=True))
    return _largest(scores, ids, k)


def _in_context(data: Data, table: pa.Table, width: int) -> pa.Table:
    width, word = whole_number("width", width, 0), data.word()
    if word is None:
        return table
    found = ChosenRows.of(data.store.table("tokens"), np.unique(table["token_id"]))
    names = [name for name in found.schema.names if name.lower() in ("token_id", "word", "symbol")]
    texts = data.sql(
        f"SELECT token_id, {word} AS word, context(token_id, {width}) AS context FROM found "
        "ORDER BY token_id",
        {"found": found.read(names)},
    )
    texts = texts.take(np.searchsorted(texts["token_id"], table["token_id"]))
    return table.append_column("word", texts["word"]).append_column("context", texts["context"])
