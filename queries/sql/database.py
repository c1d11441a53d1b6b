"""The in-memory DuckDB database that queries run in. It can reach no file and change no store."""

import atexit
import functools
import os
import shutil
import tempfile
import threading
import uuid
from pathlib import Path

import duckdb

from actstore.common.resources import Resources

_lock = threading.Lock()


def connect(resources: Resources) -> duckdb.DuckDBPyConnection:
    """A connection of one's own. Starting a database takes 20 ms, so that is shared."""
    with _lock:
        return _database(resources, os.getpid()).cursor()


@functools.cache
def _database(resources: Resources, process: int) -> duckdb.DuckDBPyConnection:
    spill = Path(tempfile.gettempdir(), f"actstore-{uuid.uuid4().hex}")  # made on first use
    atexit.register(shutil.rmtree, spill, ignore_errors=True)
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": f"{resources.memory}B",
            "temp_directory": str(spill),
            "threads": resources.sql_threads,
        }
    )
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    return database
