"""A process that answers questions, one at a time, until it is killed or its parent ends."""

import contextlib
import importlib
import json
import os
import shutil
import sys
import threading
import traceback
import warnings
from multiprocessing.connection import Connection
from typing import NamedTuple, Self

import actstore
from actstore._explorer.handlers import HANDLERS, Handler
from actstore._explorer.handlers.shape import Asked, Shape
from actstore.common.sql_fragments import fragment, split_fragments

MAX_WARNINGS = 10
MAX_WARNING_CHARACTERS = 500  # they travel in a header
# What rankings and features need, but a unit's view does not. An idle worker loads it.
LATER = "dask.threaded", "numba", "scipy.linalg", "pandas"
IDLE_SECONDS = 0.5


class Reply(NamedTuple):
    status: int
    type: str
    body: bytes
    warnings: tuple[str, ...] = ()

    @classmethod
    def error(cls, status: int, message: str) -> Self:
        return cls(status, "text/plain", message.encode(errors="replace"))


def answer(handler: Handler, dataset: "actstore.Dataset", asked: dict[str, str]) -> Reply:
    try:
        shape = Shape(dataset)
        found = handler(shape, _tidied(Asked(asked), set(shape.named())))
        if isinstance(found, bytes):
            return Reply(200, "application/octet-stream", found)
        return Reply(200, "application/json", json.dumps(found, allow_nan=False).encode())
    except actstore.ActstoreError as error:
        return Reply.error(400, str(error))
    except Exception as error:
        traceback.print_exc()
        return Reply.error(500, f"The explorer could not answer: {error!r}")


def _tidied(asked: Asked, columns: set[str]) -> Asked:
    """Make the fields' SQL safe to embed in a query. A column's name may hold a quote or `--`."""
    for name in ("where", "by", "curve"):
        if (text := asked.given(name)) and not columns & {text, asked[name]}:
            asked[name] = fragment(text, name)
    if condition := asked.given("condition"):
        asked["condition"] = fragment(condition, "condition")
    names = [name.strip() for name in asked["control"].split(";") if name.strip()]
    asked.controls = (
        names if set(names) <= columns else split_fragments(asked["control"], "control")
    )
    return asked


def serve(descriptor: str, folder: str) -> None:
    threading.Thread(target=_end_with_parent, args=[folder], daemon=True).start()
    parent = Connection(int(descriptor))
    with contextlib.suppress(EOFError, ConnectionError):
        dataset = parent.recv()
        parent.send(None)
        later = list(LATER)
        while True:
            while later and not parent.poll(IDLE_SECONDS):
                importlib.import_module(later.pop(0))
            name, asked = parent.recv()
            with warnings.catch_warnings(record=True, action="always") as caught:
                reply = answer(HANDLERS[name], dataset, asked)
            ours = (str(w.message) for w in caught if w.category is actstore.ActstoreWarning)
            notes = dict.fromkeys(note[:MAX_WARNING_CHARACTERS] for note in ours)
            parent.send(reply._replace(warnings=tuple(notes)[:MAX_WARNINGS]))
    _end_with_parent(folder)


def _end_with_parent(folder: str) -> None:
    """Exit when the parent does, which closes the pipe that is standard input."""
    sys.stdin.read()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
