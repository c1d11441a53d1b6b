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
from actstore.queries.analyses.classes import MAX_CLASSES, check_count, labels_of
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data, only_held, sample_of
from actstore.queries.engine.executor import on_rows
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import UnitJob
from actstore.queries.selection.labels import places
from actstore.queries.selection.rows import Rows, SelectedRows
from actstore.queries.selection.targets import as_numbers, is_quantity
from actstore.queries.selection.tokens import Block, Tokens
from actstore.queries.sql.parse.arguments import Expressions, listed, named
from actstore.queries.sql.parse.dialect import literal
from actstore.store.layers.layer import Layer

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


SIDES = {"": 0, "held_out_": 1}  # the tokens that are ranked on and held out, by their prefix


class _Target(NamedTuple):
    names: dict[int, str]  # for the rows of its job's results that are shown
    method: str
    column: str
    labels: pa.Array | None = None  # if it has classes
    code: int | None = None  # if it is whether the token has this one

    def on_side(self, side: int, block: Block) -> Block:
        return block.part((_sides(block) == side) & block.is_known(("target", self.column)))

    def values(self, block: Block) -> Array:
        """Numbers, or class codes."""
        column = block.values["target", self.column]
        if self.labels is None:
            return as_numbers(column, self.column, block.rows)
        codes = places(column, self.labels)
        return codes if self.code is None else (codes == self.code).astype(np.float64)

    def selected(self, side: int, block: Block) -> SelectedRows:
        block = self.on_side(side, block)
        folds, y = resampling.folds_of(block), self.values(block)
        if self.method == "pearson":
            return SelectedRows(block.rows, folds, y)
        return SelectedRows.of(block.rows, folds * len(self.labels or ()) + y)


class _Controls(NamedTuple):
    numeric: list[str]
    categorical: dict[str, pa.Array]  # the labels of each, the one with most first

    def predictors(self, target: _Target, side: int, block: Block) -> correlation.Predictors:
        block = target.on_side(side, block)
        names = [*self.numeric, *self.categorical]
        block = block.part(np.all([block.is_known(("control", name)) for name in names], axis=0))
        numbers = [
            as_numbers(block.values["control", name], f"The control {name}", block.rows)
            for name in self.numeric
        ]
        codes = [places(block.values["control", n], found) for n, found in self.categorical.items()]
        table = np.column_stack(codes or [np.zeros(len(block.rows), np.int64)])
        values = np.column_stack([target.values(block), *numbers])
        return correlation.Predictors(
            block.rows, resampling.folds_of(block), values, table[:, 1:], table[:, 0]
        )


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
    sides = [""] if held_out is None else list(SIDES)
    if held_out is not None:
        _check_sides(data, tokens)
    targets = [found for _, name in wanted for found in _targets(name, tokens, method)]
    for found in targets:
        if held_out is not None and found.method == "mean_difference":
            _warn_of_other_classes(found, tokens)
    controls = _controls([name for _, name in given], tokens) if given else None
    scorer = _Scorer(data, tokens, bins, controls, above)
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


def _sides(block: Block) -> Array:
    return np.asarray(block.values["held_out"].cast(pa.int8()).fill_null(-1))


def _check_sides(data: Data, tokens: Tokens) -> None:
    for side, amount in enumerate(("all", "none")):
        if not any((_sides(block) == side).any() for block in tokens):
            raise ActstoreError(
                f"`held_out` leaves out {amount} of the selected tokens. Give a condition that "
                "holds for some, such as \"split = 'test'\"."
            )
    resampling.warn_if_cut(data, tokens, _sides)


def _warn_of_other_classes(target: _Target, tokens: Tokens) -> None:
    here, there = (
        labels_of((target.on_side(side, block) for block in tokens), ("target", target.column))
        for side in SIDES.values()
    )
    if here != there:
        warn(
            f"{target.names[0]} has {len(here):,} classes where units are ranked and "
            f"{len(there):,} in the held-out tokens, so the two scores sum over other pairs. "
            "To compare them, leave out the rare classes."
        )


