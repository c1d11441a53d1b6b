"""The commands that change a store, and `layers`, which lists what `capture` can add."""

import sys
from collections.abc import Sequence
from typing import Any

import click

import actstore
from actstore._cli.model_options import capture_options, loading_options
from actstore._cli.options import (
    cli,
    output_options,
    pairs,
    scheduler,
    skip_bad,
)


@cli.command()
@click.argument("model")
@click.option("--paths", is_flag=True, help="Also list every module, by its dotted path.")
@loading_options
@output_options
def layers(model: str, format: str, raw: bool, max_rows: int, **options: Any) -> None:
    """List the layers that can be captured from a model, with their widths."""
    from actstore._results.formats import write

    listed = actstore.list_layers(model, **options)
    write(listed, sys.stdout.buffer, format, raw=raw, max_rows=max(max_rows, len(listed)))


@cli.command()
@click.argument("store")
@click.option("--model", required=True, help="A name on the Hugging Face Hub, or a folder.")
@click.option("--where", metavar="SQL", help="Store only the tokens that fit.")
@capture_options
@scheduler
def capture(store: str, **options: Any) -> None:
    """Run a model over a store, and add its layers. Run again, it resumes."""
    click.echo(actstore.open(store).capture(**options), err=True)


@cli.command()
@click.argument("store")
@click.option("--column", multiple=True, metavar="NAME=SQL", help="A new column of tokens.")
@click.option("--table", metavar="FILE", help="CSV, JSONL or Parquet, with keys and new columns.")
@click.option(
    "--on", metavar="A,B", help="The key columns of the table or spans.  [default: detected]"
)
@click.option("--labels", multiple=True, metavar="NAME=FILE", help="A line of them per sentence.")
@click.option("--spans", metavar="FILE", help="A table of spans, or a corpus that has some.")
@click.option("--kind", help="Of those spans.  [default: the file's own]")
@click.option("--units", metavar="FILE", help="A table of units with labels, or Neuronpedia's.")
@click.option("--layer", help="Of those units.  [default: the file's own]")
@skip_bad
@click.option("--overwrite", is_flag=True, help="Replace columns that were added earlier.")
def annotate(store: str, column: Sequence[str], labels: Sequence[str], **options: Any) -> None:
    """Add token columns, spans or labels of units, without running a model."""
    files = dict(pairs(labels, "--labels"))
    actstore.open(store).annotate(dict(pairs(column, "--column")), labels=files, **options)


@cli.command()
@click.argument("store")
@click.argument("names", nargs=-1, required=True)
def drop(store: str, names: Sequence[str]) -> None:
    """Delete layers, added columns or an unfinished capture."""
    actstore.open(store).drop(*names)


@cli.command()
@click.argument("store")
@click.argument("old")
@click.argument("new")
def rename(store: str, old: str, new: str) -> None:
    """Give a layer another name."""
    actstore.open(store).rename(old, new)


@cli.command()
@click.argument("store")
@click.option("--layers", metavar="A,B", default="*", help="Names or globs.  [default: all]")
def index(store: str, layers: str) -> None:
    """List each unit's extreme tokens, so that finding them takes no scan."""
    actstore.open(store).index(layers)
