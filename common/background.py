"""Working in the background: writing behind the caller, and reading ahead of it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from actstore.common.interrupts import uninterrupted

T = TypeVar("T")


class Background(ThreadPoolExecutor):
    """A thread that is never more than one step behind."""

    def __init__(self) -> None:
        super().__init__(1)
        self._last: Future[None] = self.submit(lambda: None)

    def then(self, step: Callable[..., None], *arguments: Any) -> None:
        self.wait()
        self._last = self.submit(step, *arguments)

    def wait(self) -> None:
        self._last.result()

    def __exit__(self, *error: Any) -> None:
        with uninterrupted():  # its step must not outlive the store's lock
            self.shutdown()


def look_ahead(futures: Iterable[Future[T]], ahead: int) -> Iterator[T]:
    """The results in order. `futures` starts each lazily, `ahead` beyond the one awaited."""
    pending: deque[Future[T]] = deque()
    for future in futures:
        pending.append(future)
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
