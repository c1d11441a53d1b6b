"""Writing one piece while the next is made."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from actstore.common.interrupts import uninterrupted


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
