"""The commands that change a store, and `layers`, which lists what `capture` can add."""

import sys
from collections.abc import Sequence
from typing import Any

import click

import actstore
from actstore._cli.model_options import capture_options, loading_options
from actstore._cli.options import cli, output_options, pairs, scheduler


@cli.command()
@click.argument("model")
@click.option(
    "--paths",
    is_flag=True,
    help="Also list every module by its dotted path, and [the layers inside each "
    "block](models.md#inside-a-block).",
)
@loading_options
@output_options
def layers(model: str, format: str, raw: bool, max_rows: int, **options: Any) -> None:
    """List the layers that you can capture from a model.

    It shows [each layer](models.md) with its width. MODEL is a name on the Hugging Face Hub, or a
    folder.

    \b
      actstore layers distilbert/distilgpt2
    """
    from actstore._results.formats import write

    listed = actstore.list_layers(model, **options)
    write(listed, sys.stdout.buffer, format, raw=raw, max_rows=max(max_rows, len(listed)))


@cli.command()
@click.argument("store")
@click.option(
    "--model",
    required=True,
    help="A name on the Hugging Face Hub, or a folder from `save_pretrained` or `actstore train`.",
)
@click.option(
    "--where",
    metavar="SQL",
    help="Store [only the tokens that match](models.md#some-tokens-or-whole-sentences) this "
    "condition.",
)
@capture_options
@scheduler
def capture(store: str, **options: Any) -> None:
    """Run a model over a store, and store its activations.

    If a capture stops, the same command [resumes it](durability.md#resuming-a-capture). With
    `--scheduler`, [a cluster's workers](models.md#capturing-on-a-cluster) run the model.

    \b
      actstore capture run.acts --model distilbert/distilgpt2 --layers 'block*'
    """
    click.echo(actstore.open(store).capture(**options), err=True)


@cli.command()
@click.argument("store")
@click.option(
    "--column",
    multiple=True,
    metavar="NAME=SQL",
    help="Add a column of `tokens` that is computed by this expression. It can be repeated.",
)
@click.option(
    "--table",
    metavar="FILE",
    help="Add the columns of a CSV, JSONL or Parquet file, whose key columns match its rows "
    "to tokens.",
)
@click.option(
    "--on", metavar="A,B", help="The key columns of `--table` or `--spans`.  [default: detected]"
)
@click.option(
    "--labels",
    multiple=True,
    metavar="NAME=FILE",
    help="Add a column from [a file of labels](adding.md#a-file-of-labels), with a line for "
    "each sentence. It can be repeated.",
)
@click.option(
    "--spans", metavar="FILE", help="Add the spans from a table, or from a corpus that has spans."
)
@click.option("--kind", help="The kind of the new spans.  [default: the file's own]")
@click.option(
    "--units",
    metavar="FILE",
    help="Add [labels of units](adding.md#labels-of-units) from a file or folder: a table of "
    "your own, or Neuronpedia's explanations.",
)
@click.option("--layer", help="The layer that `--units` is for.  [default: the file's own]")
@click.option(
    "--skip-bad",
    is_flag=True,
    help="Leave out rows that do not match the store, instead of stopping.",
)
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace columns that were added earlier, or the labels of the listed units.",
)
def annotate(store: str, column: Sequence[str], labels: Sequence[str], **options: Any) -> None:
    """Add columns, spans or labels of units to a store.

    [Adding them](adding.md) needs no model.

    \b
      actstore annotate run.acts --column "is_noun=pos = 'NOUN'"
    """
    files = dict(pairs(labels, "--labels"))
    actstore.open(store).annotate(dict(pairs(column, "--column")), labels=files, **options)


@cli.command()
@click.argument("store")
@click.argument("names", nargs=-1, required=True)
def drop(store: str, names: Sequence[str]) -> None:
    """Delete layers, added columns or an unfinished capture.

    NAMES are the layers and columns to delete. Naming a layer of [an unfinished
    capture](durability.md#resuming-a-capture) gives up that whole capture.
    """
    actstore.open(store).drop(*names)


@cli.command()
@click.argument("store")
@click.argument("old")
@click.argument("new")
def rename(store: str, old: str, new: str) -> None:
    """Give a layer another name.

    OLD is the layer's present name, and NEW its new name.
    """
    actstore.open(store).rename(old, new)


@cli.command()
@click.argument("store")
@click.option(
    "--layers",
    metavar="A,B",
    default="*",
    help="The names or globs of the layers to index. Only dense layers are indexed.",
)
def index(store: str, layers: str) -> None:
    """Rebuild the index of each unit's top tokens.

    With [the index](speed.md#a-units-top-tokens), finding a unit's highest and lowest tokens needs
    no scan. New layers are indexed automatically, so you need this only for layers that an older
    version of actstore wrote or appended to.
    """
    actstore.open(store).index(layers)
