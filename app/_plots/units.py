"""Plots of a number for each unit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from actstore._plots import style
from actstore._plots.canvas import Canvas
from actstore._plots.curves import Curves
from actstore._plots.style import Axes, text

TOP = 15
MAX_ROWS = 40  # of a heatmap
SCORES = {
    "pearson": "Pearson's r",
    "mean_difference": "mean difference",
    "auroc": "AUROC",
    "overlap": "histogram overlap",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "lca": "share of the probe's weight, from this unit down",
}
CHANCE = {"pearson": 0.0, "auroc": 0.5}


def _rankings(table: pa.Table) -> list[tuple[str, str, pa.Table]]:
    """The title, method and rows of each ranking."""
    keys = table.column_names[: table.column_names.index("layer")]
    found = []
    for (*values, target, method), rows in style.parts(table, keys).items():
        group = (f"{text(k, 24)}: {text(v, 24)}" for k, v in zip(keys, values, strict=False))
        found.append(("\n".join([text(target), *group]), method, rows))
    return found


def best_of_layers(
    canvas: Canvas, table: pa.Table, controlled: bool, models: Mapping[str, str]
) -> None:
    """The score of each layer's first unit; where it was held out, if there is such a score."""
    prefix = "held_out_" if "held_out_n" in table.column_names else ""
    title = "The best unit of each layer, with 95% intervals"
    entries: dict[str, Any] = {}
    for axes, (name, method, rows) in canvas.panels(title, _rankings(table), (5, 3.6), 2):
        rows = pa.concat_tables(part[:1] for part in style.parts(rows, ["layer"]).values())
        score, *ends = (np.asarray(rows[prefix + part]) for part in ("score", "low", "high"))
        shown = "partial r" if controlled else SCORES[method]
        if method in CHANCE:  # a unit's sign means nothing
            centre = CHANCE[method]
            signs = np.where(np.asarray(rows["score"]) < centre, -1, 1)
            score, *ends = (centre + signs * (part - centre) for part in (score, *ends))
            shown += ", sign aside"
            ends = list(np.sort(ends, axis=0))
        curves = Curves(rows["layer"].to_pylist(), models)
        entries = curves.draw(axes, score, ends, "model")
        axes.set(title=name + curves.cut, ylabel="held-out " * bool(prefix) + shown)
    if len(entries) > 1:
        canvas.legend(entries.values(), entries)


def ranking(canvas: Canvas, table: pa.Table, controlled: bool) -> None:
    title = "The best units, with 95% intervals"
    sides = ["", "held_out_"] if "held_out_n" in table.column_names else [""]
    size, columns = ((7, 3.6), 2) if "label" in table.column_names else ((4, 3.6), 3)
    panels = canvas.panels(title, _rankings(table), size, columns)
    for axes, (target, method, rows) in panels:
        rows, dots = rows[:TOP], []
        for number, prefix in enumerate(sides):
            y = np.arange(len(rows)) + 0.3 * (number - (len(sides) - 1) / 2)
            low, high, score = (
                np.asarray(rows[prefix + part]) for part in ("low", "high", "score")
            )
            axes.hlines(y, low, high, color=style.COLOURS[number])
            dots += axes.plot(score, y, "os"[number], color=style.COLOURS[number], markersize=4)
        names = [f"{row['layer']}[{row['unit']}]" for row in rows.to_pylist()]
        names = [style.unit_name(name, rows, row) for row, name in enumerate(names)]
        axes.set_yticks(range(len(rows)), names)
        axes.grid(axis="y", color=style.PALE, linewidth=0.5)
        axes.set(title=target, xlabel="partial r" if controlled else SCORES[method])
        axes.invert_yaxis()
    if len(sides) > 1:
        canvas.legend(dots, ["ranked on", "held out"])


def predictors(canvas: Canvas, table: pa.Table, unit: str) -> None:
    rows, axes = table[:TOP], canvas.axes()
    marks = [
        axes.plot(np.asarray(rows[name]), range(len(rows)), marker, color=colour)[0]
        for name, marker, colour in zip(("precision", "recall"), "os", style.COLOURS, strict=False)
    ]
    names = [text(f"{row['source']}: {row['label']}", 40) for row in rows.to_pylist()]
    axes.set_yticks(range(len(rows)), names)
    axes.grid(axis="y", color=style.PALE, linewidth=0.5)
    axes.set(title=f"The labels that go with {text(unit, 50)}, by F1", xlim=(-0.02, 1.02))
    axes.invert_yaxis()
    canvas.legend(marks, ["precision", "recall"])


