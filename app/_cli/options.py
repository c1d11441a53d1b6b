"""Options that several commands share."""

from collections.abc import Sequence

import click

skip_bad = click.option("--skip-bad", is_flag=True, help="Leave out what is malformed, and go on.")
encoding = click.option("--encoding", help="Of the files, if not Unicode or Windows-1252.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier run's output.")
layers = click.option("--layers", metavar="A,B", help="Some of h,c,u,f,i,o,g.  [default: all]")
dtype = click.option("--dtype", default="float32", help="float32, or float16 for half the size.")


def pairs(options: Sequence[str], flag: str) -> list[tuple[str, str]]:
    for option in options:
        if "=" not in option:
            raise click.UsageError(f"{flag} {option} needs a name, as in {flag} x={option}.")
    return [(name, value) for name, _, value in (option.partition("=") for option in options)]
