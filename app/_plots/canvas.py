"""Making a figure without pyplot, and saving it."""

import io
from collections.abc import Callable
from typing import Any

import matplotlib
import matplotlib.figure
import matplotlib.rcsetup
from matplotlib.font_manager import fontManager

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


def render(draw: Callable[[Figure], None], path: PathLike | None) -> Figure:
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
        figure = Figure(figsize=(7, 4.2), layout="constrained")
        draw(figure)
        if file is not None:
            with write_errors(file):
                figure.savefig(file, dpi=DPI)
    return figure


def nothing(figure: Figure, *_: Any) -> None:
    figure.set_size_inches(4, 1)
    figure.text(0.5, 0.5, "The result has no rows.", ha="center", va="center")
