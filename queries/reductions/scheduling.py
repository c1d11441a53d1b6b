"""Running dask graphs: on this machine's threads, or on the cluster of the current Client."""

import functools
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from typing import Any

import dask.base
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from actstore.store.clusters import cluster_errors, current_client, sending_much, warn_if_empty
from actstore.store.errors import ActstoreError

QUIET_SECONDS = 1.0  # before a cluster's progress is shown


def compute(graphs: Sequence[Delayed], at_once: int = CPU_COUNT, using_blas: int = 0) -> list[Any]:
    """On this machine, at most `at_once` tasks run, and `using_blas` of them share its cores."""
    if (client := current_client()) is not None:
        return _on_cluster(client, graphs)
    options = {"num_workers": at_once} if at_once < CPU_COUNT else {}
    with blas_threads(CPU_COUNT // using_blas) if using_blas else nullcontext():
        return list(dask.base.compute(*graphs, optimize_graph=False, **options))


def _on_cluster(client: Any, graphs: Sequence[Delayed]) -> list[Any]:
    import distributed

    with cluster_errors("Tasks take less with a lower --memory-limit (memory_limit= in Python)."):
        with sending_much():
            futures = client.compute(list(graphs), optimize_graph=False)
        try:
            try:
                distributed.wait(futures, QUIET_SECONDS)
            except TimeoutError:
                warn_if_empty(client)
                with redirect_stdout(sys.stderr):
                    distributed.progress(futures, notebook=False)
            return client.gather(futures)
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
