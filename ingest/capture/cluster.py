"""Handing a capture's segments to the workers of a dask cluster.

The client cuts the text into pieces and commits. A worker gets piece ids, and writes the shards.
"""

import dataclasses
import os
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

from actstore.common.background import Background
from actstore.common.cluster import cluster_errors, sending_much, warn_if_empty
from actstore.common.errors import ActstoreError
from actstore.ingest.capture.jobs import Done, Job, Runner
from actstore.ingest.capture.resume import differences
from actstore.ingest.models.load import load
from actstore.ingest.models.model import Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.survey import survey

JOBS_PER_WORKER = 2  # one runs while the next arrives


class _Remote:
    """Runs jobs on a worker. Each worker holds one copy of it, which loads the model once."""

    def __init__(self, recipe: bytes) -> None:
        self._recipe = recipe
        self._lock = threading.Lock()  # a module's hooks serve one pass at a time
        self._loaded: tuple[Runner, Model] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Remote, (self._recipe,)

    def run(self, job: bytes) -> Done:
        from distributed import get_worker

        done: list[Done] = []
        try:
            with Background() as background:
                with self._lock:
                    runner, model = self._loaded = self._loaded or self._load()
                    runner.run(model, pickle.loads(job), background, done.append)
                background.wait()
        except ActstoreError as error:
            raise ActstoreError(f"On the worker {get_worker().address}: {error}") from error
        return done[0]

    def _load(self) -> tuple[Runner, Model]:
        from distributed import get_worker

        try:
            runner, source, options = pickle.loads(self._recipe)
        except (ImportError, AttributeError, RuntimeError) as error:
            raise ActstoreError(
                f"Cannot unpack the model ({error}). Install its code and the same libraries on "
                "every worker."
            ) from error
        if runner.plan.target:
            runner.plan.target.confirm()
            scratch = Path(get_worker().local_directory)  # dask clears away that of a dead worker
            runner.plan = runner.plan._replace(root=scratch, work=scratch)
        elif not runner.plan.work.is_dir():
            raise ActstoreError(
                f"Cannot see the store {runner.plan.root}. Put it on a file system that all "
                "workers mount at that path or on S3, or capture without the cluster."
            )
        model = load(source, options)
        trial, wanted = survey(model), runner.plan.capture.provenance
        found = wanted | model.provenance | {"sample": trial.sample}
        causes = differences(wanted, found, trial.tolerance)
        causes += [cause for output in runner.outputs for cause in output.arrive(model, options)]
        if causes:
            raise ActstoreError(
                f"The model differs from the client's: {'; '.join(causes)}. Give every machine "
                "the same files, and the same versions of torch and transformers."
            )
        return runner, model


def on_cluster(
    client: Any, runner: Runner, source: Any, options: Options, jobs: Iterator[Job]
) -> Generator[Done, None, None]:
    """Run the jobs on workers, and yield each as it ends. Dask redoes those of a dead worker."""
    running: dict[Any, str | None] = {}
    try:
        with cluster_errors("Run this again to go on from what is committed."):
            remote = _submit(client, _Remote, _recipe(runner, source, options))
            warn_if_empty(client)
            for job in jobs:
                while len(running) >= JOBS_PER_WORKER * max(len(workers := client.nthreads()), 1):
                    yield from _finished(running)
                # Left to itself, dask would fill one worker's threads, which share one model.
                idlest = min(workers, key=Counter(running.values()).__getitem__, default=None)
                wish = {"workers": [idlest], "allow_other_workers": True} if idlest else {}
                running[_submit(client, _Remote.run, remote, pickle.dumps(job), **wish)] = idlest
            while running:
                yield from _finished(running)
    finally:
        for future in running:
            future.release()


def _submit(client: Any, function: Callable[..., Any], *arguments: Any, **where: Any) -> Any:
    with sending_much():
        return client.submit(function, *arguments, pure=False, **where)


def _finished(running: dict[Any, str | None]) -> Iterator[Done]:
    import distributed

    for future in distributed.wait(list(running), return_when="FIRST_COMPLETED").done:
        del running[future]
        yield future.result()


def _recipe(runner: Runner, source: Any, options: Options) -> bytes:
    """Pickle what a worker needs to load the model, with absolute paths and a fixed commit."""
    import cloudpickle  # type: ignore[import-untyped]

    revision = runner.plan.capture.provenance.get("revision", options.revision)
    tokenizer = _absolute(options.tokenizer)
    saes = {
        name: {**sae, "path": _absolute(sae["path"])}
        if isinstance(sae, Mapping)
        else _absolute(sae)
        for name, sae in (options.sae or {}).items()
    }
    options = dataclasses.replace(options, revision=revision, tokenizer=tokenizer, sae=saes)
    try:
        return cloudpickle.dumps((runner, _absolute(source), options))
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise ActstoreError(
            f"The model cannot be sent to the workers: {error}. Save it in a folder that they can "
            "see and name that, or capture without the cluster."
        ) from error


def _absolute(source: Any) -> Any:
    is_path = isinstance(source, str | os.PathLike) and Path(source).expanduser().exists()
    return Path(source).expanduser().resolve() if is_path else source