def correlations(canvas: Canvas, table: pa.Table, layer: str, target: str) -> None:
    groups = style.parts(table, table.column_names[: table.column_names.index("unit")])
    title = f"Each unit of {layer} against {text(target)}"
    for axes, (key, rows) in canvas.panels(title, groups.items(), (4, 2.6)):
        units, r = np.asarray(rows["unit"]), np.asarray(rows["r"])
        axes.vlines(units, 0, r, color=style.BLUE, linewidth=float(np.clip(200 / len(r), 0.6, 4)))
        axes.axhline(0, color=style.GREY, linewidth=0.5)
        if not np.isnan(r).all():
            best = np.nanargmax(np.abs(r))
            axes.plot(units[best], r[best], "o", color=style.RED, markersize=4)
            name = style.unit_name(f" {units[best]}", rows, int(best), 24)
            axes.annotate(name, (units[best], r[best]), va="center")
        axes.set(xlabel="unit", ylabel="r", title=", ".join(map(text, key)))
        axes.locator_params(axis="x", integer=True)


def means(canvas: Canvas, table: pa.Table, layer: str) -> None:
    rows = table.take(np.sort(np.argsort(-np.asarray(table["n"]), kind="stable")[:MAX_ROWS]))
    some = f" ({len(rows)} largest of {len(table):,} groups)" if len(rows) < len(table) else ""
    axes = heatmap(canvas, rows, table.column_names[:-2], "mean", len(rows))
    axes.set_title(f"The mean of {layer}{some}")


def heatmap(canvas: Canvas, rows: pa.Table, by: list[str], column: str, count: int) -> Axes:
    """The vectors in a column, of these first of `count` rows."""
    matrix = np.array(
        np.broadcast_arrays(*(np.array(v or [None], float) for v in rows[column].to_pylist()))
    )
    limit = np.quantile(np.abs(np.nan_to_num(matrix, posinf=0, neginf=0)), 0.99) or 1
    axes = canvas.axes(8, 1.6 + 0.2 * len(rows))
    image = axes.imshow(
        matrix, "RdBu_r", aspect="auto", vmin=-limit, vmax=limit, interpolation="nearest"
    )
    names = [", ".join(text(row[key], 20) for key in by) for row in rows.select(by).to_pylist()]
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="unit", ylabel=text(", ".join(by)))
    axes.set_title(text(column) + style.first_of(len(rows), count))
    axes.locator_params(axis="x", integer=True)
    canvas.colorbar(image, extend="both")
    return axes


def dead(canvas: Canvas, table: pa.Table, widths: dict[str, int]) -> None:
    counts = np.array([table["layer"].to_pylist().count(name) for name in widths])
    axes = canvas.axes(7, 1.3 + 0.3 * len(widths))
    style.bars(axes, list(widths), 100 * counts / list(widths.values()))
    labels = [f"{n:,} of {width:,}" for n, width in zip(counts, widths.values(), strict=True)]
    axes.bar_label(axes.containers[0], labels, padding=4)  # type: ignore[arg-type]
    axes.set(xlabel="% of units", title="Dead units", xlim=(0, max(1, 1.25 * axes.get_xlim()[1])))


def matches(canvas: Canvas, table: pa.Table, layer: str, other: str) -> None:
    axes = canvas.axes()
    counts, edges = np.histogram(np.abs(table["r"].drop_null()), 40, (0, 1))
    chosen = axes.bar(edges[:-1], counts, np.diff(edges), align="edge", color=style.BLUE)
    if "held_out_r" in table.column_names:
        counts, _ = np.histogram(np.abs(table["held_out_r"].drop_null()), edges)
        tested = axes.stairs(counts, edges, color=style.ORANGE, linewidth=2)
        canvas.legend([chosen, tested], ["matched on", "held out"])
    axes.set(xlabel=f"|r| with the best match in {other}", ylabel=f"units of {layer}")
    axes.set_title("How well units match")
    axes.locator_params(axis="y", integer=True)
