"""The commands that check, copy and export stores."""

from typing import Any

import click

import actstore
from actstore._cli.options import cli, overwrite, together, units, where

subset_options = together(
    click.option("--layers", metavar="A,B", help="Names or globs; '' for none.  [default: all]"),
    units,
    where,
)


@cli.command()
@click.argument("store")
def verify(store: str) -> int:
    """Check every tile and table, and name each damaged file."""
    found = actstore.verify(store)
    click.echo(found)
    return 0 if found.ok else 1


@cli.command()
@click.argument("source")
@click.argument("destination")
@subset_options
@click.option("--dtype", help="float16, bfloat16 or int8.  [default: as stored]")
@click.option("--compress", is_flag=True, help="With zstd: a little smaller, and slower to read.")
@click.option("--licence", "--license", help="For the dataset card, such as cc-by-4.0.")
def copy(**options: Any) -> None:
    """Publish or download a store, or a part of it. Run again, it resumes."""
    click.echo(actstore.copy(**options))


@cli.command()
@click.argument("store")
@click.argument("out")
@subset_options
@overwrite
def export(**options: Any) -> None:
    """Write a store as OUT: a .parquet, .duckdb, .npy or .npz file."""
    actstore.export(**options)
