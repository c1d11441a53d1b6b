"""Ranking the units of some layers against some targets, in one pass."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.aliases import Names
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, unknown, warn, whole_number
from actstore.queries.analyses import correlation, firing, resampling, separation
from actstore.queries.analyses.classes import MAX_CLASSES, check_count, classes
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data, Tokens, of_sample
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import UnitJob
from actstore.queries.selection.targets import as_numbers, is_quantity
from actstore.queries.sql.parse.arguments import Expressions, listed, named
from actstore.queries.sql.parse.dialect import literal

# How far a score is from saying nothing.
STRENGTH: dict[str, Callable[[Array], Array]] = {
    "pearson": np.abs,
    "mean_difference": lambda score: score,
    "auroc": lambda score: np.abs(score - 0.5),
    "overlap": lambda score: 1 - score,
    **dict.fromkeys(firing.METHODS, np.abs),
}
BINS = {"auroc": 256, "overlap": 32}
MAX_AGAINST_THE_REST = 200
MAX_SMALL_CATEGORIES = 100
SAMPLE_ROWS = 16_384


class _Target(NamedTuple):
    names: dict[int, str]  # for the rows of its job's results that are shown
    method: str
    values: Array  # numbers or class codes
    known: Array
    classes: int = 0


class _Controls(NamedTuple):
    numbers: Array  # [token, item]
    small: Array  # [token, item] codes
    categories: Array
    known: Array


def rank(
    data: Data,
    layers: Names,
    target: Expressions,
    method: str | None,
    where: str | None,
    control: Expressions,
    held_out: str | None,
    group: Expressions,
    bins: int | None,
    top: int | None,
    threshold: float | None = None,
) -> pa.Table:
    sources = data.sources(layers)
    method = _check_options(method, bool(listed(control)), bins, top)
    if threshold is not None and method not in firing.METHODS:
        raise ActstoreError("`threshold` is for the methods precision, recall and f1. Name one.")
    above = firing.bound(0 if threshold is None else threshold)
    keys = resampling.group_keys(data, group)
    wanted = {("target", name): sql for name, sql in named(data.store, target, "target").items()}
    if not wanted:
        raise ActstoreError("Give a target, such as depth_vp or \"pos = 'NN'\".")
    given = {("control", name): sql for name, sql in named(data.store, control, "control").items()}
    _, test = data.expression("false" if held_out is None else held_out, "held_out")
    tokens = data.select(where, {**wanted, **given, **keys, "held_out": f"{test}::BOOLEAN"})
    sides = _sides(tokens, held_out)
    targets = [found for _, name in wanted for found in _targets(name, tokens, method)]
    controls = _controls([name for _, name in given], tokens) if given else None
    hashes = resampling.hashed(map(tokens.values.get, keys))
    if held_out is not None:
        _check_sides(hashes, targets, sides[""], sides["held_out_"])
    scorer = _Scorer(data, tokens.rows, hashes, bins, controls, above)
    jobs = [[scorer.jobs(source, found, sides) for source in sources] for found in targets]
    data.run(*(job for by_layer in jobs for by_side in by_layer for job in by_side.values()))
    tables = [
        _ranked(found.method, name, row, by_layer)[:top]
        for found, by_layer in zip(targets, jobs, strict=True)
        for row, name in found.names.items()
    ]
    return stacked(tables)


def _check_options(
    method: str | None, controlled: bool, bins: int | None, top: int | None
) -> str | None:
    if method not in (None, *STRENGTH):
        raise unknown("method", method, STRENGTH)
    if controlled and method not in (None, "pearson"):
        raise ActstoreError(
            f"`control` gives a partial correlation, so it cannot go with {method}."
        )
    if bins is not None:
        whole_number("bins", bins, 4, 4096)
        if method not in BINS:
            raise ActstoreError("`bins` is for the methods auroc and overlap. Leave it out.")
    if top is not None:
        whole_number("top", top, 1)
    return "pearson" if controlled else method


def _sides(tokens: Tokens, held_out: str | None) -> dict[str, Array]:
    """The tokens that units are ranked on and those that are held out, by their columns' prefix."""
    test = tokens.values["held_out"]
    sides = {"": ~np.asarray(test.fill_null(True)), "held_out_": np.asarray(test.fill_null(False))}
    if held_out is None:
        return {"": sides[""]}
    if not all(side.any() for side in sides.values()):
        amount = "none" if sides[""].any() else "all"
        raise ActstoreError(
            f"`held_out` leaves out {amount} of the selected tokens. Give a condition that holds "
            "for some, such as \"split = 'test'\"."
        )
    return sides


def _check_sides(hashes: Array, targets: list[_Target], used: Array, held_out: Array) -> None:
    resampling.warn_if_cut(hashes, used, held_out)
    for target in (target for target in targets if target.method == "mean_difference"):
        here, there = (
            {*np.unique(target.values[side & target.known])} for side in (used, held_out)
        )
        if here != there:
            warn(
                f"{target.names[0]} has {len(here):,} classes where units are ranked and "
                f"{len(there):,} in the held-out tokens, so the two scores sum over other pairs. "
                "To compare them, leave out the rare classes."
            )


