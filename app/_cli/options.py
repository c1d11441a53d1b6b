"""The group of all commands, and the options that several of them take."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click

from actstore._cli.help import Group


@click.group(
    cls=Group, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
)
@click.version_option(package_name="actstore")
def cli() -> None:
    """Store a model's per-token activations and query them in SQL.

    Data goes to standard output, and progress and warnings go to standard error. If something is
    wrong, a command ends with a message and a non-zero exit status.

    STORE is a store's folder. Commands that only read a store also take [its
    URL](sharing.md#opening-a-url). To read about one command, run `actstore COMMAND --help`.
    """


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(options), command)


where = click.option(
    "--where",
    metavar="SQL",
    help="Use only the tokens that match this condition, such as \"pos = 'NN'\".",
)
plot = click.option(
    "--plot",
    metavar="FILE",
    help="Also [draw the answer](plots.md), as PNG, PDF or SVG.",
)
dtype = click.option(
    "--dtype",
    default="float32",
    help="How values are [stored on disk](writing.md#storing-less): `float32`, `float16`, "
    "`bfloat16` or `int8`.",
)
memory_limit = click.option(
    "--memory-limit",
    metavar="SIZE",
    help="The most [working memory](speed.md#memory) for a query, such as `4GB`.  "
    "[default: 512MiB a core and at least 1GiB, but at most half the memory]",
)


def _units(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give numbers with commas between them, such as 3,17.") from None


units = click.option(
    "--units",
    metavar="A,B",
    callback=_units,
    help="Use only these units, such as `3,17`.  [default: all]",
)


def _connect(context: click.Context, parameter: click.Parameter, address: str | None) -> None:
    if address is not None:
        from actstore.common.cluster import connected

        context.with_resource(connected(address))


scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    callback=_connect,
    expose_value=False,
    help="Run on the [dask cluster](cluster.md) whose scheduler is at this address.",
)


output_options = together(
    click.option(
        "--format",
        type=click.Choice(["table", "csv", "json", "jsonl", "parquet", "latex"]),
        default="table",
        help="How to print the answer. `json` is a list of objects, and `latex` a [LaTeX "
        "table](plots.md). Every format but `table` has all rows, and every "
        "format but `table` and `latex` has all digits.",
    ),
    click.option(
        "--raw",
        is_flag=True,
        help="In CSV, write text exactly as it is. By default, text that starts with `=`, `+`, "
        "`-` or `@` gets a leading `'`, so that a spreadsheet does not run it as a formula.",
    ),
    click.option(
        "--max-rows",
        type=click.IntRange(0),
        default=100,
        help="The most rows that the format `table` shows.",
    ),
)


def pairs(options: Sequence[str], flag: str) -> list[tuple[str, str]]:
    for option in options:
        if "=" not in option:
            raise click.UsageError(f"{flag} {option} needs a name, as in {flag} x={option}.")
    return [(name, value) for name, _, value in (option.partition("=") for option in options)]
