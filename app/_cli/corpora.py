"""The commands that read a corpus."""

import json
from typing import Any

import click

import actstore
from actstore._cli.options import (
    capture_options,
    encoding,
    overwrite,
    scheduler,
    skip_bad,
    together,
)
from actstore._terminal import inert_lines

VIEWS = "words, pos, paren, paren+w, tag or tag+w"
FORMATS = "brackets, conllu, columns, text, jsonl, csv, parquet or lisp"

corpus_argument = click.argument("corpus", nargs=-1, required=True)

reading_options = together(
    click.option("--format", help=f"{FORMATS}.  [default: detected]"),
    click.option("--field", metavar="NAME", help="A record's text, or its list of tokens."),
    click.option("--columns", metavar="A,B", help="Names for a column file, as word,pos,ner."),
    click.option("--where", metavar="SQL", help='The sentences to keep, as "length < 50".'),
    skip_bad,
    encoding,
)


@click.command()
@corpus_argument
@click.option("--out", required=True, metavar="STORE", help="The store to make.")
@click.option("--model", help="Also capture it: a name on the Hugging Face Hub, or a folder.")
@click.option("--view", help=f"{VIEWS}.  [default: the model's, or words]")
@reading_options
@overwrite
@capture_options
@scheduler
def ingest(**options: Any) -> None:
    """Make a store from corpus files or folders."""
    click.echo(actstore.from_corpus(**options), err=True)


@click.command()
@corpus_argument
@click.option("--out", required=True, metavar="DIR", help="The folder to save the model in.")
@click.option("--view", default="words", help=f"{VIEWS}.")
@click.option("--cell", default="lstm", help="The recurrent cell.")
@click.option("--units", default=128, help="The width of each layer.")
@click.option("--steps", default=1000, help="Batches of about 1,000 symbols; 0 for no training.")
@click.option("--vocabulary", default=5000, help="How many of the commonest symbols it knows.")
@click.option("--learning-rate", default=0.003, help="Adam's, before it decays.")
@click.option("--seed", default=0, help="For the first weights and the order of batches.")
@reading_options
@overwrite
def train(**options: Any) -> None:
    """Train an LSTM language model on a corpus's train split."""
    folder = actstore.train(**options)
    perplexity = json.loads((folder / "config.json").read_bytes())["training"]["dev_perplexity"]
    score = f" Its perplexity on the dev split is {perplexity:.4g}." if perplexity else ""
    click.echo(inert_lines(f"Saved the model in {options['out']}.{score}"), err=True)


COMMANDS = [ingest, train]
