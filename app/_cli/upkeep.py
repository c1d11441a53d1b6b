"""The commands that change what a store holds."""

from collections.abc import Sequence

import click

import actstore


@click.command()
@click.argument("store")
@click.argument("names", nargs=-1, required=True)
def drop(store: str, names: Sequence[str]) -> None:
    """Delete layers, added columns or an unfinished capture."""
    actstore.open(store).drop(*names)


@click.command()
@click.argument("store")
@click.argument("old")
@click.argument("new")
def rename(store: str, old: str, new: str) -> None:
    """Give a layer another name."""
    actstore.open(store).rename(old, new)


COMMANDS = [drop, rename]
