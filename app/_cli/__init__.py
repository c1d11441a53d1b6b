"""The command line. Each command calls one public function, with the same option names."""

import warnings
from collections.abc import Sequence
from typing import Any

import click

import actstore
from actstore._cli import analyses, changes, corpora, probing, queries, sharing
from actstore._cli.options import cli
from actstore.common.errors import inert_lines

# Importing a module adds its commands to `cli`.
__all__ = ["analyses", "changes", "cli", "corpora", "main", "probing", "queries", "sharing"]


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
