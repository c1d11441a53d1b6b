"""The commands that look at a store."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import actstore
from actstore._cli.options import cli, memory_limit, output_options, overwrite, pairs, scheduler


@cli.command()
@click.argument("store")
@click.option("--format", type=click.Choice(["table", "json"]), default="table")
def info(store: str, format: str) -> None:
    """Show a store's tables, columns and layers."""
    dataset = actstore.open(store)
    click.echo(json.dumps(dataset.info(), indent=2) if format == "json" else dataset)


@cli.command()
@click.argument("store")
@click.argument("query", required=False)
@click.option("--file", "-f", type=click.Path(path_type=Path), help="Read the query from a file.")
@output_options
@click.option("--plot", metavar="FILE", help="Also draw the answer, as PNG, PDF or SVG.")
@click.option("--param", multiple=True, metavar="NAME=VALUE", help="Bind $NAME to JSON or text.")
@click.option("--table", multiple=True, metavar="NAME=FILE", help="CSV, JSONL or Parquet to join.")
@click.option("--to-store", metavar="PATH", help="Write the answer as a store, vectors as layers.")
@click.option("--group", metavar="A,B", help="Its rows that agree in these columns stay together.")
@click.option("--dtype", help="Of its layers: float32, float16, bfloat16 or int8.")
@overwrite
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
    """Query a store. With no QUERY, read it from a pipe, or else open a prompt."""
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
