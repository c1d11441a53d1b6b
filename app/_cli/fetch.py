"""The command that downloads a treebank."""

from typing import Any

import click

from actstore.common.errors import inert


@click.command()
@click.argument("name", type=click.Choice(["craft", "gum", "ewt"]))
@click.option("--out", metavar="DIR", help="The folder to fill.  [default: its name]")
@click.option("--mirror", metavar="URL", help="A server with the same paths as GitHub's raw files.")
def fetch(**options: Any) -> None:
    """Download an open treebank, and print its folder."""
    from actstore.ingest.corpus.fetch import fetch

    click.echo(inert(str(fetch(**options))))


COMMANDS = [fetch]
