"""Drawing a plot in our style, without pyplot, and saving it."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib
import matplotlib.figure
import matplotlib.rcsetup
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import fontManager

from actstore._plots.canvas import Canvas
from actstore._plots.style import COLOURS
from actstore.common.disk import write_errors
from actstore.common.errors import ActstoreError
from actstore.common.files import PathLike, local_path

DPI = 130
FORMATS = ("png", "pdf", "svg", "jpg", "jpeg")
# For scripts that matplotlib's default font lacks, if they are installed.
FALLBACK_FONTS = ("Noto Sans CJK JP", "Noto Sans", "Arial Unicode MS", "Microsoft YaHei")


class Figure(matplotlib.figure.Figure):
    def _repr_png_(self) -> bytes:
        """Draw for a notebook, which shows a plain figure only once pyplot is in use."""
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=100)
        return image.getvalue()


def render(draw: Callable[[Canvas], None], path: PathLike | None, ax: Any) -> Any:
    """Draw on `ax` and return it, or else on a new figure and return that."""
    given = [] if ax is None else list(np.ravel(np.array(ax, object)))
    if isinstance(path, Axes):
        raise ActstoreError("The first argument is a file. Give the axes by name: plot(ax=axes).")
    if ax is not None and not (given and all(isinstance(axes, Axes) for axes in given)):
        raise ActstoreError(f"`ax` is {ax!r:.60}. Give matplotlib axes, as from plt.subplots().")
    file = None if path is None else local_path(path)
    if file is not None and file.suffix[1:].lower() not in FORMATS:
        raise ActstoreError(f"Cannot save a plot as {file}. End its name with .png, .pdf or .svg.")
    installed = set(fontManager.get_font_names())
    style: Any = {
        "axes.prop_cycle": matplotlib.rcsetup.cycler(color=COLOURS),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": "medium",
        "font.family": [
            *matplotlib.rcParams["font.family"],
            *filter(installed.__contains__, FALLBACK_FONTS),
        ],
        "legend.frameon": False,
        "text.parse_math": True,  # so that \$ is a dollar
        "text.usetex": False,
    }
    with matplotlib.rc_context(style):
        figure = given[0].figure if given else Figure(figsize=(7, 4.2), layout="constrained")
        draw(Canvas(figure, given))
        if file is not None:
            with write_errors(file):
                figure.figure.savefig(file, dpi=DPI)  # also of a subfigure
    return ax if given else figure


def nothing(canvas: Canvas, *_: Any) -> None:
    axes = canvas.axes(4, 1)
    axes.set_axis_off()
    axes.text(0.5, 0.5, "The result has no rows.", ha="center", transform=axes.transAxes)
