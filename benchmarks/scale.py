"""Time and memory as a store grows longer, wider or deeper. It needs 20 GB of disk."""

import argparse
import shutil
import tempfile
from functools import partial
from itertools import chain
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
from generated import PLANTED, Shape, batches, in_memory, word_numbers, write_store
from measuring import SLOW_SECONDS, Process, Run, in_turns, show, target

import actstore

SHAPES = {
    "4,096 units": Shape(100_000, 4096, 1000),
    "32,768 units": Shape(16_384, 32_768, 100),
    "50 layers": Shape(40_000, 256, 1000, layers=50),
    "a million word types": Shape(4_000_000, 128, 1_000_000),
}
NARROW = Shape(100_000_000, 4)
LIMITS = {"256MiB": 1 << 28, "1GiB": 1 << 30}
OUTSIDE_THE_LIMIT = 1 << 30  # libraries, mapped tiles and the head of an answer
MOST_MEMORY = 1.5e9
LONG_TASKS = ("correlate", "mean", "pca", "ridge")
ANALYSES = {
    "ridge": lambda ds, _: ds.probe("c", "depth", control_task=True),
    "logistic": lambda ds, _: ds.probe("c", "depth > 3"),
    "rank": lambda ds, _: ds.rank("c", "depth", held_out="sentence_id % 9 = 0"),
    "histogram": lambda ds, _: ds.histogram("c", by="depth"),
    "outliers": lambda ds, _: ds.outliers("c"),
    "pca": lambda ds, _: ds.pca("c", 2).points(),
    "profile": lambda ds, _: ds.profile("c[3]", "depth"),
    "export": lambda ds, to: actstore.export(ds, to / "x.npy", where="depth > 0", overwrite=True),
    "batches": lambda ds, _: sum(1 for _ in ds.batches("c", 65_536, where="depth > 0")),
    "derive": lambda ds, _: ds.derive("d", abs, "c"),
}


class Work:
    """Each method gives what it found for the planted unit."""

    def __init__(self, path: Path, memory_limit: str | None = None) -> None:
        self.path = path
        self.open = partial(actstore.open, path, memory_limit=memory_limit)

    def write(self, shape: Shape) -> None:
        write_store(self.path, shape)

    def correlate(self) -> float:
        query = "SELECT layer, unit, corr(value, depth) AS r FROM activations GROUP BY ALL"
        return self.open().sql(query).to_pandas().query(f"unit == {PLANTED}").r.mean()

    def mean(self) -> float:
        """Streamed, as if to a file, and weighted by word so that a misplaced mean is noticed."""
        means = self.open().sql("SELECT word, avg(c) FROM tokens GROUP BY word")
        return sum(
            word_numbers(batch[0])
            @ batch[1].flatten().to_numpy()[PLANTED :: batch[1].type.list_size]
            for batch in pa.RecordBatchReader.from_stream(means)
        )

    def pca(self) -> float:
        return self.open().pca("c", 4).to_pandas().variance[0]

    def ridge(self) -> float:
        return self.open().probe("c", "depth").to_sklearn().coef_[PLANTED]

    def analyse(self, name: str) -> None:
        ANALYSES[name](self.open(), self.path.parent)

    def parquet_correlate(self) -> float:
        items = ", ".join(f"corr(u{unit}, depth)" for unit in range(NARROW.units))
        return duckdb.sql(f"SELECT {items} FROM '{self.path}.parquet'").fetchall()[0][PLANTED]

    def parquet_mean(self) -> float:
        items = ", ".join(f"avg(u{unit})" for unit in range(NARROW.units))
        query = f"SELECT word, {items} FROM '{self.path}.parquet' GROUP BY word"
        means = duckdb.sql(query).to_arrow_table()
        return word_numbers(means[0].combine_chunks()) @ means[1 + PLANTED].to_numpy()

    def write_parquet(self, shape: Shape) -> None:
        """As DuckDB itself would write it."""
        units = [f"u{unit}" for unit in range(shape.units)]
        tables = (
            pa.table([*t.columns, *x.T], [*t.column_names, *units]) for t, x in batches(shape)
        )
        first = next(tables)
        stream = (batch for table in chain([first], tables) for batch in table.to_batches())
        reader = pa.RecordBatchReader.from_batches(first.schema, stream)
        duckdb.from_arrow(reader).write_parquet(f"{self.path}.parquet")


