"""Making a new store, or adding rows to one, batch by batch."""

import math
import os
import threading
import time
import weakref
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from actstore.common.disk import write_errors
from actstore.common.docstrings import shared_arguments
from actstore.common.errors import ActstoreError, warn
from actstore.common.files import PathLike, local_path
from actstore.store.format.manifest import as_json
from actstore.store.layers.layer_group import storage_dtype
from actstore.store.reader import Store
from actstore.store.write.appender import Appender
from actstore.store.write.destination import Destination, check_destination, committed

COMMIT_SECONDS = 30
# A commit may cost a copy of each layer's last shard, so wide stores commit less often.
WORK_PER_COMMIT = 20


@shared_arguments
def create(
    path: PathLike,
    *,
    dtype: Any = "float32",
    overwrite: bool = False,
    append: bool = False,
    provenance: Mapping[str, Any] | None = None,
) -> "Writer":
    """Start [a store of your own arrays](writing.md), to be written batch by batch.

    Args:
        path: The folder of the store.
        {dtype}
        overwrite: Replace a store at `path`, once the new one is finished. Other files and folders
            are never replaced.
        append: Add rows to the store at `path`, if there is one.
        {provenance}

    Returns:
        A [`Writer`](#writer), to use in a `with` block.

    Example:
        with actstore.create("mine.acts") as writer:
            writer.append({"word": ["a", "dog"]}, {"h": numpy.ones((2, 16))})
    """
    root, dtype, notes = local_path(path), storage_dtype(dtype), as_json(provenance)
    if overwrite and append:
        raise ActstoreError("A store is either replaced or appended to. Choose one of the two.")
    with write_errors(root):
        again = not (overwrite or append) and _was_cut_short(root, notes)
        writer = Writer(Destination(root, overwrite or again, append=append), dtype, notes)
    if again:
        try:
            if not _was_cut_short(root, notes):  # its writer ended before this one got the lock
                check_destination(root, overwrite=False)
            else:
                old = Store(root)
                writer._appender.repeats = {*old.schema("tokens").names, *old.layers}
                warn(
                    f"{root} holds the rows of an unfinished run, which this one will replace "
                    "when it ends. To go on from them instead, pass append=True and start at "
                    "writer.rows."
                )
        except BaseException:
            writer.discard()
            raise
    return writer


def _was_cut_short(root: Path, notes: dict[str, Any]) -> bool:
    """Whether all that `root` holds is an earlier attempt at the same store."""
    old = committed(root)
    if old is None or old.finished or not old.rows or old.columns or old.capture:
        return False
    if "appended" in old.provenance:
        return False
    is_same = {**old.provenance, "actstore": None} == {**notes, "actstore": None}
    return is_same and not any(spec.provenance for spec in old.layers.values())


class Writer:
    """A store that is being written, from [`create`](#create). Use it in a `with` block.

    Its rows become visible when they are committed. If an exception leaves the `with` block, or you
    never close the writer, the batches so far are kept and the store is marked as unfinished.
    Threads can share a writer, and take turns.
    """

    def __init__(
        self, destination: Destination, dtype: str, provenance: dict[str, Any], whole: bool = False
    ) -> None:
        """A corpus is written as a `whole`: it is not committed on the way, nor are ids checked."""
        self._appender = Appender(destination, dtype, provenance, checks_ids=not whole)
        self._due = math.inf if whole or destination.replaces else time.monotonic() + COMMIT_SECONDS
        self._lock, self._process = threading.RLock(), os.getpid()
        weakref.finalize(self, _stop_unclosed, self._appender, self._lock, self._process)

    @property
    def rows(self) -> int:
        """How many tokens the store has, with those that are not committed yet."""
        return self._appender.rows

    def append(
        self,
        tokens: Any = None,
        layers: Mapping[str, Any] | None = None,
        *,
        sentences: Any = None,
        spans: Any = None,
    ) -> None:
        """Add a batch of tokens, with their activations.

        The first batch fixes the columns, the layers, their widths and which are sparse. A batch
        that is refused changes nothing, and you can go on writing.

        Args:
            tokens: A table with a row for each token: a dict of columns, a DataFrame or an Arrow
                table.
            layers: A dict from each layer's name to an array `[token, unit]` from NumPy, torch or
                SciPy's sparse module. NaN marks a missing activation.
            sentences: A table of rows to add to `sentences`. Each sentence needs its own id.
            spans: A table of rows to add to `spans`.
        """
        with self._turn():
            self._appender.append(
                {"tokens": tokens, "sentences": sentences, "spans": spans}, layers
            )
            if time.monotonic() >= self._due:
                self.commit()

    def commit(self) -> None:
        """Make the batches so far safe from a crash, and visible to readers.

        This also happens automatically, about every 30 seconds, except with `overwrite`, where the
        first commit replaces the old store.
        """
        with self._turn():
            start = time.monotonic()
            self._appender.commit()
            end = time.monotonic()
            if not self._appender.destination.replaces:
                self._due = end + max(COMMIT_SECONDS, WORK_PER_COMMIT * (end - start))

    def close(self) -> None:
        """Commit the store and mark it as finished, as leaving the `with` block does."""
        with self._turn():
            self._appender.close()

    def discard(self) -> None:
        """Close the writer, and drop the batches that are not committed yet."""
        with self._turn():
            self._appender.discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if os.getpid() != self._process:  # a forked process leaves the store to its parent
            return
        with self._lock:
            if error is None:
                self._appender.close()
            else:
                self._appender.stop()

    def _turn(self) -> AbstractContextManager[Any]:
        """The lock by which threads take turns. A forked process has only a copy of it."""
        if os.getpid() != self._process:
            raise ActstoreError(
                f"The writer of {self._appender.destination.path} belongs to another process. "
                "Send the batches to the process that called create(), and append them there."
            )
        return self._lock


def _stop_unclosed(appender: Appender, lock: AbstractContextManager[Any], process: int) -> None:
    """Stop a writer that is still open when it is collected or Python exits, as in a crash."""
    if os.getpid() != process:
        return
    with lock:
        if appender.state != "open":
            return
        if appender.destination.replaces:
            outcome = "its batches are dropped, and the old store stays"
        elif appender.rows:
            outcome = f"what it appended is kept as unfinished ({appender.rows:,} tokens in all)"
        else:
            outcome = "nothing is stored"
        appender.stop()
    warn(
        f"The writer of {appender.destination.path} was never closed, so {outcome}. Write in a "
        "`with` block, or call close()."
    )
