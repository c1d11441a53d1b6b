"""Saying how large new layers will be, before they are written."""

from collections.abc import Mapping

import numpy as np

from actstore.common.disk import check_room, format_size
from actstore.common.progress import say
from actstore.store.io.folder import Folder
from actstore.store.reader import Store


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
