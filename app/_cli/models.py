"""The commands that run a model."""

from typing import Any

import click

import actstore
from actstore._cli.options import dtype, layers


@click.command()
@click.argument("store")
@click.option("--model", required=True, metavar="DIR", help="A model from `actstore train`.")
@layers
@click.option("--prefix", default="", help="Name the layers PREFIX_h, PREFIX_c and so on.")
@dtype
def capture(store: str, **options: Any) -> None:
    """Run a model over a store, and add its layers."""
    click.echo(actstore.open(store).capture(**options, progress=True), err=True)


COMMANDS = [capture]