def check(shape: Shape, runs: dict[str, Run]) -> None:
    tokens, x = in_memory(shape, slice(PLANTED, PLANTED + 1))
    x, depth = x[:, 0].astype(float), tokens["depth"].to_numpy()
    means = pa.table({"word": tokens["word"], "x": x}).group_by("word").aggregate([("x", "mean")])
    (xx, xy), (_, yy) = np.cov(x, depth)
    # The other units are noise, which moves a component or a weight a little.
    expected = {
        "correlate": (xy / np.sqrt(xx * yy), 1e-9),
        "mean": (word_numbers(means["word"]) @ means["x_mean"].to_numpy(), 1e-9),
        "pca": (xx, 1e-2),
        "ridge": (xy / xx, 1e-2),
    }
    for name, run in runs.items():
        if (task := name.partition(",")[0]) in expected:
            np.testing.assert_allclose(run.answer, *expected[task], err_msg=name)


def measure(path: Path, shape: Shape, tasks: dict[str, tuple[str, str | None]]) -> dict[str, Run]:
    """Each task has a new process. Where that matters, its time is that of a repeat."""
    with Process(Work, path) as process:
        runs = {"generating and writing": process.run("write", shape)}
    for name, (task, limit) in tasks.items():
        with Process(Work, path, limit) as process:
            first = process.run(task)
            is_once = limit is not None and first.seconds > SLOW_SECONDS
            again = first if is_once else in_turns({name: partial(process.run, task)}, 3)[name]
            runs[name] = again._replace(peak=max(first.peak, again.peak))
    shutil.rmtree(path)
    check(shape, runs)
    return runs


def ten_times(path: Path) -> None:
    found = []
    for shape in (Shape(), Shape(10 * Shape().rows)):
        found.append(measure(path, shape, {task: (task, None) for task in LONG_TASKS}))
        show(f"{shape.rows:,} x {shape.units}", found[-1], shape.bytes)
    small, large = found
    for name, run in large.items():
        target(f"{name}: growth of the time per byte", run.seconds / small[name].seconds / 10, 1.5)
        target(f"{name}: GB of memory", run.peak / 1e9, MOST_MEMORY / 1e9)


def narrow(path: Path) -> None:
    """So many rows of so few units that the tables cost more than the layer."""
    with Process(Work, path) as ours, Process(Work, path) as theirs:
        ours.run("write", NARROW), theirs.run("write_parquet", NARROW)
        runners = {}
        for task in LONG_TASKS[:2]:
            ours.run(task), theirs.run(f"parquet_{task}")
            runners[task] = partial(ours.run, task)
            runners[f"{task}, DuckDB"] = partial(theirs.run, f"parquet_{task}")
        runs = in_turns(runners, 3)
    with Process(Work, path) as process:
        runs["ridge"] = process.run("ridge")
    shutil.rmtree(path)
    show(f"{NARROW.rows:,} x {NARROW.units}", runs)
    check(NARROW, runs)
    for task in LONG_TASKS[:2]:
        target(f"{task}: times DuckDB", runs[task].seconds / runs[f"{task}, DuckDB"].seconds, 2)
    target("ridge: GB of memory", runs["ridge"].peak / 1e9, MOST_MEMORY / 1e9)


def flat(path: Path) -> None:
    """Whether an analysis needs more memory for more tokens."""
    found = []
    for rows in (4_000_000, 16_000_000):
        with Process(Work, path) as process:
            process.run("write", NARROW._replace(rows=rows))
        found.append(runs := {})
        for name in ANALYSES:
            with Process(Work, path, "128MiB") as process:
                runs[name] = process.run("analyse", name)
        shutil.rmtree(path)
        show(f"{rows:,} x {NARROW.units}, with 128MiB", runs)
    small, large = found
    for name in ANALYSES:
        target(
            f"{name}: bytes for each further token", (large[name].peak - small[name].peak) / 12e6, 4
        )


OTHERS = {"ten times": ten_times, "narrow": narrow, "flat": flat}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*OTHERS, *SHAPES], nargs="+")
    chosen = parser.parse_args().only or [*OTHERS, *SHAPES]
    tasks = {f"{task}, {limit}": (task, limit) for task in LONG_TASKS[:2] for limit in LIMITS}
    with tempfile.TemporaryDirectory() as folder:
        for title in chosen:
            if (shape := SHAPES.get(title)) is None:
                OTHERS[title](Path(folder, "s"))
            else:
                runs = measure(Path(folder, "s"), shape, tasks)
                show(f"{title}: {shape.rows:,} x {shape.units}", runs)
                for name, (_, limit) in tasks.items():
                    most = LIMITS[limit] + OUTSIDE_THE_LIMIT
                    target(f"{name}: GB of memory", runs[name].peak / 1e9, most / 1e9)
