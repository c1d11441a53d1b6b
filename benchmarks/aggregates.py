"""Queries on a store, against the same queries in other tools. The answers are compared.

docs/performance.md has the method and the figures.
"""

import argparse
import importlib.util
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import peers
from generated import PLANTED, Shape
from measuring import SLOW_SECONDS, Process, Run, evict, in_turns, show, target

import actstore

OURS, HALF, READ, IN_RAM = "actstore", "actstore, float16", "read()", "NumPy or pandas in RAM"
OUT_OF_CORE = {
    "DuckDB on Parquet": peers.DuckDB,
    "xarray, dask and flox on Zarr": peers.Xarray,
    "xarray-sql": peers.XarraySql,
}
EVERY = {OURS: peers.Actstore, HALF: peers.Half, READ: peers.Read, IN_RAM: peers.InRam}
EVERY |= OUT_OF_CORE
SPARSE = "SciPy's sparse product in RAM"
SCANS = {"correlate": "Every unit against a target", "mean": "Mean per word"}
TINY = Shape(1000, 8, 10)
PATIENCE = 180


class BFloat16(peers.Actstore):
    file = "bfloat16.acts"


class Int8(peers.Actstore):
    file = "int8.acts"


NARROW = {"actstore, bfloat16": BFloat16, "actstore, int8": Int8}
EVERY |= NARROW
TOLERANCES = {HALF: 5e-4} | dict.fromkeys(NARROW, 5e-3)


def loaded(kind: type, folder: Path) -> object:
    """With its libraries and kernels loaded by a query on other, tiny data."""
    for task in SCANS:
        getattr(kind(folder / "tiny" / kind.file), task)()
    return kind(folder / kind.file)


def write(folder: Path, shape: Shape) -> None:
    folder.mkdir(exist_ok=True)
    for kind in EVERY.values():
        if not (folder / kind.file).exists():
            kind.write(folder / kind.file, shape)


def scan(task: str, folder: Path, kinds: dict[str, type], size: int, repeats: int) -> None:

    with ExitStack() as stack:
        processes, first = {}, {}
        for name, kind in kinds.items():
            peers.Read(folder / kind.file).correlate()  # into the disk cache
            process = stack.enter_context(Process(loaded, kind, folder))
            if run := process.run(task, patience=PATIENCE):
                first[name] = run
                processes |= {name: process} if run.seconds < 3 * SLOW_SECONDS else {}
            else:
                print(f"\n{name} was stopped after {PATIENCE} s")
            if name not in processes:
                process.__exit__()
        show(f"{SCANS[task]}: first query", first, size)
        for name in first.keys() - {READ}:
            close = {"atol": TOLERANCES.get(name, 5e-5), "rtol": 1e-3, "err_msg": name}
            np.testing.assert_allclose(first[name].answer, first[OURS].answer, **close)
        warm = in_turns({name: partial(p.run, task) for name, p in processes.items()}, repeats)
        show(f"{SCANS[task]}: repeated", warm, size)

        def cold(name: str) -> Run:
            evict(folder / kinds[name].file)
            return processes[name].run(task)

        # Ours goes last, and so leaves its files cached as it found them.
        on_disk = [name for name in reversed(processes) if name not in (IN_RAM, SPARSE)]
        show(
            f"{SCANS[task]}: cold cache", in_turns({n: partial(cold, n) for n in on_disk}, 3), size
        )
    with Process(loaded, peers.Actstore, folder) as process:
        evict(folder / peers.Actstore.file)
        show(f"{SCANS[task]}: first query, cold", {OURS: process.run(task)}, size)
    seconds = {name: run.seconds for name, run in (first | warm).items()}
    best = min(seconds[name] for name in OUT_OF_CORE if name in seconds)
    print()
    target("half the time in RAM", seconds[OURS], seconds[IN_RAM] / 2)
    if task == "correlate":
        target("a third of the time in RAM", seconds[OURS], seconds[IN_RAM] / 3)
    if SPARSE in seconds:
        target("two thirds of the sparse product's time", seconds[OURS], seconds[SPARSE] / 1.5)
        target("half the time of the sparse product", seconds[OURS], seconds[SPARSE] / 2)
    target("a fifth of the best out-of-core peer's", seconds[OURS], best / 5)
    target("first query no slower than in RAM", first[OURS].seconds, seconds[IN_RAM])
    target("twice the time of read()", seconds[OURS], 2 * seconds[READ])
    for name in (HALF, *NARROW):
        target(f"{name} no slower than float32", seconds[name], seconds[OURS])


