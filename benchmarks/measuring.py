"""Timing contenders fairly: each in a process of its own, in turns, with its own peak memory."""

import multiprocessing
import os
import re
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Self

PAUSE = 0.2  # BLAS threads spin for a while after their work
SLOW_SECONDS = 5  # a contender that takes longer is not asked again


class Run(NamedTuple):
    seconds: float
    peak: int  # of resident memory, in bytes
    answer: Any


class Process:
    """An object that is made, and whose methods are timed, in a new process."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would start with our memory
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, make, arguments))
        self._process.start()
        theirs.close()
        self._pipe.recv()

    def run(self, method: str, *arguments: Any, patience: float | None = None) -> Run | None:
        """None if it takes longer than `patience`."""
        time.sleep(PAUSE)
        self._pipe.send((method, arguments))
        return self._pipe.recv() if self._pipe.poll(patience) else self.__exit__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._process.kill()
        self._process.join()


def _serve(pipe: Any, make: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    contender = make(*arguments)
    pipe.send(None)
    while True:
        method, given = pipe.recv()
        reset_peak_memory()
        start = time.perf_counter()
        answer = getattr(contender, method)(*given)
        seconds = time.perf_counter() - start
        peak = peak_memory()
        # A contender may leave it until after the clock has stopped to reshape its answer.
        pipe.send(Run(seconds, peak, answer() if callable(answer) else answer))
        del answer


def reset_peak_memory() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def in_turns(runners: dict[str, Callable[[], Run]], repeats: int) -> dict[str, Run]:
    """Median times. Turns make a noisy moment hit all alike."""
    runs: dict[str, list[Run]] = {name: [] for name in runners}
    for _ in range(repeats):
        for name, done in runs.items():
            if not done or done[0].seconds < SLOW_SECONDS:
                done.append(runners[name]()._replace(**{"answer": None} if done else {}))
    return {
        name: Run(median(r.seconds for r in done), max(r.peak for r in done), done[0].answer)
        for name, done in runs.items()
    }


def seconds(work: Callable[..., Any], *arguments: Any, repeats: int = 1, **options: Any) -> float:
    """The median time of a call in this process."""
    return median(
        timeit.repeat(lambda: work(*arguments, **options), "gc.enable()", repeat=repeats, number=1)
    )


def files(path: Path) -> list[Path]:
    return sorted(file for file in [path, *path.rglob("*")] if file.is_file())


def evict(path: Path) -> None:
    """Drop files from the kernel's cache. A disk, or a virtual machine's host, may have its own."""
    for file in files(path):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def show(title: str, runs: dict[str, Run], size: int | None = None) -> None:
    print(f"\n{title:<40} seconds  peak MB" + "    GB/s" * bool(size))
    for name, run in runs.items():
        rate = f"{size / run.seconds / 1e9:8.2f}" if size else ""
        print(f"  {name:<38}{run.seconds:8.3f}{run.peak / 1e6:9,.0f}{rate}", flush=True)


def target(claim: str, found: float, most: float) -> None:
    print(f"  {'met   ' if found <= most else 'MISSED'} {claim}: {found:.3g} against {most:.3g}")
