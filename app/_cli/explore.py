"""The command that serves the explorer."""

from typing import Any

import click

import actstore
from actstore._cli.options import memory_limit


@click.command()
@click.argument("store")
@click.option("--port", default=0, show_default=False, help="[default: any free one]")
@click.option("--browser/--no-browser", default=True, help="Open the page.")
@click.option("--timeout", default=60.0, metavar="SECONDS", help="The longest a query may run.")
@memory_limit
def explore(**options: Any) -> None:
    """Look at a store's units and sentences in a browser."""
    explorer = actstore.explore(**options)
    click.echo(explorer.url)
    click.echo("The explorer is at that address. Ctrl-C stops it.", err=True)
    explorer.wait()


COMMANDS = [explore]
