"""The command line. Each command calls one public function, with the same option names."""

import warnings
from collections.abc import Sequence
from typing import Any

import click

import actstore
from actstore._cli import analyses, corpora, explore, fetch, models, queries, sharing, upkeep
from actstore._cli.options import overwrite
from actstore.common.errors import inert_lines


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="actstore")
def cli() -> None:
    """Store a model's per-token activations and query them in SQL."""


@cli.command()
@click.argument("directory", default="actstore-demo")
@click.option("--corpus", metavar="PATH", help="A real treebank, instead of the synthetic one.")
@overwrite
def demo(**options: Any) -> None:
    """Train an LSTM, capture it and query it, in about a minute."""
    actstore.demo(**options)


for _module in (fetch, corpora, models, queries, explore, analyses, upkeep, sharing):
    for _command in _module.COMMANDS:
        cli.add_command(_command)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"Warning: {inert_lines(str(message))}", err=True)


def main(arguments: Sequence[str] | None = None) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("default", actstore.ActstoreWarning)
        try:
            return cli.main(arguments, "actstore", standalone_mode=False) or 0
        except click.ClickException as error:
            error.show()
            return error.exit_code
        except click.Abort:
            click.echo("Interrupted.", err=True)
            return 130
        except (actstore.ActstoreError, OSError, OverflowError, UnicodeError) as error:
            click.echo(f"Error: {inert_lines(str(error))}", err=True)
            return 1
