"""Plots of how values are spread."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from actstore._plots import style
from actstore._plots.canvas import Canvas
from actstore._plots.style import text


def _keys(table: pa.Table, first_value: str) -> tuple[list[str], list[str]]:
    """The columns that name the layer or unit, and those that name the group."""
    names = table.column_names[: table.column_names.index(first_value)]
    place = [name for name in names if name in ("layer", "unit")]
    return place, names[len(place) :]


def _place(key: Sequence[Any]) -> str:
    return key[0] + "".join(f"[{unit}]" for unit in key[1:])


def histograms(canvas: Canvas, table: pa.Table) -> None:
    place, by = _keys(table, "low")
    sizes = {key: np.sum(rows["n"]) for key, rows in style.parts(table, by).items()}
    # The spikes of a tiny group would flatten the rest.
    common = [key for key, size in sizes.items() if size >= max(sizes.values()) / 100]
    largest = set(sorted(common, key=lambda key: -sizes[key])[: style.MAX_SERIES])
    shown, sources = [key for key in sizes if key in largest], style.parts(table, place)
    for axes, (key, rows) in canvas.panels("Histograms", sources.items(), (3.6, 2.6)):
        groups, steps = style.parts(rows, by), []
        for number, bins in enumerate(groups[group] for group in shown):
            edges = np.append(bins["low"], bins["high"][-1].as_py())
            look = {"fill": not by, "linewidth": 1.3 if by else 0, **style.line(number)}
            steps.append(axes.stairs(np.nan_to_num(np.asarray(bins["share"])), edges, **look))
        axes.set_xlabel(style.unit_name(_place(key), rows))
        axes.set(ylabel="share of the group" if by else "share of values")
    if by:
        some = f"\n({len(shown)} largest of {len(sizes):,})" if len(shown) < len(sizes) else ""
        labels = [", ".join(text(value, 20) for value in key) for key in shown]
        canvas.legend(steps, labels, text(", ".join(by), 24) + some)


def quantisation(canvas: Canvas, table: pa.Table, tolerance: float) -> None:
    place, by = _keys(table, "level")
    found = style.parts(table, place + by)
    keys, levels = list(found)[:40], table["level"].unique().to_pylist()
    percent = 100 * np.nan_to_num([np.asarray(found[key]["share"]) for key in keys])
    if len(levels) > len(style.COLOURS):
        percent, levels = percent.sum(axis=1, keepdims=True), ["any"]
    axes, starts = canvas.axes(7, max(1.4 + 0.3 * len(keys), 2.4)), percent.cumsum(axis=1) - percent
    y = range(len(keys))
    stacks = [axes.barh(y, percent[:, n], 0.7, starts[:, n]) for n in range(len(levels))]
    units = {key: style.unit_name(_place(key[: len(place)]), found[key], 0, 24) for key in keys}
    names = [", ".join([units[key], *map(text, key[len(place) :])]) for key in keys]
    axes.set_yticks(y, names)
    title = f"Values within {tolerance:g} of a level{style.first_of(len(keys), len(found))}"
    axes.set(xlim=(0, 100), xlabel="% of values", title=title)
    axes.invert_yaxis()
    canvas.legend(stacks, map(text, levels), "level")


def profile(canvas: Canvas, table: pa.Table, value: str) -> None:
    target, kind = table.column_names[0], table.schema.types[0]
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    rows = table
    if not is_number:
        rows = table.take(np.argsort(-np.asarray(table["n"]), kind="stable")[:50]).sort_by("median")
    axes = canvas.axes() if is_number else canvas.axes(max(7, 0.22 * len(rows) + 2.5), 4.4)
    x = np.asarray(rows[target]) if is_number else np.arange(len(rows))
    q1, q3, median, mean = (np.asarray(rows[name]) for name in ("q1", "q3", "median", "mean"))
    middle = axes.vlines(x, q1, q3, color=style.COLOURS[4], linewidth=5)
    (medians,) = axes.plot(x, median, "o-" if is_number else "o", color=style.BLUE, markersize=4)
    (means,) = axes.plot(x, mean, "x", color=style.RED, markersize=5)
    if is_number:
        axes.locator_params(axis="x", integer=pa.types.is_integer(kind))
    else:
        style.name_ticks(axes, [text(name, 16) for name in rows[target].to_pylist()])
    some = f" ({len(rows)} commonest of {len(table):,})" if len(rows) < len(table) else ""
    axes.set(xlabel=text(target) + some, ylabel=text(value))
    axes.set_title(f"{text(value)} by {text(target)}")
    canvas.legend([medians, means, middle], ["median", "mean", "middle half"])