def _targets(name: str, tokens: Tokens, method: str | None) -> Iterator[_Target]:
    column = tokens.values["target", name]
    method = method or ("pearson" if is_quantity(column) else "mean_difference")
    known = np.asarray(column.is_valid())
    if not known.any():
        raise ActstoreError(f"The target {name} is NULL for every selected token. Give another.")
    if method == "pearson" and is_quantity(column):
        yield _Target({0: name}, method, as_numbers(column, name, tokens.rows), known)
        return
    limit = MAX_CLASSES if method == "mean_difference" else MAX_AGAINST_THE_REST
    codes, labels = classes(column)
    check_count(labels, limit, f"The target {name}", method)
    names = {
        code: f"{name} = {literal(label) if isinstance(label, str) else label}"
        for code, label in enumerate(labels.to_pylist())
    }
    if method == "mean_difference":
        yield _Target({0: name}, method, codes, known, len(labels))
    elif method == "pearson":
        for code, shown in names.items():
            yield _Target({0: shown}, method, codes == code, known)
    else:
        names = {1: name} if pa.types.is_boolean(column.type) else names
        yield _Target(names, method, codes, known, len(labels))


def _controls(names: list[str], tokens: Tokens) -> _Controls:
    """Encode the controls: numbers, the categorical with most classes, and the smaller ones."""
    columns = {name: tokens.values["control", name] for name in names}
    known = np.all([column.is_valid() for column in columns.values()], axis=0)
    items, small = [np.empty((len(known), 0))], [np.empty((len(known), 0), np.int64)]
    categorical = []
    for name, column in columns.items():
        if is_quantity(column):
            items.append(as_numbers(column, f"The control {name}", tokens.rows))
        else:
            categorical.append((name, *classes(column)))
    categorical.sort(key=lambda found: -len(found[2]))
    for name, codes, labels in categorical[1:]:
        if len(labels) > MAX_SMALL_CATEGORIES:
            raise ActstoreError(
                f"The controls {categorical[0][0]} and {name} both have over "
                f"{MAX_SMALL_CATEGORIES} categories, and only one may. Leave one out, or join them "
                "into one: a || ' ' || b."
            )
        small.append(codes)
    categories = categorical[0][1] if categorical else np.zeros(len(known), np.int64)
    return _Controls(np.column_stack(items), np.column_stack(small), categories, known)


class _Scorer:
    """Makes the jobs that score units, and caches what several of them need."""

    def __init__(
        self,
        data: Data,
        rows: Array,
        hashes: Array,
        bins: int | None,
        controls: _Controls | None,
        above: float,
    ) -> None:
        self._rows, self._folds = rows, resampling.folds(hashes)
        self._bins, self._controls, self._above = bins, controls, above
        self._complete = functools.cache(lambda layer: data.complete([Units.every(layer)], rows))
        self._edges = functools.cache(
            lambda layer, bins: of_sample(
                Units.every(layer),
                rows,
                SAMPLE_ROWS,
                functools.partial(separation.quantile_edges, bins=bins),
            )
        )
        self._designs: dict[tuple[int, int, bytes], correlation.Design] = {}
        self._selections: dict[tuple[int, int], tuple[Array, Array, Array]] = {}

    def jobs(self, source: Units, target: _Target, sides: dict[str, Array]) -> dict[str, UnitJob]:
        return {prefix: self._job(source, target, side) for prefix, side in sides.items()}

    def _job(self, source: Units, target: _Target, side: Array) -> UnitJob:
        if (controls := self._controls) is not None:
            kept = side & target.known & controls.known & self._complete(source.layer)
            design = id(target), id(side), np.packbits(kept).tobytes()
            if design not in self._designs:
                given = (part[kept] for part in controls[:3])
                self._designs[design] = correlation.design(*self._select(target, kept), *given)
            return correlation.partial(source, self._designs[design])
        if (key := (id(target), id(side))) not in self._selections:  # layers share them
            self._selections[key] = self._select(target, side & target.known)
        chosen = self._selections[key]
        if target.method == "pearson":
            return correlation.pearson(source, *chosen)
        if target.method == "mean_difference":
            return separation.mean_difference(source, *chosen, target.classes)
        if target.method in firing.METHODS:
            scoring = target.classes, target.method, self._above
            return firing.against_the_rest(source, *chosen, *scoring)
        edges = self._edges(source.layer, self._bins or BINS[target.method])
        return separation.against_the_rest(source, *chosen, target.classes, target.method, edges)

    def _select(self, target: _Target, kept: Array) -> tuple[Array, Array, Array]:
        y = target.values[kept].astype(np.float64 if target.method == "pearson" else np.int64)
        return self._rows[kept], self._folds[kept], y


def _ranked(method: str, name: str, row: int, by_layer: list[dict[str, UnitJob]]) -> pa.Table:
    tables = []
    for by_side in by_layer:
        first = by_side[""]
        columns = {"target": name, "method": method, "layer": first.layer.name, "unit": first.units}
        for prefix, job in by_side.items():
            parts = {part: job.result(part)[row] for part in job.results}
            parts["n"] = parts["n"].astype(np.int64)
            columns |= {prefix + part: found for part, found in parts.items()}
        tables.append(table_of(columns))
    whole = stacked(tables)
    if method in firing.METHODS:  # equal scores go by the other of precision and recall
        whole = whole.sort_by([("recall", "descending"), ("precision", "descending")])
    return whole.take(np.argsort(-STRENGTH[method](np.asarray(whole["score"])), kind="stable"))
