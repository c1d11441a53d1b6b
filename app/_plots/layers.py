"""Plots that compare layers or models: probes, components and similarity."""

import numpy as np
import pyarrow as pa

from actstore._plots import style
from actstore._plots.canvas import Canvas
from actstore._plots.style import text
from actstore.common.arrays import Array

BASELINES = {"word": ("word identity", "--"), "majority": ("majority", ":")}
METRICS = {"r2": "R²", "auroc": "AUROC", "macro_f1": "macro F1"}


def probes(
    canvas: Canvas, table: pa.Table, target: str, penalty: str | None, merits: Array
) -> None:
    """A path for each layer if there are several alphas, or else one point for each layer."""
    table = table.append_column("merit", pa.array(merits, from_pandas=True))
    by_layer = style.parts(table, ["layer"])
    splits = [name for name in ("test", "dev", "train") if name in table.column_names]
    scored = next((name for name in splits if table[name].null_count < len(table)), splits[-1])
    is_path, entries = len(table) > len(by_layer), {}
    axes = canvas.axes(max(8, 0.25 * len(by_layer) + 3), 4.4)
    if is_path:
        along = "units" if penalty == "l1" else "alpha"
        if "k" in table.column_names and len(table["k"].unique()) > 1:
            along = "k"
            by_layer = {key: _best_of_each_k(rows) for key, rows in by_layer.items()}
        series = [(name, rows, np.asarray(rows[along])) for (name,), rows in by_layer.items()]
        series = series[: style.MAX_SERIES]
        title = f"Probes for {text(target)}{style.first_of(len(series), len(by_layer))}"
        if along != "alpha":
            axes.set_xscale("symlog", linthresh=1, linscale=0.4)
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set_xlabel("units chosen" if along == "k" else "units with a weight")
        else:
            axes.set(xlabel="alpha", xscale="log")
    else:
        series, title = [("probe", table, np.arange(len(table)))], f"Probes for {text(target)}"
        style.name_ticks(axes, table["layer"].to_pylist())
        axes.set_xlim(-0.5, len(table) - 0.5)
    for number, (name, rows, x) in enumerate(series):
        look = style.line(number)
        (entries[name],) = axes.plot(x, np.asarray(rows[scored]), marker="o", markersize=4, **look)
        axes.vlines(x, np.asarray(rows["low"]), np.asarray(rows["high"]), color=look["color"])
        if "control" in rows.column_names:
            look = {"color": look["color"], "linestyle": "-.", "marker": "x", "alpha": 0.7}
            (line,) = axes.plot(x, np.asarray(rows["control"]), **look)
            entries.setdefault("control task", line)
    for column, (name, dashes) in BASELINES.items():
        if column in table.column_names and len(known := table[column].drop_null()):
            entries[name] = axes.axhline(np.median(known), color=style.GREY, linestyle=dashes)
    metric = _metric(table)
    interval = ", with 95% interval" if scored == "test" else ""
    axes.set(title=title, ylabel=f"{scored} {metric}{interval}")
    canvas.legend(entries.values(), entries)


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


def similarity(canvas: Canvas, table: pa.Table) -> None:
    rows, columns = (table[name].unique().to_pylist() for name in ("layer", "other"))
    matrix = np.asarray(table["cka"]).reshape(len(rows), len(columns))
    side = 0.55 if max(matrix.shape) <= 14 else 0.22
    axes = canvas.axes(3.5 + side * len(columns), 2 + side * len(rows))
    canvas.colorbar(axes.imshow(matrix, "viridis", vmin=0, vmax=1, aspect="auto"))
    axes.set_yticks(range(len(rows)), rows)
    style.name_ticks(axes, columns)
    axes.set_title("Linear CKA")
    for (y, x), score in np.ndenumerate(matrix if side > 0.5 else []):
        colour = "white" if score < 0.55 else "black"
        shown = "" if np.isnan(score) else f"{score:.2f}"
        axes.text(x, y, shown, ha="center", va="center", color=colour)
