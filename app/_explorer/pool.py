"""Warm worker processes. Killing one is how a query is cancelled and kept within its limits."""

import contextlib
import multiprocessing
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import TYPE_CHECKING

import psutil

from actstore.common.errors import ActstoreError

if TYPE_CHECKING:  # they load Arrow, which the first workers should not wait for
    from actstore._dataset.dataset import Dataset
    from actstore._explorer.worker import Reply

WORKERS = 2  # so that one slow query leaves the rest of the page alive
POLL_SECONDS = 0.025
# A query that nobody waits for may run this long, since a new worker takes as long to start.
GRACE_SECONDS = 2
START = """
import sys
from actstore.common.startup import hide_pandas_from_arrow, load_for_good
hide_pandas_from_arrow()
load_for_good("actstore.queries.data")
from actstore._explorer.worker import serve
serve(*sys.argv[1:])
"""


class Worker:
    """A worker process. It is started afresh, since forking one that has threads is unsafe."""

    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="actstore-explorer-")  # for what DuckDB spills
        self.pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", START, str(theirs.fileno()), self._folder],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "TMPDIR": self._folder},
                start_new_session=True,  # Ctrl-C is for the parent
            )

    def memory(self) -> int:
        """Resident bytes, without mapped tiles."""
        usage = psutil.Process(self.process.pid).memory_info()
        return usage.rss - getattr(usage, "shared", 0)

    def kill(self) -> None:
        with self.process:
            self.process.kill()
        shutil.rmtree(self._folder, ignore_errors=True)


class Pool:
    """Its workers start at once, and load their libraries while the caller opens the store."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._memory = seconds, 0
        self._dataset: Future[Dataset] = Future()
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()  # the last used has the most cached
        self._workers: set[Worker] = set()
        self._lock = threading.Lock()
        self._closed = False
        for _ in range(WORKERS):
            self._replace(None)

    def serve(self, dataset: "Dataset", memory: int) -> None:
        """Give the workers their store, and the bytes that each may take."""
        self._memory = memory
        self._dataset.set_result(dataset)

    def ask(self, name: str, asked: dict[str, str], abandoned: Callable[[], bool]) -> "Reply":
        """Have a worker answer. Raises an ActstoreError if the question had to be given up."""
        worker = self._take(abandoned)
        try:
            worker.pipe.send((name, asked))
            self._watch(worker, abandoned)
            reply = worker.pipe.recv()
        except (EOFError, OSError, psutil.Error):
            self._replace(worker)
            raise ActstoreError(
                "The process that ran the query ended, perhaps for lack of memory. Try again, or "
                "select fewer tokens."
            ) from None
        except BaseException:
            self._replace(worker)
            raise
        self._idle.put(worker)
        return reply

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._dataset.cancel()
            while self._workers:
                self._workers.pop().kill()

    def _take(self, abandoned: Callable[[], bool]) -> Worker:
        while not (self._closed or abandoned()):
            with contextlib.suppress(queue.Empty):
                return self._idle.get(timeout=POLL_SECONDS)
        raise ActstoreError("The query was cancelled.")

    def _watch(self, worker: Worker, abandoned: Callable[[], bool]) -> None:
        start = time.monotonic()
        while not worker.pipe.poll(POLL_SECONDS):
            seconds = time.monotonic() - start
            if seconds > GRACE_SECONDS and abandoned():
                raise ActstoreError("The query was cancelled.")
            if seconds > self._seconds:
                raise ActstoreError(
                    f"The query was stopped after {self._seconds:g} s. Select fewer tokens or "
                    "layers, or start the explorer with a longer --timeout."
                )
            if worker.memory() > self._memory:
                raise ActstoreError(
                    f"The query was stopped, since it took over {self._memory / 2**30:.1f} GiB of "
                    "memory. Select less, or start the explorer with a higher --memory-limit."
                )

    def _replace(self, old: Worker | None) -> None:
        with self._lock:
            if self._closed:
                return
            if old:
                old.kill()
                self._workers.remove(old)
            self._workers.add(worker := Worker())
        threading.Thread(target=self._admit, args=[worker], daemon=True).start()

    def _admit(self, worker: Worker) -> None:
        """Add a worker to the pool once it is warm. If it has died, its first question says so."""
        with contextlib.suppress(EOFError, OSError, CancelledError):
            worker.pipe.send(self._dataset.result())
            worker.pipe.recv()
        self._idle.put(worker)
