"""The command line. Each command calls one public function, with the same option names."""

import json
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import actstore
from actstore._terminal import inert_lines

VIEWS = "words, pos, paren, paren+w, tag or tag+w"

corpus_argument = click.argument("corpus", nargs=-1, required=True)
skip_bad = click.option("--skip-bad", is_flag=True, help="Leave out malformed trees, and go on.")
encoding = click.option("--encoding", help="Of the corpus, if not Unicode or Windows-1252.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier run's output.")
layers = click.option("--layers", metavar="A,B", help="Some of h,c,u,f,i,o,g.  [default: all]")
dtype = click.option("--dtype", default="float32", help="float32, or float16 for half the size.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="actstore")
def cli() -> None:
    """Store a model's per-token activations and query them in SQL."""


@cli.command()
@click.argument("directory", default="actstore-demo")
@click.option("--corpus", metavar="PATH", help="A real treebank, instead of the synthetic one.")
@overwrite
def demo(**options: Any) -> None:
    """Train an LSTM, capture it and query it, in about a minute."""
    actstore.demo(**options)


@cli.command()
@corpus_argument
@click.option("--out", required=True, metavar="STORE", help="The store to make.")
@click.option("--model", metavar="DIR", help="A model to capture, from `actstore train`.")
@layers
@click.option("--view", help=f"{VIEWS}.  [default: the model's, or words]")
@dtype
@skip_bad
@encoding
@overwrite
def ingest(**options: Any) -> None:
    """Make a store from files or folders of bracketed trees."""
    click.echo(actstore.from_corpus(**options, progress=True), err=True)


@cli.command()
@corpus_argument
@click.option("--out", required=True, metavar="DIR", help="The folder to save the model in.")
@click.option("--view", default="words", help=f"{VIEWS}.")
@click.option("--cell", default="lstm", help="The recurrent cell.")
@click.option("--units", default=128, help="The width of each layer.")
@click.option("--steps", default=1000, help="Batches of about 1,000 symbols; 0 for no training.")
@click.option("--vocabulary", default=5000, help="How many of the commonest symbols it knows.")
@click.option("--learning-rate", default=0.003, help="Adam's, before it decays.")
@click.option("--seed", default=0, help="For the first weights and the order of batches.")
@skip_bad
@encoding
@overwrite
def train(**options: Any) -> None:
    """Train an LSTM language model on a treebank's train split."""
    folder = actstore.train(**options, progress=True)
    perplexity = json.loads((folder / "config.json").read_bytes())["training"]["dev_perplexity"]
    score = f" Its perplexity on the dev split is {perplexity:.4g}." if perplexity else ""
    click.echo(inert_lines(f"Saved the model in {options['out']}.{score}"), err=True)


@cli.command()
@click.argument("store")
@click.option("--model", required=True, metavar="DIR", help="A model from `actstore train`.")
@layers
@click.option("--prefix", default="", help="Name the layers PREFIX_h, PREFIX_c and so on.")
@dtype
def capture(store: str, **options: Any) -> None:
    """Run a model over a store, and add its layers."""
    click.echo(actstore.open(store).capture(**options, progress=True), err=True)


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
@click.option(
    "--format", type=click.Choice(["table", "csv", "json", "jsonl", "parquet"]), default="table"
)
@click.option("--param", multiple=True, metavar="NAME=VALUE", help="Bind $NAME to JSON or text.")
@click.option("--table", multiple=True, metavar="NAME=FILE", help="A CSV or Parquet file to join.")
@click.option("--raw", is_flag=True, help="In CSV, do not guard text that looks like a formula.")
@click.option("--max-rows", type=click.IntRange(0), default=100, help="Of the table format.")
@click.option("--memory-limit", metavar="SIZE", help="Such as 4GB.  [default: 512MiB a core]")
def sql(
    store: str,
    query: str | None,
    file: Path | None,
    param: Sequence[str],
    table: Sequence[str],
    memory_limit: str | None,
    **output: Any,
) -> None:
    """Query a store. With no QUERY, read it from a pipe, or else open a prompt."""
    from actstore._formats import write
    from actstore._user_tables import read_table
    from actstore.ingest.corpus.files import read_text

    if query is not None and file is not None:
        raise click.UsageError("Give either a QUERY or --file, not both.")
    dataset = actstore.open(store, memory_limit=memory_limit)
    params = {name: _json_or_text(value) for name, value in _pairs(param, "--param")}
    tables = {name: read_table(Path(path).expanduser()) for name, path in _pairs(table, "--table")}

    def answer(text: str) -> None:
        write(dataset.sql(text, params, tables=tables), sys.stdout.buffer, **output)

    if (
        file is None
        and query
        and query.endswith(".sql")
        and (" " not in query or Path(query).is_file())
    ):
        file = Path(query)
    if file is not None:
        answer(read_text(file, None)[0])
    elif query is None and sys.stdin.isatty():
        from actstore._prompt import prompt

        prompt(answer)
    else:
        answer(sys.stdin.read() if query is None or query == "-" else query)


def _pairs(options: Sequence[str], flag: str) -> list[tuple[str, str]]:
    for option in options:
        if "=" not in option:
            raise click.UsageError(f"{flag} {option} needs a name, as in {flag} x={option}.")
    return [(name, value) for name, _, value in (option.partition("=") for option in options)]


def _json_or_text(text: str) -> Any:
    """Numbers, lists and quoted text are JSON. "null" and "true" are words."""
    try:
        return text if text.isalpha() else json.loads(text, parse_constant=str)
    except ValueError:
        return text


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"Warning: {inert_lines(str(message))}", err=True)


def main(arguments: Sequence[str] | None = None) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("default", actstore.ActstoreWarning)
        try:
            return cli.main(arguments, "actstore", standalone_mode=False) or 0
        except click.ClickException as error:
            error.show()
            return error.exit_code
        except click.Abort:
            click.echo("Interrupted.", err=True)
            return 130
        except (actstore.ActstoreError, OSError, OverflowError, UnicodeError) as error:
            click.echo(f"Error: {inert_lines(str(error))}", err=True)
            return 1
