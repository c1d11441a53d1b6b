"""Plots that show words: ranked lists, labelled points and sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from actstore._plots import style
from actstore._plots.canvas import Canvas
from actstore._plots.style import Axes, text

MAX_BARS = 20
MAX_LABELS = 80
MAX_SPELLED_OUT = 6  # sentences
MAX_WORDS = 60


def lists(canvas: Canvas, table: pa.Table, title: str, per: str, label: str, score: str) -> None:
    """A panel for each value of `per`, with a bar for each row."""
    found, label = style.parts(table, [per]), label if label in table.column_names else "token_id"
    height = 1 + 0.22 * min(max(map(len, found.values())), MAX_BARS)
    size, columns = ((8, height), 1) if label == "context" else ((3, height), 4)
    for axes, ((key,), rows) in canvas.panels(title, found.items(), size, columns):
        names = [text(name, 80 if label == "context" else 20) for name in rows[label].to_pylist()]
        style.bars(axes, names[:MAX_BARS], np.asarray(rows[score])[:MAX_BARS])
        name = style.unit_name(f"unit {key}", rows) if per == "unit" else text(key)
        axes.set(title=name, xlabel=score)


def points(
    canvas: Canvas,
    table: pa.Table,
    title: str,
    coordinates: list[str],
    label: str | None,
    colour: str | None,
) -> None:
    names = coordinates[:2]
    x, y = (*(np.asarray(table[name]) for name in names), np.zeros(len(table)))[:2]
    axes = canvas.axes(8.5, 6.5)
    size = 30 if len(x) < 300 else 18 if len(x) < 3000 else 6
    look: dict[str, Any] = {"s": size, "linewidths": 0, "alpha": 0.8}
    if colour is None:
        axes.scatter(x, y, color=style.COLOURS[4], **look)
    elif pa.types.is_floating(kind := table[colour].type) or pa.types.is_integer(kind):
        axes.scatter(x, y, color=style.PALE, **look)
        shaded = axes.scatter(x, y, c=np.asarray(table[colour]), cmap="viridis", **look)
        canvas.colorbar(shaded, label=text(colour))
    else:
        _by_class(canvas, axes, x, y, table[colour].to_pylist(), colour, look)
    axes.set(title=title, xlabel=names[0], ylabel="".join(names[1:]))
    if label is not None and len(table[label].unique()) > 1:
        order = (
            np.argsort(-np.asarray(table["n"]))
            if "n" in table.column_names
            else np.random.default_rng(0).permutation(len(x))
        )
        _label(axes, x[order], y[order], table[label].take(order).to_pylist())


def _by_class(
    canvas: Canvas, axes: Axes, x: Any, y: Any, classes: list[Any], name: str, look: Any
) -> None:
    texts = [text(value, 20) for value in classes]
    labels, codes, counts = np.unique(texts, return_inverse=True, return_counts=True)
    shown, handles = np.argsort(-counts, kind="stable")[: style.MAX_SERIES], []
    for number, code in enumerate(shown):
        mark = {"color": style.line(number)["color"], "marker": "o^"[number // len(style.COLOURS)]}
        handles.append(axes.scatter(x[codes == code], y[codes == code], **mark, **look))
    if (rest := ~np.isin(codes, shown)).any():
        handles.append(axes.scatter(x[rest], y[rest], color="#BBBBBB", zorder=0, **look))
    canvas.legend(handles, [*labels[shown], "others"][: len(handles)], text(name, 24))


def _label(axes: Axes, x: Any, y: Any, words: list[Any]) -> None:
    """Label the points in order, each word once, and only where it covers no other."""
    axes.margins(0.07)
    axes.figure.figure.draw_without_rendering()
    boxes: dict[str, Any] = {}
    texts = (text(word, 16) for word in words[: 8 * MAX_LABELS])
    for place, word in zip(zip(x, y, strict=True), texts, strict=False):
        if word in boxes or len(boxes) == MAX_LABELS:
            continue
        backing = {"facecolor": "white", "alpha": 0.6, "linewidth": 0, "pad": 0.5}
        note = axes.annotate(word, place, (2, 2), textcoords="offset points", size=8, bbox=backing)
        note.set_in_layout(False)
        box = note.get_window_extent().padded(2)
        if box.count_overlaps(list(boxes.values())):
            note.remove()
        else:
            boxes[word] = box


def trace(canvas: Canvas, table: pa.Table, keys: Sequence[str], values: Mapping[str, str]) -> None:
    """`values` gives each column to draw its title."""
    sentences = list(style.parts(table, keys).values())
    if len(sentences) > MAX_SPELLED_OUT:
        title = f"Trajectories over {len(sentences):,} sentences"
        for axes, name in canvas.panels(title, values, (8, 3), 1):
            for rows in sentences:
                opacity = max(2 / len(sentences) ** 0.6, 0.03)
                axes.plot(_numbers(rows, name), color=style.BLUE, linewidth=0.8, alpha=opacity)
            axes.set(xlabel="position", ylabel=text(values[name]))
        return
    longest = max(map(len, sentences))
    title = f"The first {MAX_WORDS} words of each sentence" if longest > MAX_WORDS else ""
    size = 0.22 * min(longest, MAX_WORDS) + 3, 2.7
    # Whole numbers, such as a depth, are bars on a second axis.
    counted = [name for name in values if not pa.types.is_floating(table[name].type)]
    barred = counted[:1] if len(values) > 1 else []
    lined = [name for name in values if name not in barred][: style.MAX_SERIES]
    for axes, rows in canvas.panels(title, sentences, size, 1):
        rows = rows[:MAX_WORDS]
        entries: dict[str, Any] = {}
        style.name_ticks(axes, [text(word, 16) for word in rows["word"].to_pylist()])
        for name in barred:
            entries[name] = axes.bar(range(len(rows)), _numbers(rows, name), 1, color=style.PALE)
            axes.set_ylabel(text(name, 24), color=style.GREY)
            axes.locator_params(axis="y", integer=True)
            axes = axes.twinx()
            axes.spines["right"].set_visible(True)
        for number, name in enumerate(lined):
            (entries[name],) = axes.plot(
                _numbers(rows, name), marker="o", markersize=3, **style.line(number)
            )
        axes.set_ylabel(text(values[lined[0]], 24) if len(lined) == 1 else "")
    if len(entries) > 1:
        canvas.legend(entries.values(), [text(values[name], 24) for name in entries])


def _numbers(rows: pa.Table, name: str) -> Any:
    return np.asarray(rows[name].cast(pa.float64(), safe=False))
