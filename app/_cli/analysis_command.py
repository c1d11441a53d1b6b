"""Making a command of an analysis, with the options that all of them share."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import click

import actstore
from actstore._cli.options import (
    cli,
    memory_limit,
    output_options,
    plot,
    scheduler,
    together,
    where,
)

group = click.option(
    "--group",
    metavar="SQL",
    multiple=True,
    help="An expression for the groups of tokens that intervals and tests resample, such as "
    "`document_id`. It can be repeated.  [default: sentences]",
)


def analysis(
    *specific: Callable[[Any], Any], answer: Callable[..., Any] | None = None
) -> Callable[[Any], click.Command]:
    """A command that prints the result of the method of the decorated function's name.

    `answer` takes that method's place, and first gets the store and a function that opens others.
    """

    def command(described: Any) -> click.Command:
        @functools.wraps(described)
        def run(store: str, plot: str | None, memory_limit: str | None, **options: Any) -> None:
            from actstore._results.formats import write

            output = {name: options.pop(name) for name in ("format", "raw", "max_rows")}
            given = {name: value for name, value in options.items() if value != ()}
            opened = functools.partial(actstore.open, memory_limit=memory_limit)
            if answer is None:
                result = getattr(opened(store), described.__name__)(**given)
            else:
                result = answer(opened(store), opened, **given)
            write(result, sys.stdout.buffer, **output)
            if plot is not None:
                result.plot(plot)

        return cli.command()(
            together(
                click.argument("store"),
                *specific,
                where,
                plot,
                output_options,
                memory_limit,
                scheduler,
            )(run)
        )

    return command
