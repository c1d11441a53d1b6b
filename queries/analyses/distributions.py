"""How a layer's values are spread: histograms, closeness to levels, and units that never fire."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from actstore.common.aliases import Names, UnitNumbers
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, positive, whole_number
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data
from actstore.queries.engine.reductions import Histogram, Sums, Top
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import UnitJob
from actstore.queries.selection.tokens import ungrouped
from actstore.queries.sql.parse.arguments import Expressions, named
from actstore.queries.vectors.expression import LIMITS, Apply, Constant, Element
from actstore.queries.vectors.program import EVERY_UNIT, Program

MAX_BINS = 10_000
ROW_BYTES = 64  # of an answer: its columns, with a short key


class _Counter:
    """Counts values between edges, for each group: by unit if `units` is given, else by layer."""

    def __init__(
        self,
        data: Data,
        layers: Names,
        units: UnitNumbers,
        by: Expressions,
        where: str | None,
        taken: Sequence[str],
    ) -> None:
        self._data, self.pooled = data, units is None
        self.sources = data.sources(layers, units)
        tokens = data.select(where, keys=named(data.store, by, "by", ("layer", "unit", *taken)))
        self._tokens, self._keys, self._groups = tokens, tokens.keys, tokens.groups
        self._selected = tokens.rows()

    def extents(self) -> list[Array]:
        """The least and greatest value [unit or 1, 2] of each layer."""
        whole = self._tokens.rows(ungrouped) if self._keys else self._selected
        jobs = [
            UnitJob(*source, whole, 1, Top(1, largest), statistics={"values"})
            for source in self.sources
            for largest in (False, True)
        ]
        self._data.run(*jobs)
        found = [job.result("values")[0] for job in jobs]
        ends = [np.hstack(pair) for pair in zip(found[::2], found[1::2], strict=True)]
        if self.pooled:
            ends = [np.array([[np.fmin.reduce(e[:, 0]), np.fmax.reduce(e[:, 1])]]) for e in ends]
        return [np.nan_to_num(pair) for pair in ends]

    def counts(self, edges: Sequence[Array]) -> list[Array]:
        """The counts [unit or 1, group, bin] between each layer's edges [unit or 1, edge]."""
        units = sum(1 if self.pooled else len(source.units) for source in self.sources)
        rows = units * self._groups * (edges[0].shape[1] - 1)
        self._data.resources.check_answer(rows, rows * ROW_BYTES)
        jobs = []
        summary, wanted = functools.partial(_counted, self.pooled), {"counts"}
        for source, bounds in zip(self.sources, edges, strict=True):
            histogram = Histogram(bounds, source.units if len(bounds) > 1 else None)
            counting = *source, self._selected, self._groups, histogram
            jobs.append(UnitJob(*counting, statistics=wanted, summary=summary))
        self._data.run(*jobs)
        found = (summary({"counts": job.result("counts")})["counts"] for job in jobs)
        return [counts.transpose(1, 0, 2) for counts in found]

    def table(self, source: Units, columns: dict[str, Array]) -> pa.Table:
        """One layer's result, from columns that broadcast to [unit or 1, group, item]."""
        arrays = np.broadcast_arrays(*columns.values())
        unit, group, _ = np.indices(arrays[0].shape).reshape(3, -1)
        return table_of(
            {"layer": source.layer.name}
            | ({} if self.pooled else {"unit": source.units[unit]})
            | {name: key.take(group) for name, key in self._keys.items()}
            | {name: array.ravel() for name, array in zip(columns, arrays, strict=True)}
        )


def _counted(pooled: bool, statistics: dict[str, Array], units: Any = None) -> dict[str, Array]:
    counts = statistics["counts"].astype(np.int64)
    return {"counts": counts.sum(axis=1, keepdims=True) if pooled else counts}


