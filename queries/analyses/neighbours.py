"""The word types, or other groups, whose mean vectors are nearest by cosine."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, did_you_mean, positive, whole_number
from actstore.queries.analyses import values
from actstore.queries.data import Data
from actstore.queries.engine.reductions import Sums, Transform
from actstore.queries.engine.unit_job import Job
from actstore.queries.selection.rows import Selection
from actstore.queries.sql.parse.arguments import listed, named


def neighbours(
    data: Data,
    layer: str,
    words: Any,
    by: str | None,
    k: int,
    min_count: int,
    threshold: float | None,
    where: str | None,
) -> pa.Table:
    source, k = data.units(layer), whole_number("k", k, 1)
    min_count, transform = whole_number("min_count", min_count, 0), Transform()
    if threshold is not None:
        bound = float(np.float32(positive("threshold", threshold)))  # as SQL compares
        transform = Transform(True, (0, bound), inside=False, signed=True)
    by = f"{data.word() or 'word'} AS word" if by is None else by
    ((name, key),) = named(data.store, [by], "by", ("query", "cosine", "n")).items()
    rows, columns = data.select(where, {name: key})
    codes, labels = values.classes(columns[name])
    asked = _places(words, labels, name)

    def means(groups: Array, summary: Any = None) -> Job:
        is_in = np.isin(codes, groups)
        selection = Selection.of(rows[is_in], np.searchsorted(groups, codes[is_in]))
        job = Job(*source, selection, len(groups), Sums(), transform, {"mean", "count"}, summary)
        data.run(job)
        return job

    distinct = np.unique(asked)
    vectors = means(distinct).result("mean")[np.searchsorted(distinct, asked)]
    norms = np.linalg.norm(vectors, axis=1)
    for bad in labels.take(asked[~(norms > 0)]).to_pylist()[:1]:
        raise ActstoreError(
            f"The mean vector of {bad!r:.40} is zero or lacks values, so it has no cosine with any "
            f"other. Choose another{', or a lower threshold' * (threshold is not None)}."
        )
    common = np.union1d(np.flatnonzero(np.bincount(codes[codes >= 0]) >= min_count), asked)
    job = means(common, functools.partial(_products, vectors / norms[:, None]))
    n, squares = job.result("n").max(axis=1), job.result("squares").sum(axis=1)
    candidates = np.flatnonzero((n >= min_count) & (squares > 0))
    cosines = job.result("dots").sum(axis=1)[candidates] / np.sqrt(squares[candidates, None])
    tables = []
    for query, own in zip(asked, cosines.T, strict=True):
        order = np.argsort(-own, kind="stable")
        order = order[common[candidates[order]] != query][:k]
        found = {"query": np.full(len(order), query), name: common[candidates[order]]}
        found = {column: labels.take(places) for column, places in found.items()}
        scores = {"cosine": np.clip(own[order], -1, 1), "n": n[candidates[order]]}
        tables.append(values.table(found | scores))
    return values.stacked(tables)


def _places(words: Any, labels: pa.Array, name: str) -> Array:
    """Values are matched as text, so that a command line can give numbers."""
    places = {str(label): place for place, label in enumerate(labels.to_pylist())}
    for word in map(str, listed(words) or [""]):
        if word not in places:
            raise ActstoreError(
                f"No selected token has the {name} {word!r:.40}.{did_you_mean(word, places)} To "
                "ignore case, group by lower(word)."
            )
    return np.array([places[str(word)] for word in listed(words)])


def _products(directions: Array, statistics: dict[str, Array], units: Array) -> dict[str, Array]:
    """These units' part of each sum, so that the means of all words are never held together."""
    means = statistics["mean"]
    return {
        "dots": (means @ directions[:, units].T)[:, None],
        "squares": np.einsum("gu,gu->g", means, means)[:, None],
        "n": statistics["count"].max(axis=1, keepdims=True),
    }
