"""Writing, small commits, shuffled batches, and the time that a command takes from its start."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import requests
from generated import PLANTED, Shape, in_memory
from measuring import Process, evict, in_turns, seconds, show, target

import actstore

BATCH_ROWS = 8192
COMMIT_SHAPE = 10, 128  # the rows and units of a small commit: 5 kB
PARTS = "writing", "commits", "batches", "commands", "explorer"

ACTSTORE = sys.executable, "-m", "actstore"
METADATA = "SELECT depth, count(*) FROM tokens GROUP BY depth"
ACTIVATIONS = "SELECT corr(c, depth) FROM tokens"
IMPORTS = "import duckdb, pyarrow.parquet, sqlglot.dialects.duckdb"
ALL_IMPORTS = f"{IMPORTS}, numba, scipy.linalg, dask.threaded"  # numba loads SciPy's BLAS
UNIT_VIEW = "extremes", "profile", "histogram", "types"  # what the explorer's page asks for


class Writers:
    def __init__(self, shape: Shape) -> None:
        tokens, self.values = in_memory(shape)
        lengths = np.random.default_rng(0).gamma(2.5, 8, shape.rows).astype(int) + 1  # as in prose
        ids = lengths.cumsum().searchsorted(np.arange(shape.rows), "right")
        self.tokens = tokens.drop_columns("sentence_id").append_column("sentence_id", [ids])

    def append(self, path: Path) -> None:
        with actstore.create(path) as writer:
            for start in range(0, len(self.values), BATCH_ROWS):
                rows = slice(start, start + BATCH_ROWS)
                writer.append(self.tokens[rows], {"c": self.values[rows]})

    def index(self, path: Path) -> None:
        actstore.open(path).index(progress=False)

    def save(self, path: Path) -> None:
        path.mkdir()
        with (path / "c.npy").open("wb") as file:
            np.save(file, self.values)
            file.flush()
            os.fsync(file.fileno())


class Reader:
    def __init__(self, path: Path) -> None:
        self.ds = actstore.open(path)
        self.batches = {
            "tokens": self.ds.batches("c"),
            "sentences": self.ds.sentence_batches("c", columns="depth"),
        }

    def epoch(self, kind: str):
        total = sum(float(batch["c"][..., PLANTED].double().sum()) for batch in self.batches[kind])
        query = f"SELECT sum(c[{PLANTED}]) FROM tokens"
        return lambda: (total, self.ds.sql(query).to_arrow()[0][0].as_py())


def writing(folder: Path, shape: Shape) -> None:
    with Process(Writers, shape) as writers:

        def anew(method: str):
            shutil.rmtree(folder / method, ignore_errors=True)
            os.sync()
            return writers.run(method, folder / method)

        runners = {"append": partial(anew, "append"), "np.save + fsync": partial(anew, "save")}
        runners["the index alone"] = partial(writers.run, "index", folder / "append")
        show("Writing", runs := in_turns(runners, 5), shape.bytes)
    ours, theirs, _ = (run.seconds for run in runs.values())
    target("twice the time of np.save", ours, 2 * theirs)


def reading(path: Path, shape: Shape) -> None:
    with Process(Reader, path) as reader:
        runners = {}
        for kind in ("tokens", "sentences"):
            runners[f"{kind}, warm cache"] = epoch = partial(reader.run, "epoch", kind)
            runners[f"{kind}, cold cache"] = lambda epoch=epoch: evict(path) or epoch()
        show("An epoch of shuffled batches", runs := in_turns(runners, 5), shape.bytes)
    tokens, sentences = runs["tokens, warm cache"], runs["sentences, warm cache"]
    for run in (tokens, sentences):
        np.testing.assert_allclose(*run.answer)
    target("1 GB/s", tokens.seconds, shape.bytes / 1e9)
    target(
        "sentences within 1.25 times the time of tokens", sentences.seconds, 1.25 * tokens.seconds
    )


def one_sentence(path: Path) -> None:
    ds = actstore.open(path)
    readers = {
        "by SQL": partial(ds.sql, "SELECT c FROM tokens WHERE sentence_id = 100"),
        "by read()": partial(ds.sentence_batches("c").read, 100),
    }
    print("\nOne sentence, in milliseconds")
    for name, read in readers.items():
        read()
        print(f"  {name:<12}{1000 * seconds(read, repeats=21):8.2f}")


def commit_to_store(path: Path, count: int, values: np.ndarray) -> None:
    with actstore.create(path) as writer:
        for number in range(count):
            writer.append({"sentence_id": np.full(len(values), number)}, {"c": values})
            writer.commit()


def commit_to_file(path: Path, count: int, values: np.ndarray) -> None:
    with path.open("wb", buffering=0) as file:
        for _ in range(count):
            file.write(values)
            os.fsync(file.fileno())


def committing(folder: Path, most: int) -> None:
    """Each figure for a quarter of the commits too, which shows how it grows."""
    values = np.random.default_rng(0).random(COMMIT_SHAPE, np.float32)
    commit_to_store(folder / "warm", 1, values)
    print(f"\n{'Commits of 5 kB':<40} seconds  of CPU  MB written  MB to disk")
    process, costs = psutil.Process(), {}
    for name, commit in {"actstore": commit_to_store, "a file, with fsync": commit_to_file}.items():
        for count in (most // 4, most):
            before, cpu = process.io_counters(), time.process_time()
            wall = seconds(commit, folder / f"{name} {count}", count, values)
            after, cpu = process.io_counters(), time.process_time() - cpu
            written = (after.write_chars - before.write_chars) / 1e6
            to_disk = (after.write_bytes - before.write_bytes) / 1e6
            costs[name, count] = np.array([wall, written]) / count
            print(f"  {f'{name}, {count:,} times':<38}{wall:8.2f}{cpu:8.2f}", end="")
            print(f"{written:12.1f}{to_disk:12.1f}", flush=True)
    ds = actstore.open(folder / f"actstore {most}")
    parts, query = len([*ds.path.glob("tables/tokens/*")]), "SELECT max(sentence_id) FROM tokens"
    print(f"  a query of their {parts} parts takes {seconds(ds.sql, query, repeats=5):.3f} s")
    stored = ds.sql("SELECT sum(c) FROM tokens").to_arrow()
    np.testing.assert_allclose(stored[0][0].as_py(), most * values.sum(axis=0, dtype=float))
    growth = costs["actstore", most] / costs["actstore", most // 4]
    for what, ratio in zip(("time", "bytes"), growth, strict=True):
        target(f"{what} per commit, against a quarter as many", ratio, 1.25)


def environment(kernels: str) -> dict[str, str]:
    """One in which Python keeps its bytecode, and numba its kernels in this folder."""
    return {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "NUMBA_CACHE_DIR": kernels}


def from_its_start(measure, repeats: int) -> tuple[float, float]:
    """The seconds with no kernel compiled, as after installing, and the median of later times."""
    with tempfile.TemporaryDirectory() as kernels:
        first, *later = (measure(environment(kernels)) for _ in range(1 + repeats))
    return first, median(later)


def command(*arguments):
    run = partial(subprocess.run, arguments, check=True, capture_output=True)
    return lambda variables: seconds(run, env=variables)


def starting(path: Path, repeats: int) -> None:
    parts = str(path / "tables" / "tokens" / "*.parquet")
    plain = f"import duckdb; print(duckdb.sql({METADATA.replace('tokens', repr(parts))!r}))"
    commands = {
        "actstore --help": command(*ACTSTORE, "--help"),
        "a metadata query": command(*ACTSTORE, "sql", path, METADATA),
        "  the same in plain DuckDB": command(sys.executable, "-c", plain),
        "  importing DuckDB, Arrow, sqlglot": command(sys.executable, "-c", IMPORTS),
        "an activation query": command(*ACTSTORE, "sql", path, ACTIVATIONS),
        "  importing numba and dask too": command(sys.executable, "-c", ALL_IMPORTS),
    }
    print(f"\n{'Commands, in seconds':<40}   first   later")
    times = {}
    for name, measure in commands.items():
        times[name] = first, later = from_its_start(measure, repeats)
        print(f"  {name:<38}{first:8.2f}{later:8.2f}", flush=True)
    target("--help", times["actstore --help"][1], 0.3)
    target("a metadata query", times["a metadata query"][1], 0.5)
    target("an activation query", times["an activation query"][1], 2)
    target("the first one after installing", times["an activation query"][0], 3)


def first_unit(path: Path, variables: dict[str, str]) -> float:
    """The seconds from `actstore explore` to the last answer for a unit's view, with no browser."""
    start, arguments = time.perf_counter(), [*ACTSTORE, "explore", path, "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(arguments, env=variables, text=True, **pipes) as server:
        try:
            url = server.stdout.readline().strip()

            def ask(name: str) -> None:
                asked = {"layer": "c", "unit": str(PLANTED), "by": "depth"}
                with requests.Session() as session:
                    session.trust_env = False  # no proxy
                    session.post(f"{url}api/{name}", json=asked).raise_for_status()

            with ThreadPoolExecutor() as pool:
                list(pool.map(ask, UNIT_VIEW))
            return time.perf_counter() - start
        finally:
            server.send_signal(signal.SIGINT)


def exploring(path: Path, repeats: int) -> None:
    first, later = from_its_start(partial(first_unit, path), repeats)
    _, floor = from_its_start(command(sys.executable, "-c", IMPORTS), repeats)
    print(f"\n{'The explorer, in seconds':<40}   first   later")
    print(f"  {'from its start to a unit':<38}{first:8.2f}{later:8.2f}")
    print(f"  {'  importing what a worker needs':<46}{floor:8.2f}")
    target("the first unit", later, 1.5)


if __name__ == "__main__":
    # The explorer is stopped by Ctrl-C, which it would ignore if this were a background job.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--rows", type=int, default=Shape().rows)
    parser.add_argument("--commits", type=int, default=4000)
    parser.add_argument("--repeats", type=int, default=7, help="Of a command.")
    options = parser.parse_args()
    shape = Shape(options.rows)
    with tempfile.TemporaryDirectory() as temporary:
        folder, store = Path(temporary), Path(temporary, "append")
        if "commits" in options.only:
            committing(folder, options.commits)
        if "writing" in options.only:
            writing(folder, shape)
        elif {*options.only} != {"commits"}:
            Writers(shape).append(store)
        if "batches" in options.only:
            reading(store, shape)
            one_sentence(store)
        if "commands" in options.only:
            starting(store, options.repeats)
        if "explorer" in options.only:
            exploring(store, options.repeats)
