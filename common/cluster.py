"""What captures and queries have in common on a dask.distributed cluster."""

import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from typing import Any

from actstore.common.errors import ActstoreError, warn


def current_client() -> Any:
    if "distributed" not in sys.modules:  # asking dask would import it
        return None
    import dask.base

    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if hasattr(client, "scheduler_info") else None


def is_worker() -> bool:
    """Whether this is a task on a cluster, which must not wait for tasks of its own."""
    try:
        sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):
        return False
    return True


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Send the work in the block to the scheduler at `address`."""
    import dask.config

    try:
        from distributed import Client
    except ImportError:
        raise ActstoreError(
            "A cluster needs dask.distributed. Install actstore with the extra [cluster]."
        ) from None
    try:
        client = Client(address, set_as_default=False)  # or one that fails would stay the default
    except (OSError, ValueError) as error:
        raise ActstoreError(
            f"Cannot reach a scheduler at {address}: {error}. Give the address that `dask "
            "scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None
    with closing(client), client.as_current(), dask.config.set(scheduler=client.get):
        yield


def warn_if_empty(client: Any) -> None:
    if not client.nthreads():
        warn(f"The scheduler at {client.scheduler.address} has no workers. Waiting for one.")


@contextmanager
def sending_much() -> Iterator[None]:
    """Silence dask's advice to scatter large data, which would not outlive a worker's death."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


@contextmanager
def cluster_errors(remedy: str) -> Iterator[None]:
    import distributed

    try:
        yield
    except (distributed.KilledWorker, CancelledError, OSError) as error:
        raise ActstoreError(
            f"The cluster could not finish the work: {error}. Check the scheduler, and the "
            f"workers' logs and memory. {remedy}"
        ) from error
