"""What all plots share: colours, harmless text, ticks and bars."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from actstore._display import format_value
from actstore.common.errors import inert

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"

# Okabe and Ito's, which colour-blind readers can tell apart, without the yellow.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#000000")
BLUE, ORANGE, _, RED = COLOURS[:4]
GREY, PALE = "#666666", "#DDDDDD"
LABEL_OF = b"actstore.label_of"  # in a field's metadata: the column of the units that it labels
MAX_SERIES = 2 * len(COLOURS)


def text(value: Any, width: int = 40) -> str:
    """A value as a short label that matplotlib will not read as mathematics."""
    shown = inert(format_value(value, 3))
    shown = shown if len(shown) <= width else shown[: width - 1] + "…"
    return shown.replace("$", r"\$")


def unit_name(name: str, rows: pa.Table, row: int = 0, width: int = 40) -> str:
    """The name of a row's unit, followed by its label if it has one."""
    fields = [field for field in rows.schema if (field.metadata or {}).get(LABEL_OF) == b"unit"]
    label = rows[fields[0].name][row].as_py() if fields else None
    return name if label is None else f"{name}: {text(label, width)}"


def line(number: int) -> dict[str, Any]:
    turn, place = divmod(number, len(COLOURS))
    return {"color": COLOURS[place], "linestyle": "-" if turn % 2 == 0 else "--"}


def curve(axes: Axes, x: Any, y: Any, bounds: Sequence[Any], number: int) -> Any:
    """Draw and return the line with this number, and its interval if `bounds` has its ends."""
    look, is_short = line(number), len(x) <= 60
    (drawn,) = axes.plot(x, y, marker="o" if is_short else "", markersize=4, **look)
    if len(bounds):
        axes.fill_between(x, *bounds, color=look["color"], alpha=0.15, linewidth=0)
    if len(bounds) and is_short:
        axes.vlines(x, *bounds, color=look["color"], linewidth=1)
    return drawn


def parts(table: pa.Table, columns: Sequence[str]) -> dict[tuple[Any, ...], pa.Table]:
    """The rows for each value of these columns, in order of first appearance."""
    rows: dict[tuple[Any, ...], list[int]] = {}
    keys = zip(*(table[name].to_pylist() for name in columns), strict=True)
    for number, key in enumerate(keys if columns else [()] * len(table)):
        rows.setdefault(key, []).append(number)
    return {key: table.take(numbers) for key, numbers in rows.items()}


def first_of(shown: int, count: int) -> str:
    return f" (first {shown} of {count:,})" if shown < count else ""


def name_ticks(axes: Axes, names: Sequence[str]) -> None:
    """Label the x axis at 0, 1, 2 and so on, tilted if the names are crowded."""
    room = axes.figure.bbox.width / axes.figure.dpi * axes.get_position().width * 9  # characters
    tilt: Any = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
    is_crowded = len(names) * (max(map(len, names)) + 1) > room
    axes.set_xticks(range(len(names)), names, **(tilt if is_crowded else {}))


def bars(axes: Axes, names: Sequence[str], lengths: Any) -> None:
    """Draw named horizontal bars, from the top down."""
    axes.barh(range(len(names)), lengths, color=BLUE, height=0.7)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