def parts_and_tops(folder: Path, shape: Shape, repeats: int) -> None:
    rows = shape.rows // 2, shape.rows // 2 + shape.rows // 100 - 1
    x = np.load(folder / peers.InRam.file / "c.npy", mmap_mode="r")
    with (
        Process(loaded, peers.Actstore, folder) as ours,
        Process(loaded, peers.InRam, folder) as in_ram,
    ):
        runners = {
            "every unit": partial(ours.run, "correlate"),
            "one unit": partial(ours.run, "one_unit"),
            "1% of the rows": partial(ours.run, "some_rows", *rows),
        }
        in_turns(runners, 1)
        show("Against a target, repeated", runs := in_turns(runners, repeats))
        every, one, some = runs.values()
        depth = actstore.open(folder / peers.Actstore.file).sql("SELECT depth FROM tokens")
        depth, chosen = depth.to_arrow()[0].to_numpy(), slice(rows[0], rows[1] + 1)
        exact = np.corrcoef(x[:, PLANTED], depth)[0, 1]
        np.testing.assert_allclose([one.answer[0], every.answer[PLANTED]], exact, atol=1e-9)
        exact = np.corrcoef(x[chosen].T, depth[chosen])[-1, :-1]
        np.testing.assert_allclose(some.answer, exact, atol=1e-9)
        target("one unit: a quarter, plus 20 ms", one.seconds, every.seconds / 4 + 0.02)
        target("1% of the rows: a tenth, plus 20 ms", some.seconds, every.seconds / 10 + 0.02)

        runners = {
            OURS: partial(ours.run, "top"),
            "NumPy, argpartition": partial(in_ram.run, "top"),
            "NumPy, by blocks' maxima": partial(in_ram.run, "top_by_blocks"),
        }
        ours.run("top")
        show(
            f"Top {peers.TOP} tokens of every unit", runs := in_turns(runners, repeats), shape.bytes
        )
    found = runs.pop(OURS)
    for name, run in runs.items():  # values, since tokens may tie
        np.testing.assert_equal(*(np.take_along_axis(x.T, r.answer, 1) for r in (found, run)))
        target(f"a third of {name}", found.seconds, run.seconds / 3)


class OneUnit:
    """The tokens at which one unit is highest, or over a bar that one in a thousand passes."""

    def __init__(self, folder: Path, bar: float) -> None:
        self._dataset, self._bar = actstore.open(folder / peers.Actstore.file), bar
        self._values = np.load(folder / peers.InRam.file / "c.npy")

    def top(self, unit: str) -> np.ndarray:
        return self._ids(f"ORDER BY {unit} DESC, token_id LIMIT {peers.TOP}")

    def over(self, unit: str) -> np.ndarray:
        return self._ids(f"WHERE {unit} > {self._bar}::FLOAT ORDER BY token_id")

    def top_in_ram(self) -> np.ndarray:
        column = -self._values[:, PLANTED]
        best = np.sort(np.argpartition(column, peers.TOP)[: peers.TOP])
        return best[np.argsort(column[best], kind="stable")]

    def over_in_ram(self) -> np.ndarray:
        return np.flatnonzero(self._values[:, PLANTED] > self._bar)

    def _ids(self, clauses: str) -> np.ndarray:
        return self._dataset.sql(f"SELECT token_id FROM tokens {clauses}").to_arrow()[0].to_numpy()


def one_unit(folder: Path, repeats: int) -> None:
    x = np.load(folder / peers.InRam.file / "c.npy", mmap_mode="r")
    bar = float(np.float32(np.quantile(x[:, PLANTED], 0.999)))
    titles = {"top": f"Top {peers.TOP} tokens of one unit", "over": "One unit over a bar"}
    with Process(OneUnit, folder, bar) as process:
        for task, title in titles.items():
            runners = {
                OURS: partial(process.run, task, f"c[{PLANTED}]"),
                # The index serves no expression of a unit.
                "actstore, by a scan": partial(process.run, task, f"c[{PLANTED}] * 1"),
                "NumPy in RAM": partial(process.run, f"{task}_in_ram"),
            }
            in_turns(runners, 1)
            show(title, runs := in_turns(runners, repeats))
            for run in runs.values():
                np.testing.assert_equal(run.answer, runs[OURS].answer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--keep", type=Path, help="keep the data here, and use what is there")
    parser.add_argument(
        "--quick", action="store_true", help="leave out xarray-sql, which takes minutes"
    )
    options = parser.parse_args()
    shape, kinds = Shape(), dict(EVERY)
    if options.quick or not importlib.util.find_spec("xarray_sql"):
        print("xarray-sql is left out")
        del kinds["xarray-sql"]
    print(
        f"{shape.rows:,} x {shape.units} float32, {shape.words:,} word types. GB/s count float32."
    )
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        write(folder, shape)
        write(folder / "tiny", TINY)
        scan("correlate", folder, kinds, shape.bytes, options.repeats)
        scan("mean", folder, kinds | {SPARSE: peers.Sparse}, shape.bytes, options.repeats)
        parts_and_tops(folder, shape, options.repeats)
        one_unit(folder, options.repeats)
