"""The labels of tokens, from their columns and their spans, that go with one unit's firing."""

from collections.abc import Hashable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, whole_number
from actstore.queries.analyses.classes import classes
from actstore.queries.analyses.firing import bound, metrics
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data
from actstore.queries.sql.parse.arguments import Expressions, named
from actstore.queries.sql.parse.dialect import literal, quote, words
from actstore.store.format.names import bookkeeping
from actstore.store.layers.layer import Layer
from actstore.store.layers.sparse.layer import SparseLayer
from actstore.store.tokens.feats import FEATS, feats_columns, feature

NOT_LABELS = ("split", "misc")  # nor are the columns named *_id
SPAN_COLUMNS = {"label", "first_token", "last_token"}
SPAN_TARGETS = {
    "in span": "span_depth(token_id, {}) > 0",
    "span start": "token_id IN (SELECT first_token FROM spans WHERE label = {})",
    "span end": "token_id IN (SELECT last_token FROM spans WHERE label = {})",
}

# How many tokens have each label, for the sparse layer and the state of a store asked about last.
_totals: dict[Hashable, pa.Table] = {}


def rank_labels(
    data: Data,
    layer: str,
    unit: int,
    by: Expressions,
    threshold: float,
    k: int,
    where: str | None,
) -> pa.Table:
    found, k = data.store.layer(layer), whole_number("k", k, 1)
    unit = whole_number(f"A unit of {found.name}", unit, 0, found.spec.units - 1)
    fires = f"{quote(found.name)}[{unit}] > {bound(threshold)!r}::FLOAT"
    columns = named(data.store, by, "by")
    if any("collate" in words(sql) for sql in columns.values()):
        raise ActstoreError("Labels are told apart by their text. Use lower(...), not COLLATE.")
    tables: list[pa.Table] = []
    if not columns and _has_spans(data):
        tables += _count_spans(data, fires, where, k)
    if columns or _label_columns(data):
        tables.insert(0, _count_values(data, found, unit, fires, where, columns, k))
    if not tables:
        raise ActstoreError(
            f"{data.store.root} has no spans, and no column of text, whole numbers or truth "
            "values. Give an expression to take labels from (by=, --by)."
        )
    counts = stacked(tables)
    both, labelled, fired, n = (np.asarray(counts[c]) for c in ("both", "labelled", "fired", "n"))
    scores = metrics(both, fired, labelled)
    names = {name: counts[name] for name in ("source", "label", "target")}
    table = table_of({**names, **scores, "baseline": labelled / n, "both": both, "n": labelled})
    return table.take(np.argsort(-scores["f1"], kind="stable"))


def _label_columns(data: Data) -> dict[str, str]:
    is_ = pa.types
    kinds = is_.is_string, is_.is_large_string, is_.is_dictionary, is_.is_integer, is_.is_boolean
    schema = data.store.schema("tokens")
    skipped = bookkeeping(schema.names)
    return {
        field.name: quote(field.name)
        for field in schema
        if any(is_kind(field.type) for is_kind in kinds)
        and field.name not in skipped
        and not (field.name.lower() in NOT_LABELS or field.name.lower().endswith("_id"))
    }


def _count_values(
    data: Data, layer: Layer, unit: int, fires: str, where: str | None, by: dict[str, str], k: int
) -> pa.Table:
    """The counts of the best `k` values of each of `by`, or else of each column of labels."""
    columns = by or _label_columns(data)
    condition = "true" if where is None else data.expression(where, "where")[1]
    features = [] if by else [field.name for field in feats_columns(data.store).values()]

    def count(where: str) -> pa.Table:
        tally = _tally(data, [*columns.values()], where)
        return _by_feature(tally, [*columns], features) if features else tally

    # Without a gap of its own, a sparse unit has a value wherever the others of its layer have.
    is_shared = isinstance(layer, SparseLayer) and not np.isnan(layer.column(unit)[1]).any()
    kept = _totals if is_shared and not by and where is None else {}
    key = data.store.place.identity, repr(data.store.manifest), layer.name
    if (totals := kept.get(key)) is None:
        kept.clear()
        totals = kept[key] = count(f"({fires}) IS NOT NULL AND {condition}")
    counts = data.sql(
        f"""WITH sizes AS (
            SELECT place, sum(n)::BIGINT AS n, bool_or(label IS NULL) AS has_nulls
            FROM totals GROUP BY place
        ), firings AS (SELECT place, sum(n)::BIGINT AS fired FROM firing GROUP BY place)
        SELECT place, label, firing.kind, firing.n AS "both", totals.n AS labelled, fired, sizes.n,
               has_nulls
        FROM firing JOIN totals USING (place, label) JOIN sizes USING (place)
             JOIN firings USING (place)
        QUALIFY row_number() OVER (
            PARTITION BY place ORDER BY firing.n / (fired + totals.n) DESC, label
        ) <= {k} ORDER BY place, label""",
        {"totals": totals, "firing": count(f"{fires} AND {condition}")},
    )
    every = columns | {name: quote(name) for name in features}
    names, targets = list(every), []
    for row in counts.to_pylist():
        is_bare = row["kind"].endswith(("INT", "INTEGER", "BOOLEAN"))
        equals = "IS NOT DISTINCT FROM" if row["has_nulls"] else "="
        value = row["label"] if is_bare else literal(row["label"])
        targets.append(f"{every[names[row['place']]]} {equals} {value}")
    counts = counts.append_column("source", pa.array(names).take(counts["place"]))
    return counts.append_column("target", pa.array(targets, pa.string()))


