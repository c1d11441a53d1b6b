"""Running dask graphs: on this machine's threads, or on the cluster of the current Client."""

import functools
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

import dask.base
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from actstore.store.errors import ActstoreError, warn

QUIET_SECONDS = 1.0  # before a cluster's progress is shown


def compute(graphs: Sequence[Delayed], at_once: int = CPU_COUNT, using_blas: int = 0) -> list[Any]:
    """On this machine, at most `at_once` tasks run, and `using_blas` of them share its cores."""
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    if hasattr(client, "scheduler_info"):
        return _on_cluster(client, graphs)
    options = {"num_workers": at_once} if at_once < CPU_COUNT else {}
    with blas_threads(CPU_COUNT // using_blas) if using_blas else nullcontext():
        return list(dask.base.compute(*graphs, optimize_graph=False, **options))


def _on_cluster(client: Any, graphs: Sequence[Delayed]) -> list[Any]:
    import distributed

    futures = []
    try:
        with warnings.catch_warnings():  # its bulk is the selected rows, which workers need
            warnings.filterwarnings("ignore", "Sending large graph")
            futures = client.compute(list(graphs), optimize_graph=False)
        try:
            distributed.wait(futures, QUIET_SECONDS)
        except TimeoutError:
            if not client.nthreads():
                warn(
                    f"The scheduler at {client.scheduler.address} has no workers. Waiting for one."
                )
            with redirect_stdout(sys.stderr):
                distributed.progress(futures, notebook=False)
        return client.gather(futures)
    except ActstoreError as error:
        raise ActstoreError(
            f"{error} This was found by a worker. Each must see the store at the same path or URL."
        ) from error
    except (distributed.KilledWorker, CancelledError, OSError) as error:
        raise ActstoreError(
            f"The cluster could not finish the work: {error}. Check the scheduler and the workers' "
            "logs. If they ran out of memory, lower --memory-limit (memory_limit= in Python)."
        ) from error
    finally:
        for future in futures:
            future.release()


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Send the work in the block to the scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise ActstoreError(
            "A cluster needs dask.distributed. Install actstore with the extra [cluster]."
        ) from None
    with dask.config.set(scheduler=None):  # a Client that fails to connect would leave it set
        try:
            client = Client(address)
        except (OSError, ValueError) as error:
            raise ActstoreError(
                f"Cannot reach a scheduler at {address}: {error}. Give the address that `dask "
                "scheduler` prints, such as tcp://127.0.0.1:8786."
            ) from None
        with client:
            yield


def blas_threads(count: int) -> Any:
    """Tasks that each used every core would only get in each other's way."""
    return _controller().limit(limits=count, user_api="blas")


@functools.cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401 (it brings a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
