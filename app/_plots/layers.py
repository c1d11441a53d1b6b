"""Plots that compare layers or models: probes, components and similarity."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from actstore._plots import style
from actstore._plots.canvas import Canvas
from actstore._plots.curves import Curves
from actstore._plots.style import Axes, text
from actstore.common.arrays import Array

BASELINES = {"word": ("word identity", "--"), "majority": ("majority", ":")}
METRICS = {"r2": "R²", "auroc": "AUROC", "macro_f1": "macro F1"}


def probes(
    canvas: Canvas,
    table: pa.Table,
    target: str,
    penalty: str | None,
    merits: Array,
    models: Mapping[str, str],
) -> None:
    """A path for each layer if there are several alphas, or else a line for each model."""
    table = table.append_column("merit", pa.array(merits, from_pandas=True))
    splits = [name for name in ("test", "dev", "train") if name in table.column_names]
    scored = next((name for name in splits if table[name].null_count < len(table)), splits[-1])
    if len(table) > len(table["layer"].unique()):
        axes = canvas.axes(8, 4.4)
        series, cut = _paths(axes, table, penalty)
        entries = {
            name: style.curve(axes, x, np.asarray(rows[scored]), _bounds(rows), number)
            for number, (name, rows, x) in enumerate(series)
        }
    else:
        curves = Curves(table["layer"].to_pylist(), models)
        axes, cut = canvas.axes(curves.width, 4.4), curves.cut
        entries = curves.draw(axes, np.asarray(table[scored]), _bounds(table), "probe")
        lines = zip(entries, curves.lines, strict=False)
        series = [(name, table.take(rows), curves.x[rows]) for name, (_, rows) in lines]
    for number, (_, rows, x) in enumerate(series if "control" in table.column_names else []):
        look = {**style.line(number), "linestyle": "-.", "marker": "x", "alpha": 0.7}
        (line,) = axes.plot(x, np.asarray(rows["control"]), **look)
        entries.setdefault("control task", line)
    for column, (name, dashes) in BASELINES.items():
        if column in table.column_names and len(known := table[column].drop_null()):
            entries[name] = axes.axhline(np.median(known), color=style.GREY, linestyle=dashes)
    interval = ", with 95% interval" if scored == "test" else ""
    axes.set(title=f"Probes for {text(target)}{cut}", ylabel=f"{scored} {_metric(table)}{interval}")
    canvas.legend(entries.values(), entries)


def _bounds(rows: pa.Table) -> list[Array]:
    return [np.asarray(rows["low"]), np.asarray(rows["high"])]


def _paths(
    axes: Axes, table: pa.Table, penalty: str | None
) -> tuple[list[tuple[str, pa.Table, Array]], str]:
    """Set up the x axis. Gives each layer's name, rows and x, and what to add to the title."""
    by_layer, along = style.parts(table, ["layer"]), "units" if penalty == "l1" else "alpha"
    if "k" in table.column_names and len(table["k"].unique()) > 1:
        along = "k"
        by_layer = {key: _best_of_each_k(rows) for key, rows in by_layer.items()}
    series = [(name, rows, np.asarray(rows[along])) for (name,), rows in by_layer.items()]
    series = series[: style.MAX_SERIES]
    if along != "alpha":
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel("units chosen" if along == "k" else "units with a weight")
    else:
        axes.set(xlabel="alpha", xscale="log")
    return series, style.first_of(len(series), len(by_layer))


def _best_of_each_k(rows: pa.Table) -> pa.Table:
    ordered = rows.sort_by([("k", "ascending"), ("merit", "descending")])
    return ordered.take(np.unique(ordered["k"], return_index=True)[1])


def _metric(table: pa.Table) -> str:
    name = table["metric"][0].as_py()
    rate = f" at {100 * table['fpr'][0].as_py():g}% FPR" if "fpr" in table.column_names else ""
    return METRICS.get(name, name) + rate


def differences(canvas: Canvas, table: pa.Table) -> None:
    """A series for each layer that the others are compared with."""
    by_other, names = style.parts(table, ["other"]), table["layer"].unique().to_pylist()
    axes, entries = canvas.axes(max(8, 0.25 * len(names) + 3), 4.4), {}
    shown = list(by_other.items())[: style.MAX_SERIES]
    for number, ((other,), rows) in enumerate(shown):
        x = np.array([names.index(name) for name in rows["layer"].to_pylist()], float)
        x += 0.6 * ((number + 0.5) / len(shown) - 0.5)
        look = {"color": style.line(number)["color"]}
        marker = "o^"[number // len(style.COLOURS)]
        entries[other] = axes.scatter(x, np.asarray(rows["difference"]), marker=marker, **look)
        axes.vlines(x, np.asarray(rows["low"]), np.asarray(rows["high"]), **look)
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    style.name_ticks(axes, names)
    axes.set(xlim=(-0.5, len(names) - 0.5), ylabel=f"test {_metric(table)}, with 95% interval")
    axes.set_title(f"Paired differences{style.first_of(len(shown), len(by_other))}")
    canvas.legend(entries.values(), entries, "minus")


def scree(canvas: Canvas, table: pa.Table, layer: str) -> None:
    axes, x = canvas.axes(), np.asarray(table["component"])
    bars = axes.bar(x, 100 * np.asarray(table["share"]), color=style.BLUE)
    total = 100 * np.asarray(table["cumulative"])
    (line,) = axes.plot(x, total, marker="o" if len(x) <= 50 else "", color=style.ORANGE)
    axes.set(xlabel="component", ylabel="% of variance", title=f"Principal components of {layer}")
    axes.locator_params(axis="x", integer=True)
    canvas.legend([line, bars], ["cumulative", "each"])


def similarity(canvas: Canvas, table: pa.Table, title: str) -> None:
    rows, columns = (table[name].unique().to_pylist() for name in ("layer", "other"))
    matrix = np.asarray(table[2]).reshape(len(rows), len(columns))
    side = 0.55 if max(matrix.shape) <= 14 else 0.22
    axes = canvas.axes(3.5 + side * len(columns), 2 + side * len(rows))
    canvas.colorbar(axes.imshow(matrix, "viridis", vmin=0, vmax=1, aspect="auto"))
    axes.set_yticks(range(len(rows)), rows)
    style.name_ticks(axes, columns)
    axes.set_title(title)
    for (y, x), score in np.ndenumerate(matrix if side > 0.5 else []):
        colour = "white" if score < 0.55 else "black"
        shown = "" if np.isnan(score) else f"{score:.2f}"
        axes.text(x, y, shown, ha="center", va="center", color=colour)
