"""Cutting text into the overlapping windows that a model reads, and those into chunks of rows."""

import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from actstore.ingest.capture.alignment import Aligned, Links


class Window(NamedTuple):
    """`content` has the links that this window serves, and the rows that it completes."""

    content: Aligned
    is_open: bool  # it has begun a row that the next window completes


class Windows:
    """Each piece is taken from one window, where it has the most context that the stride allows.

    Windows of `size` pieces start every half window. A causal model's pieces come from the second
    half of a window, and a bidirectional one's from the middle half.
    """

    def __init__(self, size: int | None, causal: bool) -> None:
        self.cuts = 0
        self._size = size
        self._causal = causal
        self._held: Aligned | None = None
        self._completed = self._begun = 0  # rows

    def of(self, sentences: Iterable[tuple[Aligned, bool]]) -> Iterator[Window]:
        """Each sentence comes with whether it continues the text before it."""
        for sentence, continues in sentences:
            if self._held is not None and not continues:
                yield self._finish()
            self._held = sentence if self._held is None else _joined(self._held, sentence)
            while self._size is not None and len(self._held.ids) > self._size:
                overlap = self._size // 2
                served = self._size - (0 if self._causal else overlap // 2)
                self.cuts += 1
                yield self._emit(self._size, served, self._size - overlap)
        if self._held is not None:
            yield self._finish()

    def _finish(self) -> Window:
        """The last window of a text serves all that is left, links to an end token included."""
        assert self._held is not None
        window = self._emit(len(self._held.ids), sys.maxsize, len(self._held.ids))
        self._held = None
        return window

    def _emit(self, size: int, served: int, stride: int) -> Window:
        assert self._held is not None
        ids, values, surprisals, n_pieces, status, unclaimed = self._held
        now, later = zip(*(_split(x, served, stride) for x in (values, surprisals)), strict=True)
        waiting = [int(links.rows.min()) - self._completed for links in later if len(links.rows)]
        done = min([len(status), *waiting])
        self._completed += done
        self._begun = max([self._begun, *(int(x.rows.max()) + 1 for x in now if len(x.rows))])
        self._held = Aligned(ids[stride:], later[0], later[1], n_pieces[done:], status[done:])
        content = Aligned(ids[:size], now[0], now[1], n_pieces[:done], status[:done], unclaimed)
        return Window(content, self._begun > self._completed)


def chunks(windows: Iterable[Window], rows: int) -> Iterator[list[Window]]:
    """Runs of windows that complete about this many rows, and leave none half done."""
    chunk: list[Window] = []
    held = 0
    for window in windows:
        chunk.append(window)
        held += len(window.content.status)
        if held >= rows and not window.is_open:
            yield chunk
            chunk, held = [], 0
    if chunk:
        yield chunk


def _split(links: Links, served: int, stride: int) -> tuple[Links, Links]:
    rows, pieces, weights = links
    cut = pieces.searchsorted(served)
    now = Links(rows[:cut], pieces[:cut], weights[:cut])
    return now, Links(rows[cut:], pieces[cut:] - stride, weights[cut:])


def _joined(a: Aligned, b: Aligned) -> Aligned:
    def links(x: Links, y: Links) -> Links:
        moved = y._replace(pieces=y.pieces + len(a.ids))
        return Links(*map(np.concatenate, zip(x, moved, strict=True)))

    return Aligned(
        np.concatenate([a.ids, b.ids]),
        links(a.values, b.values),
        links(a.surprisals, b.surprisals),
        np.concatenate([a.n_pieces, b.n_pieces]),
        np.concatenate([a.status, b.status]),
        a.unclaimed + b.unclaimed,
    )
