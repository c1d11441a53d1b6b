"""Progress bars and notes, on standard error."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from actstore.store.aliases import Advance
from actstore.store.disk import check_room, format_size
from actstore.store.places.folder import Folder
from actstore.store.reader import Store


@contextmanager
def progress_bar(title: str, total: float, show: bool) -> Iterator[Advance]:
    """Yield a function that advances the bar. Logs and pipes get only its final state."""
    columns = TextColumn("{task.description:<18}"), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns,
        TimeElapsedColumn(),
        console=Console(stderr=True),
        disable=not show,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)


def say(text: str, show: bool) -> None:
    if show:
        print(text, file=sys.stderr, flush=True)


def announce_layers(
    store: Store, widths: Mapping[str, int], dtype: str, show: bool, done: int = 0
) -> None:
    """Say how large new layers will be, and check that the rows not `done` fit on the disk."""
    rows, units = store.manifest.rows, sum(widths.values())
    row_bytes = units * np.dtype(dtype).itemsize
    if isinstance(store.place, Folder):
        check_room(store.root, (rows - done) * row_bytes)
    names = ", ".join(widths) if len(widths) <= 8 else f"{len(widths)} layers"
    size = format_size(rows * row_bytes)
    note = f"Writing {names}: {rows:,} tokens x {units:,} units of {dtype}, {size}."
    say(note, show and bool(widths))
    say(f"Resuming: {done:,} of {rows:,} tokens are done.", show and done > 0)
