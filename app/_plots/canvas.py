"""Where a plot is drawn: on a figure of its own, or on axes that the user gave."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from actstore._plots.style import Axes, first_of
from actstore.common.errors import ActstoreError

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

T = TypeVar("T")

MAX_PANELS = 12


class Canvas:
    """With `given` axes, the figure is the user's, and keeps its size, title and other axes."""

    def __init__(self, figure: "FigureBase", given: Sequence[Axes] = ()) -> None:
        self.figure: Any = figure
        self._given = given
        self._used: list[Axes] = []

    def axes(self, width: float = 7, height: float = 4.2) -> Axes:
        """The one panel of a plot that has about this size in inches."""
        if not self._given:
            self.figure.set_size_inches(width, height)
        self._used = [self._given[0] if self._given else self.figure.subplots()]
        return self._used[0]

    def panels(
        self, title: str, items: Collection[T], size: tuple[float, float], columns: int = 3
    ) -> list[tuple[Axes, T]]:
        """Pair each of the first MAX_PANELS items with a panel of about this size in inches."""
        shown = min(len(items), max(len(self._given), MAX_PANELS))
        columns = min(shown, 2 if shown == 4 and columns > 1 else columns)
        rows = math.ceil(shown / columns)
        if self._given:
            self._used = self._shared_out(shown, rows, columns)
            if shown < len(items):
                self._used[0].set_title(first_of(shown, len(items)), loc="left", size="small")
        else:
            self.figure.set_size_inches(max(size[0] * columns, 7), max(size[1] * rows + 0.5, 3.5))
            self.figure.suptitle(title + first_of(shown, len(items)))
            self._used = [self.figure.add_subplot(rows, columns, n + 1) for n in range(shown)]
        return list(zip(self._used, items, strict=False))

    def _shared_out(self, count: int, rows: int, columns: int) -> list[Axes]:
        """The given axes, if they are enough. A single one shrinks, and others fill its place."""
        if len(self._given) >= count:
            return list(self._given[:count])
        first, *others = self._given
        if others or (place := first.get_subplotspec()) is None:
            raise ActstoreError(f"This plot has {count} panels. Give a list of {count} axes.")
        grid = place.subgridspec(rows, columns)
        first.set_subplotspec(grid[0])
        return [first, *(self.figure.add_subplot(grid[n]) for n in range(1, count))]

    def legend(self, handles: Iterable[Any], labels: Iterable[str], title: str = "") -> None:
        """Put a legend beside the panels, or in the user's. Labels may start with an underscore."""
        labels = list(labels)
        entries = list(handles), ["x"] * len(labels)
        if self._given:
            box = self._used[-1].legend(*entries, title=title, fontsize="small")
        else:
            box = self.figure.legend(*entries, title=title, loc="outside right center")
        for entry, label in zip(box.get_texts(), labels, strict=True):
            entry.set_text(label)

    def colorbar(self, image: Any, **options: Any) -> None:
        self.figure.colorbar(image, ax=image.axes, **options)
