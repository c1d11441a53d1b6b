"""Plots of the answers to queries, chosen by their shape.

The first columns are keys: all up to the last text, and then whole numbers until no two rows have
the same keys. The numbers after them are values.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from actstore._plots import style, units
from actstore._plots.canvas import Canvas
from actstore._plots.curves import Curves
from actstore._plots.style import Axes, text
from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError
from actstore.queries.selection.targets import is_number

MAX_BARS = 40
MAX_KEYED = 100_000  # rows; more are taken for a sample of points
IDS = {"unit", "token_id"}
BOUNDS = "low", "high"
COUNTS = "n", "count", "count_star()"


def answer(canvas: Canvas, table: pa.Table, models: Mapping[str, str]) -> None:
    if len({*table.column_names}) < table.num_columns:
        raise ActstoreError("Two columns have the same name. To plot them, rename one with AS.")
    plain = table.select([f.name for f in table.schema if not pa.types.is_nested(f.type)])
    if vectors := [f.name for f in table.schema if _is_vector(f.type)]:
        by = [name for name in _keys(plain, plain.num_columns) if name not in COUNTS]
        axes = units.heatmap(canvas, table[: units.MAX_ROWS], by, vectors[0], len(table))
        axes.set_xlabel("index in the vector")  # which may be a slice of a layer
        return
    numbers = [name for name in plain.column_names if is_number(plain[name])]
    keys = _keys(plain, plain.num_columns - 1)
    values = [name for name in numbers if name not in keys]
    if not values and numbers:  # as in SELECT avg(x), pos
        keys = [name for name in plain.column_names if name not in numbers]
        values = numbers
    if not values or not (keys or len(table) > 1):
        raise ActstoreError(
            "This answer suggests no plot. Select groups and then numbers, such as pos and "
            "avg(c[3]), or draw it yourself from .to_pandas()."
        )
    is_short_list = len(numbers) == 1 and len(table) <= MAX_BARS  # such as a sentence's words
    if keys and (is_short_list or _are_distinct(plain, keys)):
        _by_keys(canvas, plain, keys, values, models)
    else:
        _sample(canvas, plain, [name for name in keys if name not in numbers], numbers)


def _is_vector(type: pa.DataType) -> bool:
    return bool(pa.types.is_fixed_size_list(type) and not pa.types.is_nested(type.value_type))


def _keys(table: pa.Table, most: int) -> list[str]:
    names = table.column_names
    count = max((n + 1 for n, name in enumerate(names) if not is_number(table[name])), default=0)
    while count < most and pa.types.is_integer(table[count].type):
        if _are_distinct(table, names[:count]):
            break
        count += 1
    return [name for name in names[:count] if not pa.types.is_floating(table[name].type)]


def _are_distinct(table: pa.Table, keys: Sequence[str]) -> bool:
    if not keys or len(table) > MAX_KEYED:
        return len(table) == 1
    return len(table.group_by(keys).aggregate([])) == len(table)


def _numbers(table: pa.Table, name: str) -> Array:
    found = np.asarray(table[name].cast(pa.float64(), safe=False))
    return np.where(np.isfinite(found), found, np.nan)


def _labels(table: pa.Table, keys: Sequence[str]) -> list[str]:
    rows = zip(*(table[key].to_pylist() for key in keys), strict=True)
    return [", ".join(text(value, 30) for value in row) for row in rows]


def _by_keys(
    canvas: Canvas, table: pa.Table, keys: list[str], values: list[str], models: Mapping[str, str]
) -> None:
    """A panel for each value. `low` and `high` are the interval of the first."""
    has_bounds = {*BOUNDS} < {*values}
    shown = [name for name in values if not (has_bounds and name in BOUNDS)]
    shown = [name for name in shown if name not in COUNTS] or shown
    x = _axis_of(table, keys) if _are_distinct(table, keys) else None
    others = [name for name in keys if name != x]
    size = (4.5, 3.6) if x else (4.5, 0.9 + 0.22 * min(len(table), MAX_BARS))
    entries: dict[str, Any] = {}
    for axes, name in canvas.panels("", shown, size):
        ends = [_numbers(table, end) for end in BOUNDS] if has_bounds and name == shown[0] else []
        if x is None:
            _bars(axes, table, keys, name, ends)
            continue
        axes.set_ylabel(text(name))
        if is_number(table[x]):
            entries = _lines(axes, table, x, others, name, ends)
        else:
            curves = Curves(table[x].to_pylist(), models, _labels(table, others))
            entries = curves.draw(axes, _numbers(table, name), ends, "model")
            axes.set_title(curves.cut)
    if len(entries) > 1:
        canvas.legend(entries.values(), entries, text(", ".join(others)))


def _axis_of(table: pa.Table, keys: list[str]) -> str | None:
    """The key along which lines run, if the others make a few lines that are mostly unbroken."""
    has_layers = "layer" in keys and table["layer"].type == pa.string()
    layers = ["layer"] if has_layers and not table["layer"].null_count else []
    for x in [*layers, *(name for name in reversed(keys) if is_number(table[name]))]:
        lines = len(style.parts(table, [name for name in keys if name != x]))
        steps = len(table[x].unique())
        is_grid = steps > 1 and lines <= style.MAX_SERIES and 2 * len(table) > lines * steps
        is_list = x in IDS or ({*keys} & IDS and len(table) < lines * steps)  # as of the best units
        if is_grid and not (is_list and len(table) <= MAX_BARS):
            return x
    return None


def _lines(
    axes: Axes, table: pa.Table, x: str, others: list[str], value: str, ends: list[Array]
) -> dict[str, Any]:
    xs, ys, labels = _numbers(table, x), _numbers(table, value), _labels(table, others)
    keys, entries = np.array(labels or [""] * len(table)), {}
    for number, label in enumerate(dict.fromkeys(keys.tolist())):
        rows = np.flatnonzero(keys == label)
        rows = rows[np.argsort(xs[rows])]
        entries[label] = style.curve(axes, xs[rows], ys[rows], [e[rows] for e in ends], number)
        if x == "unit":  # neighbours have nothing in common
            entries[label].set(linestyle="", marker=".")
    axes.set_xlabel(text(x))
    axes.locator_params(axis="x", integer=True)
    return entries


def _bars(axes: Axes, table: pa.Table, keys: list[str], value: str, ends: list[Array]) -> None:
    rows = table[:MAX_BARS]
    style.bars(axes, _labels(rows, keys), _numbers(rows, value))
    if ends:
        axes.hlines(range(len(rows)), ends[0][:MAX_BARS], ends[1][:MAX_BARS], color="black")
    axes.set(xlabel=text(value), ylabel=text(", ".join(keys)))
    axes.set_title(style.first_of(len(rows), len(table)))


def _sample(canvas: Canvas, table: pa.Table, classes: list[str], numbers: list[str]) -> None:
    """Rows that no keys tell apart: a scatter of two numbers, or else a histogram of one."""
    axes, groups = canvas.axes(), style.parts(table, classes)
    if len(groups) > len(style.COLOURS):
        groups = {(): table}
    x, y = numbers[0], numbers[1] if numbers[1:] else None
    handles: list[Any] = []
    known = _numbers(table, x)
    edges = np.histogram_bin_edges(known[~np.isnan(known)], 40)
    for colour, rows in zip(style.COLOURS, groups.values(), strict=False):
        xs = _numbers(rows, x)
        if y is None:
            counts = np.histogram(xs[~np.isnan(xs)], edges)[0]
            handles.append(axes.stairs(counts, edges, color=colour, fill=len(groups) == 1))
        else:
            look: dict[str, Any] = {"s": 18 if len(table) < 3000 else 5, "linewidths": 0}
            handles.append(axes.scatter(xs, _numbers(rows, y), color=colour, alpha=0.6, **look))
    axes.set(xlabel=text(x), ylabel="rows" if y is None else text(y))
    if len(groups) > 1:
        labels = [", ".join(text(value, 20) for value in key) for key in groups]
        canvas.legend(handles, labels, text(", ".join(classes)))
