"""The commands that check, copy and export stores."""

from typing import Any

import click

import actstore
from actstore._cli.options import cli, together, units, where

subset_options = together(
    click.option(
        "--layers",
        metavar="A,B",
        help="The names or globs of the layers to include, or `''` for none.  [default: all]",
    ),
    units,
    where,
)


@cli.command()
@click.argument("store")
def verify(store: str) -> int:
    """Check every file of a store for damage.

    It [reads every tile and table](sharing.md#verifying), and lists each damaged file with its
    tokens. The exit status is 1 if anything is damaged.
    """
    found = actstore.verify(store)
    click.echo(found)
    return 0 if found.ok else 1


@cli.command()
@click.argument("source")
@click.argument("destination")
@subset_options
@click.option(
    "--dtype",
    help="[The type to store](writing.md#storing-less): `float32`, `float16`, `bfloat16` or "
    "`int8`.  [default: each layer's own]",
)
@click.option(
    "--compress",
    is_flag=True,
    help="Compress the layers with zstd. The copy is a little smaller, and slower to read.",
)
@click.option("--licence", "--license", help="A licence for the dataset card, such as `cc-by-4.0`.")
def copy(**options: Any) -> None:
    """Publish or download a store, or a part of it.

    It [copies](sharing.md#copying) the store at SOURCE to DESTINATION. Each is a folder or a URL.
    If copying stops, the same command resumes.

    \b
      actstore copy run.acts s3://my-bucket/run.acts --dtype float16
    """
    click.echo(actstore.copy(**options))


@cli.command()
@click.argument("store")
@click.argument("out")
@subset_options
@click.option("--overwrite", is_flag=True, help="Replace a file at OUT.")
def export(**options: Any) -> None:
    """Write a store as one file that other programs can read.

    The suffix of OUT chooses [the format](sharing.md#exporting): `.parquet`, `.duckdb`, `.npy` or
    `.npz`.

    \b
      actstore export run.acts block3.npy --layers block3
    """
    actstore.export(**options)