def _tally(data: Data, columns: list[str], where: str) -> pa.Table:
    """How many tokens have each value, as text, of the column at each `place`."""
    keys = {f"__key{number}": sql for number, sql in enumerate(columns)}
    place = " ".join(f"WHEN grouping({key}) = 0 THEN {n}" for n, key in enumerate(keys))
    kind = " ".join(f"WHEN grouping({key}) = 0 THEN typeof({key})" for key in keys)
    return data.sql(
        f"""SELECT CASE {place} END AS place, CASE {kind} END AS kind,
                   coalesce({", ".join(f"{key}::VARCHAR" for key in keys)}) AS label, count(*) AS n
        FROM ({data.selection(where, {}, keys).query()})
        GROUP BY GROUPING SETS ({", ".join(f"({key})" for key in keys)})"""
    )


def _by_feature(tally: pa.Table, columns: list[str], features: list[str]) -> pa.Table:
    """Replace the counts of whole `feats` with those of each feature, placed after the columns."""
    is_feats = pc.field("place") == columns.index(FEATS)
    rows, tables = tally.filter(is_feats), [tally.filter(~is_feats)]
    for place, name in enumerate(features, len(columns)):
        own = [pa.repeat(place, len(rows)), rows["kind"], feature(rows["label"], name), rows["n"]]
        tables.append(pa.table(own, schema=tally.schema))
    keys = ["place", "kind", "label"]
    summed = pa.concat_tables(tables).group_by(keys).aggregate([("n", "sum")])
    return summed.rename_columns({"n_sum": "n"})


def _has_spans(data: Data) -> bool:
    has_rows = any(part.rows for part in data.store.manifest.tables.get("spans", ()))
    return has_rows and set(data.store.schema("spans").names) >= SPAN_COLUMNS


def _count_spans(data: Data, fires: str, where: str | None, k: int) -> Iterator[pa.Table]:
    """The counts of the best `k` labels of spans that hold a token, start at it or end at it."""
    firing, counted = [], []
    for block in data.select(where, {"fires": fires}):
        firing.append(_runs(block.rows[np.asarray(block.values["fires"].fill_null(False))]))
        counted.append(_runs(block.rows[block.is_known("fires")]))
    runs, size = [np.hstack(firing), np.hstack(counted)], data.store.manifest.rows
    spans = data.sql(
        "SELECT label::VARCHAR, first_token::BIGINT, last_token::BIGINT + 1 FROM spans "
        "WHERE label IS NOT NULL AND first_token IS NOT NULL AND last_token IS NOT NULL"
    )
    codes, labels = classes(spans[0].combine_chunks())
    first, stop = np.asarray(spans[1]), np.asarray(spans[2])
    fired, n = (int((stops - starts).sum()) for starts, stops in runs)
    ranges = (first, stop), (first, first + 1), (stop - 1, stop)
    for (source, target), ends in zip(SPAN_TARGETS.items(), ranges, strict=True):
        low, high = np.clip(ends, 0, size)
        owners, low, high = _disjoint(codes, low, high, size)
        both, labelled = (
            np.bincount(owners, _before(high, *ids) - _before(low, *ids), len(labels)).astype(int)
            for ids in runs
        )
        best = np.argsort(-both / np.maximum(fired + labelled, 1), kind="stable")[:k]
        best = best[both[best] > 0]
        targets = [target.format(literal(label)) for label in labels.take(best).to_pylist()]
        yield table_of(
            {"source": source, "label": labels.take(best), "target": pa.array(targets, pa.string())}
            | {"both": both[best], "labelled": labelled[best], "fired": fired, "n": n}
        )


def _runs(rows: Array) -> Array:
    """The starts and the stops of the runs of consecutive ids."""
    starts, ends = np.diff(rows, prepend=-2) > 1, np.diff(rows, append=rows[-1:] + 2) > 1
    return np.array([rows[starts], rows[ends] + 1])


def _before(places: Array, starts: Array, stops: Array) -> Array:
    """How many ids of these runs lie before each place."""
    begun = starts.searchsorted(places)
    overshoot = np.maximum(np.append(0, stops)[begun] - places, 0)
    return np.append(0, np.cumsum(stops - starts))[begun] - overshoot


def _disjoint(codes: Array, first: Array, stop: Array, size: int) -> tuple[Array, Array, Array]:
    """Ranges of tokens that cover the same as these, but do not overlap others of their code."""
    offsets = codes * (size + 1)  # which lay the codes' ranges end to end
    order = np.argsort(offsets + first)
    offsets, first, stop = offsets[order], first[order], stop[order]
    reached = np.maximum.accumulate(offsets + stop)
    first = np.maximum(first, np.append(0, reached[:-1])[: len(first)] - offsets)
    return codes[order], first, np.maximum(first, stop)
