"""Ranking the units of some layers against some targets, in one pass."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, unknown, warn, whole_number
from actstore.queries.analyses import (
    correlation,
    dominance,
    firing,
    held_out,
    linear_correlation,
    rank_targets,
    resampling,
    separation,
    significance,
)
from actstore.queries.analyses.rank_targets import Controls, Target
from actstore.queries.analyses.tables import stacked, table_of
from actstore.queries.data import Data, only_held, sample_of
from actstore.queries.engine.executor import on_rows
from actstore.queries.engine.row_job import Units
from actstore.queries.engine.unit_job import UnitJob
from actstore.queries.selection.rows import Rows
from actstore.queries.selection.tokens import Block, Tokens
from actstore.queries.sql.parse.arguments import Expressions, listed, named
from actstore.store.layers.layer import Layer

# How far a score is from saying nothing.
STRENGTH: dict[str, Callable[[Array], Array]] = {
    "pearson": np.abs,
    "mean_difference": lambda score: score,
    "auroc": lambda score: np.abs(score - 0.5),
    "overlap": lambda score: 1 - score,
    **dict.fromkeys(firing.METHODS, np.abs),
}
SWAYED_BY_OUTLIERS = "pearson", "mean_difference"
BINS = {"auroc": 256, "overlap": 32}
MAX_GROUPS = 200
SAMPLE_ROWS = 16_384

_SCORES = "score", "low", "high", "n", "tolerance", "precision", "recall", "fires", "p", "q"
COLUMNS = "target", "method", "layer", "unit", *(s + n for s in held_out.SIDES for n in _SCORES)

Jobs = dict[str, list[UnitJob]]  # those that give one layer's columns, by the prefix of their side


class Options(NamedTuple):
    """As `Dataset.rank` takes them."""

    method: str | None
    where: str | None
    control: Expressions
    held_out: str | None
    group: Expressions
    bins: int | None
    top: int | None
    threshold: float | None
    by: Expressions
    per_layer: bool
    min_count: int
    significance: bool
    l1: float | None = None
    l2: float | None = None


def rank(data: Data, sources: list[Units], target: Expressions, options: Options) -> pa.Table:
    options, store = _checked(options), data.store
    if options.method == linear_correlation.METHOD:
        fitting = options.where, options.l1, options.l2, options.top
        return linear_correlation.ranked(data, sources, target, *fitting)
    keys = resampling.group_keys(data, options.group)
    wanted = {("target", name): sql for name, sql in named(store, target, "target").items()}
    if not wanted:
        raise ActstoreError("Give a target, such as depth_vp or \"pos = 'NN'\".")
    given = {("control", n): sql for n, sql in named(store, options.control, "control").items()}
    values = {**wanted, **given, **keys, **held_out.column(data, options.held_out)}
    tokens = data.select(options.where, values, named(store, options.by, "by", COLUMNS))
    if tokens.groups > MAX_GROUPS:
        raise ActstoreError(
            f"`by` makes {tokens.groups:,} groups, and a ranking takes {MAX_GROUPS}. Choose some "
            "with `where`, or use correlate, which takes any number."
        )
    if options.held_out is not None:
        held_out.check(data, tokens)
    targets = [
        found
        for _, name in wanted
        for found in rank_targets.targets(name, tokens, options.method, options.min_count)
    ]
    targets.sort(key=lambda found: found.group)
    for found in targets:
        if options.held_out is not None and found.method == "mean_difference":
            rank_targets.warn_of_other_classes(found, tokens)
    if options.significance:
        _warn_of_few_groups(tokens)
    controls = rank_targets.controls([name for _, name in given], tokens) if given else None
    scorer = _Scorer(data, tokens, controls, options)
    jobs = [[scorer.jobs(source, found) for source in sources] for found in targets]
    is_swayed = any(found.method in SWAYED_BY_OUTLIERS for found in targets)
    used = tokens.where(functools.partial(_is_used, list(wanted), list(given)))
    sample = dominance.Sample(data, sources if is_swayed else [], used)
    every = (job for by_layer in jobs for one in by_layer for side in one.values() for job in side)
    data.run(*every, *sample.jobs)
    sample.warn()
    return stacked(
        [
            _with_keys(_ranked(found, row, by_layer, options), tokens, found.group)
            for found, by_layer in zip(targets, jobs, strict=True)
            for row in found.names
        ]
    )


def _checked(options: Options) -> Options:
    method, controlled = options.method, bool(listed(options.control))
    if method not in (None, *STRENGTH, linear_correlation.METHOD):
        raise unknown("method", method, [*STRENGTH, linear_correlation.METHOD])
    if method == linear_correlation.METHOD:
        for name in ("held_out", "group", "by", "per_layer", "min_count", "significance"):
            if getattr(options, name):
                raise ActstoreError(f"lca ranks by the weights of one probe. Leave `{name}` out.")
    elif options.l1 is not None or options.l2 is not None:
        raise ActstoreError("`l1` and `l2` are for the method lca. Name it, or leave them out.")
    if controlled and method not in (None, "pearson"):
        raise ActstoreError(
            f"`control` gives a partial correlation, so it cannot go with {method}."
        )
    if options.bins is not None:
        whole_number("bins", options.bins, 4, 4096)
        if method not in BINS:
            raise ActstoreError("`bins` is for the methods auroc and overlap. Leave it out.")
    if options.top is not None:
        whole_number("top", options.top, 1)
    whole_number("min_count", options.min_count, 0)
    if options.threshold is not None and method not in firing.METHODS:
        raise ActstoreError("`threshold` is for the methods precision, recall and f1. Name one.")
    above = firing.bound(0 if options.threshold is None else options.threshold)
    return options._replace(method="pearson" if controlled else method, threshold=above)


def _is_used(targets: list[object], controls: list[object], block: Block) -> Array:
    has_target = np.any([block.is_known(name) for name in targets], axis=0)
    return np.all([has_target, *map(block.is_known, controls)], axis=0)


def _warn_of_few_groups(tokens: Tokens) -> None:
    seen: set[int] = set()
    for block in tokens:
        seen.update(np.unique(resampling.folds_of(block)).tolist())
        if len(seen) >= significance.MANY_FOLDS:
            return
    warn(
        f"The tokens lie in only about {len(seen)} sentences or groups, which is too few for p "
        "to be small or exact. Select more, or name smaller groups (group=, --group)."
    )


class _Scorer:
    """Makes the jobs that score units, and caches what several of them need."""

    def __init__(
        self, data: Data, tokens: Tokens, controls: Controls | None, options: Options
    ) -> None:
        self._data, self._tokens, self._controls, self._options = data, tokens, controls, options
        self._complete = functools.cache(lambda layer: data.complete([Units.every(layer)], tokens))
        self._edges = functools.cache(self._find_edges)
        self._designs: dict[tuple[int, int, Tokens], correlation.Design] = {}
        self._selections: dict[tuple[int, int], Rows] = {}
        self._likenesses: dict[tuple[int, int, object], Array] = {}

    def jobs(self, source: Units, target: Target) -> Jobs:
        sides = {"": 0} if self._options.held_out is None else held_out.SIDES
        return {prefix: self._jobs(source, target, side) for prefix, side in sides.items()}

    def _jobs(self, source: Units, target: Target, side: int) -> list[UnitJob]:
        alike = self._likeness(source, target, side) if self._options.significance else None
        if self._controls is not None:
            job = self._partial(source, target, side, self._controls)
            if alike is None:
                return [job]
            return [job, correlation.design_effects(source, self._rows(target, side), alike)]
        chosen, method, classes = self._rows(target, side), target.method, target.classes
        if method == "pearson":
            return [correlation.pearson(source, chosen, alike)]
        if method == "mean_difference":
            tests = [] if alike is None else [separation.equal_means(source, chosen, alike)]
            return [separation.mean_difference(source, chosen, classes), *tests]
        if method in firing.METHODS:
            above = self._options.threshold or 0.0
            return [firing.against_the_rest(source, chosen, classes, method, above, alike)]
        edges = self._edges(source.layer, self._options.bins or BINS[method])
        return [separation.against_the_rest(source, chosen, classes, method, edges, alike)]

    def _rows(self, target: Target, side: int) -> Rows:
        if (key := (id(target), side)) not in self._selections:  # layers share them
            self._selections[key] = self._tokens.rows(functools.partial(target.selected, side))
        return self._selections[key]

    def _likeness(self, source: Units, target: Target, side: int) -> Array:
        if (key := (id(target), side, source.layer.spec.held)) not in self._likenesses:
            self._likenesses[key] = target.likeness(side, only_held([source], self._tokens))
        return self._likenesses[key]

    def _partial(self, source: Units, target: Target, side: int, controls: Controls) -> UnitJob:
        tokens, is_tested = self._complete(source.layer), self._options.significance
        if (design := (id(target), side, tokens)) not in self._designs:
            read = functools.partial(controls.predictors, target, side)
            sizes = [*map(len, controls.categorical.values())] or [1]
            self._designs[design] = correlation.design(tokens, read, sizes)
        if source.layer.is_sparse:
            from actstore.queries.analyses import sparse_correlation  # it loads numba

            return sparse_correlation.partial(source, self._designs[design], is_tested)
        return correlation.partial(self._data, source, self._designs[design], is_tested)

    def _find_edges(self, layer: Layer, bins: int) -> Array:
        source = Units.every(layer)
        tokens = only_held([source], self._tokens)
        rows = tokens.take(sample_of(source, tokens.size, SAMPLE_ROWS)).rows
        return on_rows(source, rows, functools.partial(separation.quantile_edges, bins=bins))


def _ranked(target: Target, row: int, by_layer: list[Jobs], options: Options) -> pa.Table:
    """One ranking. Its q values allow for all its units, but held out only for those kept."""
    tables = [_scores(target, row, jobs) for jobs in by_layer]
    whole = _with_q(stacked(tables), "")
    strength = STRENGTH[target.method](np.asarray(whole["score"]))
    # Equal scores go by the other of precision and recall.
    ties = [np.asarray(whole[n]) for n in ("precision", "recall") if n in whole.column_names]
    order = np.lexsort([-key for key in (*ties, strength)])
    layers = np.repeat(np.arange(len(tables)), list(map(len, tables)))[order]
    parts = [order[layers == n] for n in range(len(tables))] if options.per_layer else [order]
    return _with_q(whole.take(np.concatenate([p[: options.top] for p in parts])), "held_out_")


def _scores(target: Target, row: int, jobs: Jobs) -> pa.Table:
    first = jobs[""][0]
    columns = {"target": target.names[row], "method": target.method, "layer": first.layer.name}
    found = {"unit": first.units}
    for prefix, some in jobs.items():
        parts = {part: job.result(part)[row] for job in some for part in job.results}
        if (effect := parts.pop("design_effect", None)) is not None:
            least = significance.if_independent(parts["score"], parts["n"], effect)
            parts["p"] = np.maximum(parts["p"], least)
        parts["n"] = parts["n"].astype(np.int64)
        found |= {prefix + part: values for part, values in parts.items()}
    return table_of({**columns, **found})


def _with_q(table: pa.Table, prefix: str) -> pa.Table:
    if (place := table.schema.get_field_index(f"{prefix}p")) < 0:
        return table
    q = significance.q_values(np.asarray(table[place]))
    return table.add_column(place + 1, f"{prefix}q", pa.array(q, from_pandas=True))


def _with_keys(table: pa.Table, tokens: Tokens, group: int) -> pa.Table:
    for place, (name, labels) in enumerate(tokens.keys.items()):
        table = table.add_column(place, name, labels.take(np.full(len(table), group)))
    return table
