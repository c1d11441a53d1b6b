"""The plot of an ablation."""

import numpy as np
import pyarrow as pa

from actstore._plots import style
from actstore._plots.canvas import Canvas
from actstore._plots.style import text

SERIES = {"best": ("change", "low", "high"), "random": ("random", "random_low", "random_high")}


def changes(canvas: Canvas, table: pa.Table) -> None:
    """A panel for each group, the largest first, all on one scale."""
    groups = style.parts(table, keys := table.column_names[: table.column_names.index("k")])
    items = sorted(groups.items(), key=lambda item: -item[1]["n"][0].as_py())
    title = "Change in surprisal when units are ablated, with 95% intervals"
    panels, entries = canvas.panels(title, items, (3.2, 2.8)), {}
    for axes, (key, rows) in panels:
        x = np.arange(len(rows))
        for number, (name, columns) in enumerate(SERIES.items()):
            if columns[0] in rows.column_names:
                y, low, high = (np.asarray(rows[column], float) for column in columns)
                at, colour = x + 0.06 * (2 * number - 1), (style.RED, style.BLUE)[number]
                (entries[name],) = axes.plot(at, y, color=colour, marker="os"[number], markersize=4)
                axes.vlines(at, low, high, color=colour)
        axes.axhline(0, color=style.GREY, linewidth=0.6)
        axes.set_xticks(x, [f"{k:,}" for k in rows["k"].to_pylist()])
        named = (f"{text(name, 20)}: {text(v, 20)}" for name, v in zip(keys, key, strict=True))
        axes.set(title="\n".join(named), xlim=(-0.4, len(x) - 0.6))
        axes.set(xlabel="units ablated", ylabel="nats per token")
    limits = np.array([axes.get_ylim() for axes, _ in panels])
    for axes, _ in panels:
        axes.set_ylim(limits.min(), limits.max())
    canvas.legend(entries.values(), entries, "units")
