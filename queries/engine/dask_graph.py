"""Running dask graphs: on this machine's threads, or on the cluster of the current Client."""

import functools
import os
import sys
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, redirect_stdout
from typing import Any

from actstore.common.cluster import cluster_errors, current_client, sending_much, warn_if_empty
from actstore.common.errors import ActstoreError
from actstore.common.resources import CORES
from actstore.queries.selection.targets import SelectionError
from actstore.store.io.rate_limits import cancel_waits

QUIET_SECONDS = 1.0  # before a cluster's progress is shown


class _Task:
    """dask neither searches nor hashes the arguments that are bound in it."""

    def __init__(self, key: str, function: Callable[..., Any]) -> None:
        self._key, self._function = key, function

    def __call__(self, *inputs: Any) -> Any:
        return self._function(*inputs)

    def __dask_tokenize__(self) -> str:
        return self._key


class Graph:
    def __init__(self) -> None:
        self._name = uuid.uuid4().hex
        self._tasks: dict[Any, tuple[Any, ...]] = {}

    def add(self, task: functools.partial[Any], *inputs: str) -> str:
        key = f"{task.func.__name__}-{self._name}{len(self._tasks):08}"
        self._tasks[key] = _Task(key, task), *inputs
        return key

    def reduce(self, merge: functools.partial[Any], keys: list[str], fan_in: int) -> str:
        while len(keys) > 1:
            groups = [keys[start : start + fan_in] for start in range(0, len(keys), fan_in)]
            keys = [self.add(merge, *group) if group[1:] else group[0] for group in groups]
        return keys[0]

    def compute(self, keys: list[str], at_once: int = CORES, blas: int = 0) -> list[Any]:
        """On this machine, at most `at_once` tasks run, each with `blas` threads for BLAS."""
        import dask.base
        import dask.threaded

        if (client := current_client()) is not None:
            return _on_cluster(client, self._tasks, keys)
        with blas_threads(blas) if blas else nullcontext():
            # Asked without need, dask would spend a third of a second importing distributed.
            if dask.config.get("scheduler", None):
                return list(dask.base.get_scheduler()(self._tasks, keys, num_workers=at_once))
            threads = min(dask.config.get("num_workers", None) or CORES, at_once)
            try:
                return list(dask.threaded.get(self._tasks, keys, pool=_pool(threads, os.getpid())))
            except KeyboardInterrupt:
                cancel_waits()
                raise


def shares_memory() -> bool:
    """Whether tasks run on this process's threads."""
    import dask.config

    return current_client() is None and not dask.config.get("scheduler", None)


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A forked process would inherit dask's own pool, without its threads.

    This one is kept because malloc gives new threads new arenas, and each holds on to 64 MB.
    """
    return ThreadPoolExecutor(threads)


def _on_cluster(client: Any, tasks: dict[Any, tuple[Any, ...]], keys: list[str]) -> list[Any]:
    import distributed
    from rich.console import Console

    with cluster_errors("Tasks take less with a lower --memory-limit (memory_limit= in Python)."):
        with sending_much():
            futures = client.get(tasks, keys, sync=False)
        try:
            try:
                distributed.wait(futures, QUIET_SECONDS)
            except TimeoutError:
                warn_if_empty(client)
                console = Console(stderr=True)
                if console.is_terminal or console.is_jupyter:  # a log would get ten lines a second
                    with redirect_stdout(sys.stderr):
                        distributed.progress(futures, notebook=False)
            return client.gather(futures)
        except SelectionError:
            raise
        except ActstoreError as error:
            raise ActstoreError(
                f"{error} A worker found this. Each must see the store at the same path or URL."
            ) from error
        finally:
            for future in futures:
                future.release()


def blas_threads(count: int) -> Any:
    """Tasks that each used every core would only get in each other's way."""
    return _controller().limit(limits=count, user_api="blas")


@functools.cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401 (it brings a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