def _targets(name: str, tokens: Tokens, method: str | None) -> Iterator[_Target]:
    column = tokens.empty.values["target", name]
    method = method or ("pearson" if is_quantity(column) else "mean_difference")
    if not any(block.is_known(("target", name)).any() for block in tokens):
        raise ActstoreError(f"The target {name} is NULL for every selected token. Give another.")
    if method == "pearson" and is_quantity(column):
        yield _Target({0: name}, method, name)
        return
    limit = MAX_CLASSES if method == "mean_difference" else MAX_AGAINST_THE_REST
    labels = labels_of(tokens, ("target", name))
    check_count(labels, limit, f"The target {name}", method)
    names = {
        code: f"{name} = {literal(label) if isinstance(label, str) else label}"
        for code, label in enumerate(labels.to_pylist())
    }
    if method == "mean_difference":
        yield _Target({0: name}, method, name, labels)
    elif method == "pearson":
        for code, shown in names.items():
            yield _Target({0: shown}, method, name, labels, code)
    else:
        yield _Target(
            {1: name} if pa.types.is_boolean(column.type) else names, method, name, labels
        )


def _controls(names: list[str], tokens: Tokens) -> _Controls:
    numeric = [name for name in names if is_quantity(tokens.empty.values["control", name])]
    found = {name: labels_of(tokens, ("control", name)) for name in names if name not in numeric}
    order = sorted(found, key=lambda name: -len(found[name]))
    if order[1:] and len(found[order[1]]) > MAX_SMALL_CATEGORIES:
        raise ActstoreError(
            f"The controls {order[0]} and {order[1]} both have over {MAX_SMALL_CATEGORIES} "
            "categories, and only one may. Leave one out, or join them into one: a || ' ' || b."
        )
    return _Controls(numeric, {name: found[name] for name in order})


class _Scorer:
    """Makes the jobs that score units, and caches what several of them need."""

    def __init__(
        self, data: Data, tokens: Tokens, bins: int | None, controls: _Controls | None, above: float
    ) -> None:
        self._above = above
        self._data, self._tokens, self._bins, self._controls = data, tokens, bins, controls
        self._complete = functools.cache(lambda layer: data.complete([Units.every(layer)], tokens))
        self._edges = functools.cache(self._find_edges)
        self._designs: dict[tuple[int, int, Tokens], correlation.Design] = {}
        self._selections: dict[tuple[int, int], Rows] = {}

    def jobs(self, source: Units, target: _Target, sides: list[str]) -> dict[str, UnitJob]:
        return {prefix: self._job(source, target, SIDES[prefix]) for prefix in sides}

    def _job(self, source: Units, target: _Target, side: int) -> UnitJob:
        if (controls := self._controls) is not None:
            tokens = self._complete(source.layer)
            if (design := (id(target), side, tokens)) not in self._designs:
                read = functools.partial(controls.predictors, target, side)
                sizes = [*map(len, controls.categorical.values())] or [1]
                self._designs[design] = correlation.design(tokens, read, sizes)
            if source.layer.is_sparse:
                from actstore.queries.analyses import sparse_correlation  # it loads numba

                return sparse_correlation.partial(source, self._designs[design])
            return correlation.partial(self._data, source, self._designs[design])
        if (key := (id(target), side)) not in self._selections:  # layers share them
            self._selections[key] = self._tokens.rows(functools.partial(target.selected, side))
        chosen, classes = self._selections[key], len(target.labels or ())
        if target.method == "pearson":
            return correlation.pearson(source, chosen)
        if target.method == "mean_difference":
            return separation.mean_difference(source, chosen, classes)
        if target.method in firing.METHODS:
            return firing.against_the_rest(source, chosen, classes, target.method, self._above)
        edges = self._edges(source.layer, self._bins or BINS[target.method])
        return separation.against_the_rest(source, chosen, classes, target.method, edges)

    def _find_edges(self, layer: Layer, bins: int) -> Array:
        source = Units.every(layer)
        tokens = only_held([source], self._tokens)
        rows = tokens.take(sample_of(source, tokens.size, SAMPLE_ROWS)).rows
        return on_rows(source, rows, functools.partial(separation.quantile_edges, bins=bins))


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
