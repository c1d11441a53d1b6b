"""Progress bars and notes, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from actstore.common.aliases import Advance


@contextmanager
def progress_bar(title: str, total: float, show: bool) -> Iterator[Advance]:
    """Yield a function that advances the bar. Logs and pipes get only its final state."""
    columns = TextColumn("{task.description:<18}"), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns,
        TimeElapsedColumn(),
        console=Console(stderr=True),
        disable=not show,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)


def say(text: str, show: bool) -> None:
    if show:
        print(text, file=sys.stderr, flush=True)