def histogram(
    data: Data,
    layers: Names,
    units: UnitNumbers,
    by: Expressions,
    where: str | None,
    bins: int,
    range: Sequence[float] | None,
) -> pa.Table:
    bins = whole_number("bins", bins, 1, MAX_BINS)
    given = None if range is None else _numbers("range", range, 2)
    counter = _Counter(data, layers, units, by, where, ("low", "high", "n", "share"))
    extents = counter.extents() if given is None else [given[None]] * len(counter.sources)
    extents = [ends + [-0.5, 0.5] * (np.diff(ends) == 0) for ends in extents]
    edges = [np.linspace(ends[:, 0], ends[:, 1], bins + 1, axis=1) for ends in extents]
    closed = [np.hstack([e[:, :-1], np.nextafter(e[:, -1:], np.inf)]) for e in edges]
    tables = []
    for source, ends, counts in zip(counter.sources, edges, counter.counts(closed), strict=True):
        bounds = {"low": ends[:, None, :-1], "high": ends[:, None, 1:]}
        tables.append(counter.table(source, bounds | _fractions(counts, slice(1, -1))))
    return stacked(tables)


def quantisation(
    data: Data,
    layers: Names,
    levels: Sequence[float],
    tolerance: float,
    units: UnitNumbers,
    by: Expressions,
    where: str | None,
) -> pa.Table:
    centres, tolerance = _numbers("levels", levels), positive("tolerance", tolerance, or_zero=True)
    edges = np.column_stack([centres - tolerance, np.nextafter(centres + tolerance, np.inf)])
    if (np.diff(edges.ravel()) < 0).any():
        raise ActstoreError(
            f"A value could be within {tolerance:g} of two of these levels. Lower the tolerance."
        )
    counter = _Counter(data, layers, units, by, where, ("level", "n", "share", "total"))
    found, tables = counter.counts([edges.reshape(1, -1)] * len(counter.sources)), []
    for source, counts in zip(counter.sources, found, strict=True):
        near = _fractions(counts, slice(1, None, 2))
        total = near["share"].sum(axis=2, keepdims=True)
        tables.append(counter.table(source, {"level": centres, **near, "total": total}))
    return stacked(tables)


def _fractions(counts: Array, bins: slice) -> dict[str, Array]:
    n = counts[:, :, bins]
    with np.errstate(invalid="ignore"):
        return {"n": n, "share": n / counts.sum(axis=2, keepdims=True)}


def _numbers(name: str, given: Any, count: int | None = None) -> Array:
    try:
        numbers = np.array(given, np.float64, ndmin=1)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    fits = numbers.ndim == 1 and 0 < len(numbers) == (count or len(numbers)) <= MAX_BINS
    if not (fits and np.isfinite(numbers).all() and (np.diff(numbers) > 0).all()):
        raise ActstoreError(
            f"`{name}` is {given!r:.80}. Give {count or 'some'} numbers in ascending order."
        )
    return numbers


def dead_units(
    data: Data, layers: Names, threshold: float, max_rate: float, signed: bool, where: str | None
) -> pa.Table:
    bound = float(np.float32(positive("threshold", threshold, or_zero=True)))  # as SQL compares
    max_rate = positive("max_rate", max_rate, or_zero=True)
    sources = data.sources(layers)
    selected = data.select(where).rows()
    fires = _exceeds(bound, signed)
    jobs = [UnitJob(*source, selected, 1, Sums(), fires, {"total", "count"}) for source in sources]
    data.run(*jobs)
    tables = []
    for job in jobs:
        active, n = (job.result(name)[0].astype(np.int64) for name in ("total", "count"))
        rate = active / np.maximum(n, 1)
        table = {"layer": job.layer.name, "unit": job.units, "active": active, "n": n, "rate": rate}
        tables.append(table_of(table).filter((n > 0) & (rate <= max_rate)))
    return stacked(tables)


def _exceeds(bound: float, signed: bool) -> Program:
    """Whether each value, or unless `signed` its magnitude, is above `bound`."""
    value = Element(0, "FLOAT")
    size = value if signed else Apply("fabs", (value,), "FLOAT")
    test = Apply(">", (size, Constant(0, "FLOAT")), "BOOLEAN")
    return Program((test,), (EVERY_UNIT,), (min(bound, LIMITS["FLOAT"]),))
