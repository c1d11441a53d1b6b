"""The commands that look at a store."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import actstore
from actstore._cli.options import cli, memory_limit, output_options, pairs, plot, scheduler


@cli.command()
@click.argument("store")
@click.option(
    "--format",
    type=click.Choice(["table", "json"]),
    default="table",
    help="`json` adds the columns' types and the provenance.",
)
def info(store: str, format: str) -> None:
    """Show a store's tables, columns and layers."""
    dataset = actstore.open(store)
    click.echo(json.dumps(dataset.info(), indent=2) if format == "json" else dataset)


@cli.command()
@click.argument("store")
@click.argument("query", required=False)
@click.option(
    "--file", "-f", type=click.Path(path_type=Path), help="Read the query from this file."
)
@output_options
@plot
@click.option(
    "--param",
    multiple=True,
    metavar="NAME=VALUE",
    help="Give the parameter `$NAME` a value. The first `?` is named `1`. Numbers and lists "
    "are read as JSON, so a word such as 1990 needs quotes: `'w=\"1990\"'`. It can be repeated.",
)
@click.option(
    "--table",
    multiple=True,
    metavar="NAME=FILE",
    help="Let the query use a CSV, Excel, JSONL or Parquet file as the table NAME. It can be "
    "repeated.",
)
@click.option(
    "--to-store",
    metavar="PATH",
    help="Write the answer as [a new store](sql.md#a-result-as-a-store), with its vectors as "
    "layers.",
)
@click.option(
    "--group",
    metavar="A,B",
    help="With `--to-store`, rows that agree in these columns stay together in splits and "
    "intervals.",
)
@click.option(
    "--dtype",
    help="With `--to-store`, how the layers are [stored on disk](writing.md#storing-less): "
    "`float32`, `float16`, `bfloat16` or `int8`.  [default: float32]",
)
@click.option("--overwrite", is_flag=True, help="With `--to-store`, replace a store at PATH.")
@memory_limit
@scheduler
def sql(
    store: str,
    query: str | None,
    file: Path | None,
    plot: str | None,
    param: Sequence[str],
    table: Sequence[str],
    to_store: str | None,
    group: str | None,
    dtype: str | None,
    overwrite: bool,
    memory_limit: str | None,
    **output: Any,
) -> None:
    """Query a store in SQL.

    QUERY is the text of [one query](sql.md), or the name of a `.sql` file. Without it, the query is
    read from standard input, or on a terminal you get a prompt. At the prompt, a query ends with
    `;`, Ctrl-C cancels it and Ctrl-D leaves. The history is kept in
    `~/.local/state/actstore/history`, or under `$XDG_STATE_HOME`.

    \b
      actstore sql run.acts "SELECT pos, avg(block3[17]) FROM tokens GROUP BY pos"

    A CSV file for `--table` is read into memory. Its first row names the columns, and its fields
    are separated by commas, semicolons, tabs or `|`. A column is numeric if all its values are
    numbers. `NA` and the like mean NULL in such a column, but are ordinary words in a column of
    text. Numbers with leading zeros stay text. You get a warning if a column looks numeric but has
    to be read as text.

    R's row names and pandas' index become the column `index`, and other unnamed columns become
    `column4` and so on. In a TSV file, quotes are part of the text, unless they enclose fields in
    the way that a program would write them. An `.xlsx` file is read like a CSV file of its first
    visible sheet, with the saved results of formulas and without number formats.
    """
    from actstore._results.formats import write
    from actstore.ingest.corpus.files.text_file import File
    from actstore.ingest.corpus.files.user_tables import read_table

    if query is not None and file is not None:
        raise click.UsageError("Give either a QUERY or --file, not both.")
    if to_store is None and (group or dtype or overwrite):
        raise click.UsageError("--group, --dtype and --overwrite go with --to-store PATH.")
    dataset = actstore.open(store, memory_limit=memory_limit)
    params = {name: _json_or_text(value) for name, value in pairs(param, "--param")}
    tables = {name: read_table(Path(path).expanduser()) for name, path in pairs(table, "--table")}

    def answer(text: str) -> None:
        result = dataset.sql(text, params, tables=tables)
        if to_store is None:
            write(result, sys.stdout.buffer, **output)
        else:
            options: dict[str, Any] = {"group": group, "dtype": dtype or "float32"}
            click.echo(result.to_store(to_store, overwrite=overwrite, **options))
        if plot is not None:
            result.plot(plot)

    if query and query.endswith(".sql") and (" " not in query or Path(query).is_file()):
        file = Path(query)
    if file is not None:
        answer(File(file).text())
    elif query is None and sys.stdin.isatty():
        from actstore._cli.prompt import prompt

        prompt(answer)
    else:
        answer(sys.stdin.read() if query is None or query == "-" else query)


def _json_or_text(text: str) -> Any:
    """Numbers, lists and quoted text are JSON. "null" and "true" are words."""
    try:
        return text if text.isalpha() else json.loads(text, parse_constant=str)
    except ValueError:
        return text


@cli.command()
@click.argument("store")
@click.option(
    "--port", default=0, show_default=False, help="The port to listen on.  [default: any free one]"
)
@click.option(
    "--browser/--no-browser", default=True, help="Whether to open the page, if there is a desktop."
)
@click.option(
    "--timeout", default=60.0, metavar="SECONDS", help="The longest that a query may run."
)
@memory_limit
def explore(**options: Any) -> None:
    """Look at a store's units and sentences in a browser.

    It serves [the explorer](explorer.md) on 127.0.0.1, prints its address and opens it. Ctrl-C
    stops it. `--memory-limit` applies to each of [its two workers](explorer.md#limits).
    """
    explorer = actstore.explore(**options)
    click.echo(explorer.url)
    click.echo("The explorer is at that address. Ctrl-C stops it.", err=True)
    explorer.wait()
