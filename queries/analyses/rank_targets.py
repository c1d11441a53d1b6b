"""What units are ranked against: a number or some classes, within one group of tokens."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, warn
from actstore.queries.analyses import correlation, held_out, resampling, significance
from actstore.queries.analyses.classes import MAX_CLASSES, check_count, labels_of
from actstore.queries.selection.labels import places
from actstore.queries.selection.rows import SelectedRows
from actstore.queries.selection.targets import as_numbers, is_quantity
from actstore.queries.selection.tokens import Block, Tokens
from actstore.queries.sql.parse.dialect import literal

MAX_AGAINST_THE_REST = 200
MAX_SMALL_CATEGORIES = 100
TINY = 10  # a class with fewer tokens is, if another has so many times as many
# The noise that tiny classes may add to the average pair's difference, in standard deviations.
MOST_NOISE = 0.1


class Target(NamedTuple):
    names: dict[int, str]  # for the rows of its job's results that are shown
    method: str
    column: str
    group: int  # of `by`
    labels: pa.Array | None = None  # if it has classes; tokens of other classes are left out
    code: int | None = None  # if it is whether the token has this one

    @property
    def classes(self) -> int:
        """How many its job tells apart. It has none if it takes numbers."""
        return 0 if self.method == "pearson" else len(self.labels or ())

    def on_side(self, side: int, block: Block) -> Block:
        is_known = block.is_known(("target", self.column))
        return block.part(held_out.is_on(side, block) & is_known & (block.groups == self.group))

    def values(self, block: Block) -> Array:
        """Numbers, or class codes."""
        column = block.values["target", self.column]
        if self.labels is None:
            return as_numbers(column, self.column, block.rows)
        codes = places(column, self.labels)
        return codes if self.code is None else (codes == self.code).astype(np.float64)

    def _read(self, side: int, block: Block) -> tuple[Array, Array, Array]:
        """The ids of its tokens, the hashes of their groups, and their values."""
        block = self.on_side(side, block)
        rows, hashes, y = block.rows, resampling.group_hashes(block), self.values(block)
        kept = y >= 0 if self.classes else slice(None)
        return rows[kept], hashes[kept], y[kept]

    def selected(self, side: int, block: Block) -> SelectedRows:
        rows, hashes, y = self._read(side, block)
        if self.classes:
            return SelectedRows.of(rows, resampling.folds(hashes) * self.classes + y)
        return SelectedRows(rows, resampling.folds(hashes), y)

    def likeness(self, side: int, tokens: Tokens) -> Array:
        blocks = (self._read(side, block)[1:] for block in tokens)
        return significance.likeness(blocks, self.classes)


def targets(name: str, tokens: Tokens, method: str | None, min_count: int) -> list[Target]:
    """The targets of one expression: for each group, and for `pearson` of text each class."""
    column = tokens.empty.values["target", name]
    method = method or ("pearson" if is_quantity(column) else "mean_difference")
    if not any(block.is_known(("target", name)).any() for block in tokens):
        raise ActstoreError(f"The target {name} is NULL for every selected token. Give another.")
    labels = None
    if method != "pearson" or not is_quantity(column):
        labels = labels_of(tokens, ("target", name))
        limit = MAX_CLASSES if method == "mean_difference" else MAX_AGAINST_THE_REST
        check_count(labels, limit, f"The target {name}", method)
    is_condition = pa.types.is_boolean(column.type)
    counted = pa.array([False, True]) if is_condition else labels
    least = max(min_count, bool(tokens.keys))  # a group need not have every class
    counts = _class_sizes(name, tokens, counted, max(least, 0 if counted is None else TINY))
    names = [name] if counted is None else [_shown(name, label) for label in counted.to_pylist()]
    is_kept = counts >= least
    if is_condition:
        is_kept &= is_kept.all(axis=1, keepdims=True)
    found = [
        target
        for group, kept in enumerate(is_kept)
        for target in _in_group(Target({0: name}, method, name, group, labels), names, kept)
    ]
    if not found:
        raise ActstoreError(
            f"Too few classes or groups of {name} have {min_count:,} tokens or more. Lower "
            "min_count (--min-count), or select more tokens."
            if min_count > 1
            else f"{name} has only one value in each group. Give another `by`."
        )
    if counted is not None:
        _warn_of_tiny_classes(names, counts * is_kept, method)
    return found


def _shown(name: str, label: object) -> str:
    if isinstance(label, bool):
        return name if label else f"NOT ({name})"
    return f"{name} = {literal(label) if isinstance(label, str) else label}"


def _class_sizes(name: str, tokens: Tokens, labels: pa.Array | None, enough: int) -> Array:
    """The tokens [group, class] that are ranked on. It stops counting once all have `enough`."""
    counts = np.zeros((tokens.groups, len(labels or [None])), np.int64)
    for block in tokens:
        if counts.min() >= enough:
            break
        kept = held_out.is_on(0, block) & block.is_known(("target", name))
        codes = 0 if labels is None else places(block.values["target", name], labels)
        cells = (block.groups * counts.shape[1] + codes)[kept]
        counts += np.bincount(cells, minlength=counts.size).reshape(counts.shape)
    return counts


def _in_group(whole: Target, names: list[str], is_kept: Array) -> Iterator[Target]:
    shown = {code: names[code] for code in np.flatnonzero(is_kept).tolist()}
    if not shown:
        return
    if whole.labels is None:
        yield whole
    elif whole.method == "mean_difference":
        if len(shown) > 1:
            yield whole._replace(labels=whole.labels.filter(is_kept))
    elif whole.method == "pearson":
        yield from (whole._replace(names={0: name}, code=code) for code, name in shown.items())
    else:
        is_condition = pa.types.is_boolean(whole.labels.type)
        yield whole._replace(names={1: whole.column} if is_condition else shown)


def _warn_of_tiny_classes(names: list[str], counts: Array, method: str) -> None:
    is_tiny = (counts > 0) & (counts < TINY) & (counts * TINY <= counts.max(axis=1, keepdims=True))
    effect = "Among many units, some will fit so few by chance."
    if method == "mean_difference":
        noise = (is_tiny / np.sqrt(np.maximum(counts, 1))).sum(axis=1, keepdims=True)
        is_tiny &= 2 * noise > MOST_NOISE * (counts > 0).sum(axis=1, keepdims=True)
        effect = "Each class counts alike in mean_difference, so these few drive the ranking."
    if not is_tiny.any():
        return
    least = counts[is_tiny].min()
    code = np.argwhere(is_tiny & (counts == least))[0, 1]
    where = " of one group" if len(counts) > 1 else ""
    more = f", and {n:,} classes in all for under {TINY}" if (n := is_tiny.sum()) > 1 else ""
    warn(
        f"{names[code]} holds for only {least} of the tokens{where}{more}. {effect} To leave out "
        f"rare classes, give min_count={TINY} (--min-count {TINY})."
    )


def warn_of_other_classes(target: Target, tokens: Tokens) -> None:
    here, there = (
        {*labels_of((target.on_side(side, b) for b in tokens), ("target", target.column))}
        & {*(target.labels or ())}
        for side in held_out.SIDES.values()
    )
    if here != there:
        warn(
            f"{target.names[0]} has {len(here):,} classes where units are ranked and "
            f"{len(there):,} in the held-out tokens, so the two scores sum over other pairs. "
            "To compare them, leave out the rare classes."
        )


class Controls(NamedTuple):
    numeric: list[str]
    categorical: dict[str, pa.Array]  # the labels of each, the one with most first

    def predictors(self, target: Target, side: int, block: Block) -> correlation.Predictors:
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


def controls(names: list[str], tokens: Tokens) -> Controls:
    numeric = [name for name in names if is_quantity(tokens.empty.values["control", name])]
    found = {name: labels_of(tokens, ("control", name)) for name in names if name not in numeric}
    order = sorted(found, key=lambda name: -len(found[name]))
    if order[1:] and len(found[order[1]]) > MAX_SMALL_CATEGORIES:
        raise ActstoreError(
            f"The controls {order[0]} and {order[1]} both have over {MAX_SMALL_CATEGORIES} "
            "categories, and only one may. Leave one out, or join them into one: a || ' ' || b."
        )
    return Controls(numeric, {name: found[name] for name in order})
