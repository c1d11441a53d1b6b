"""Cutting text into the overlapping windows that a model reads, and those into chunks of rows."""

from collections.abc import Iterable, Iterator

import numpy as np

from actstore.ingest.capture.alignment import Aligned, Links


class Windows:
    """Cuts texts into windows of `size` pieces, which start every half window.

    A causal model's pieces are taken from the second half of a window, and a bidirectional one's
    from the middle half. A window has the links that it serves, and the rows that it completes.
    """

    def __init__(self, size: int | None, causal: bool) -> None:
        self.cuts = 0
        self._size = size
        self._causal = causal
        self._held: Aligned | None = None
        self._completed = self._begun = 0  # rows

    def of(self, sentences: Iterable[tuple[Aligned, bool]]) -> Iterator[Aligned]:
        """Cut sentences into windows. Each comes with whether it continues the one before."""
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

    def _finish(self) -> Aligned:
        """Emit a text's last window, with all links that are left, even those to an end token."""
        assert self._held is not None
        window, self._held = self._held, None
        self._completed += len(window.status)
        return window

    def _emit(self, size: int, served: int, stride: int) -> Aligned:
        assert self._held is not None
        ids, values, surprisals, n_pieces, status, unclaimed, *_ = self._held
        queries, keys, edited = self._held.queries, self._held.keys, self._held.edited
        cuts = [(x, x.pieces.searchsorted(served)) for x in (values, surprisals, queries)]
        now = [links.take(slice(cut)) for links, cut in cuts]
        later = [links.take(slice(cut, None)).shifted(-stride) for links, cut in cuts]
        waiting = [int(links.rows.min()) - self._completed for links in later if len(links.rows)]
        done = min([len(status), *waiting])
        self._completed += done
        self._begun = max([self._begun, *(int(x.rows.max()) + 1 for x in now if len(x.rows))])
        rest = Aligned(ids[stride:], later[0], later[1], n_pieces[done:], status[done:])
        edited_later = tuple(x.take(x.pieces >= stride).shifted(-stride) for x in edited)
        self._held = rest._replace(queries=later[2], keys=keys[stride:], edited=edited_later)
        is_open = self._begun > self._completed
        window = Aligned(ids[:size], now[0], now[1], n_pieces[:done], status[:done], unclaimed)
        window = window._replace(is_open=is_open, following=int(ids[size]))
        edited = tuple(x.take(x.pieces < size) for x in edited)
        return window._replace(queries=now[2], keys=keys[:size], edited=edited)


def chunks(windows: Iterable[Aligned], rows: int) -> Iterator[list[Aligned]]:
    """Runs of windows that complete about this many rows, and leave none half done."""
    chunk: list[Aligned] = []
    held = 0
    for window in windows:
        chunk.append(window)
        held += len(window.status)
        if held >= rows and not window.is_open:
            yield chunk
            chunk, held = [], 0
    if chunk:
        yield chunk


def _joined(a: Aligned, b: Aligned) -> Aligned:
    def links(x: Links, y: Links) -> Links:
        return Links(*map(np.concatenate, zip(x, y.shifted(len(a.ids)), strict=True)))

    return Aligned(
        np.concatenate([a.ids, b.ids]),
        links(a.values, b.values),
        links(a.surprisals, b.surprisals),
        np.concatenate([a.n_pieces, b.n_pieces]),
        np.concatenate([a.status, b.status]),
        a.unclaimed + b.unclaimed,
        queries=links(a.queries, b.queries),
        keys=np.concatenate([a.keys, b.keys]),
        edited=tuple(map(links, a.edited, b.edited)),
    )
