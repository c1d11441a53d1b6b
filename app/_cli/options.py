"""The group of all commands, and the options that several of them take."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import click


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="actstore")
def cli() -> None:
    """Store a model's per-token activations and query them in SQL."""


def together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda command: functools.reduce(lambda c, add: add(c), reversed(options), command)


skip_bad = click.option("--skip-bad", is_flag=True, help="Leave out what is malformed, and go on.")
encoding = click.option("--encoding", help="Of the files, if not Unicode or Windows-1252.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier run's output.")
where = click.option("--where", metavar="SQL", help="Only the tokens that fit.")
memory_limit = click.option(
    "--memory-limit",
    metavar="SIZE",
    help="Such as 4GB.  [default: 512MiB a core and at least 1GiB, but at most half the memory]",
)


def _units(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter("give numbers with commas between them, such as 3,17.") from None


units = click.option("--units", metavar="A,B", callback=_units, help="Only these units.")


def _connect(context: click.Context, parameter: click.Parameter, address: str | None) -> None:
    if address is not None:
        from actstore.common.cluster import connected

        context.with_resource(connected(address))


scheduler = click.option(
    "--scheduler",
    metavar="ADDRESS",
    callback=_connect,
    expose_value=False,
    help="Work on this dask cluster.",
)


output_options = together(
    click.option(
        "--format",
        type=click.Choice(["table", "csv", "json", "jsonl", "parquet", "latex"]),
        default="table",
    ),
    click.option(
        "--raw", is_flag=True, help="In CSV, do not guard text that looks like a formula."
    ),
    click.option("--max-rows", type=click.IntRange(0), default=100, help="Of the table format."),
)


def pairs(options: Sequence[str], flag: str) -> list[tuple[str, str]]:
    for option in options:
        if "=" not in option:
            raise click.UsageError(f"{flag} {option} needs a name, as in {flag} x={option}.")
    return [(name, value) for name, _, value in (option.partition("=") for option in options)]
