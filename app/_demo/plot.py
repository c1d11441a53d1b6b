"""One unit over one sentence, beside the depth that it tracks."""

from pathlib import Path

import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from actstore._terminal import inert

BLUE, GREY = "#0072B2", "#666666"


def plot_sentence(rows: pa.Table, unit: int, r: float | None, path: Path) -> None:
    """`rows` has the columns word, depth_vp and value."""
    figure = Figure(figsize=(max(7, 0.36 * len(rows) + 1.5), 4), layout="constrained")
    depth_axes = figure.subplots()
    unit_axes = depth_axes.twinx()
    positions = range(len(rows))
    depth_axes.bar(positions, rows["depth_vp"].to_pylist(), width=1, color="#DDDDDD")
    depth_axes.set_ylabel("VP depth (bars)", color=GREY)
    depth_axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    words = [inert(word)[:20] for word in rows["word"].to_pylist()]
    depth_axes.set_xticks(
        positions, words, rotation=50, ha="right", rotation_mode="anchor", parse_math=False
    )
    unit_axes.plot(positions, rows["value"].to_pylist(), "o-", color=BLUE, markersize=4)
    flipped = r is not None and r < 0
    unit_axes.yaxis.set_inverted(flipped)
    unit_axes.set_ylabel(f"c[{unit}] (line{', axis flipped' * flipped})", color=BLUE)
    strength = "" if r is None else f" (r = {r:.2f} on all held-out words)"
    depth_axes.set_title(f"Unit {unit} over a held-out sentence{strength}")
    for axes in (depth_axes, unit_axes):
        axes.spines["top"].set_visible(False)
    figure.savefig(path, dpi=130)
