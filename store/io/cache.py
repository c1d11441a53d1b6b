"""What a process keeps of remote and compressed files, and the threads that fetch them.

It lies in temporary files without names, so nothing is left behind however the process ends.
"""

import os
import resource
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, Protocol, TypeVar

from actstore.common.background import look_ahead
from actstore.common.disk import free_temporary_bytes
from actstore.common.errors import ActstoreError

FETCHERS = 16
CACHE_BYTES = 8 << 30


class Entry(Protocol):
    @property
    def nbytes(self) -> int: ...


E = TypeVar("E", bound=Entry)
T = TypeVar("T")


class Cache:
    """A least-recently-used cache of entries that may grow. A dropped one lives while in use."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.Lock()
        self._fetchers = threading.Semaphore(FETCHERS)

    def get(self, key: Hashable, make: Callable[[], E]) -> E:
        """The entry for `key`, made if it is missing. `make` must be quick."""
        with self._lock:
            if key not in self._entries:
                self._entries[key] = make()
            self._entries.move_to_end(key)
            return self._entries[key]

    def drop(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)

    def trim(self) -> None:
        """Drop entries until the rest fit. Call this when one has grown."""
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most_entries = min(most_files // 4, 1024) if most_files > 0 else 1024
        with self._lock:
            held = sum(entry.nbytes for entry in self._entries.values())
            room = _budget(held)
            while len(self._entries) > 1 and (held > room or len(self._entries) > most_entries):
                held -= self._entries.popitem(last=False)[1].nbytes

    def in_background(self, work: Callable[[], T]) -> Future[T]:
        """An executor's threads would make Ctrl-C wait for all that was being read ahead."""
        future: Future[T] = Future()

        def run() -> None:
            with self._fetchers:
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future


class Once(Generic[T]):
    """A value that the first thread to ask for it makes. If that fails, `key` leaves the cache."""

    def __init__(self, make: Callable[[], T], key: Hashable) -> None:
        self._make, self._key = make, key
        self._lock = threading.Lock()
        self._failure: ActstoreError | None = None
        self._made: list[T] = []

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in self._made)

    def value(self) -> T:
        with self._lock:
            if self._failure:
                raise self._failure
            if not self._made:
                try:
                    self._made.append(self._make())
                except ActstoreError as error:
                    self._failure = error
                    cache.drop(self._key)
                    raise
                cache.trim()
            return self._made[0]


cache = Cache()
os.register_at_fork(after_in_child=cache.reset)


def in_order(jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
    """The results of jobs that run in the background, a few at a time."""
    return look_ahead(map(cache.in_background, jobs), FETCHERS // 2 - 1)


def _budget(held: int) -> int:
    if not (asked := os.getenv("ACTSTORE_CACHE")):
        return min(CACHE_BYTES, (free_temporary_bytes() + held) // 4)
    from dask.utils import parse_bytes

    try:
        return parse_bytes(asked)
    except ValueError:
        raise ActstoreError(f"ACTSTORE_CACHE is {asked!r}. Give a size such as 20GB.") from None
