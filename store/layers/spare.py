"""Adding rows to a layer's last shard without copying it at each commit.

A shard in the store is never written to, only replaced. The file that was replaced lacks just the
rows of one commit, so it is kept as a spare, and becomes the next draft. Two files take turns.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from actstore.common.files import is_unshared
from actstore.store.layers.layer import ShardDraft

SPARE = "spare"  # beside a layer's shards


@runtime_checkable
class Resumable(ShardDraft, Protocol):
    def resume(self) -> None:
        """Undo `finish`, so that more rows can be written. The file is at the draft's path."""


class Version(NamedTuple):
    """The writer of one of a shard's files, and the row of the layer at which that ends."""

    writer: Resumable
    rows: int


class Spare:
    def __init__(self, draft: Path) -> None:
        self._draft, self._path = draft, draft.with_name(SPARE)
        self._placed: Version | None = None
        self._kept: Version | None = None

    def keep(self, path: Path, successor: ShardDraft, rows: int) -> None:
        """Keep the shard at `path`, which `successor` is about to replace."""
        if self._placed:
            with suppress(OSError):  # as where there are no hard links
                os.link(path, self._path)
                self._kept = self._placed
        self._placed = Version(successor, rows) if isinstance(successor, Resumable) else None

    def take(self) -> Version | None:
        """Make the spare the draft, unless a reader or a copy of the store still has that file."""
        kept, self._kept = self._kept, None
        if kept is None:
            return None
        if not is_unshared(self._path):
            self._path.unlink(missing_ok=True)
            return None
        self._path.replace(self._draft)
        kept.writer.resume()
        return kept

    def forget(self) -> None:
        """The shard is full, so its earlier files are of no use."""
        self._placed = None
