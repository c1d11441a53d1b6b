"""The commands that fetch or read a corpus."""

import inspect
import json
from typing import Any

import click

import actstore
from actstore._cli.model_options import capture_options
from actstore._cli.options import (
    cli,
    encoding,
    overwrite,
    scheduler,
    skip_bad,
    together,
)
from actstore.common.errors import inert, inert_lines

VIEWS = "words, pos, paren, paren+w, tag or tag+w"
FORMATS = (
    "brackets, historical, conllu, conll2009, conll2012, propositions, columns, text, jsonl, csv, "
    "parquet or lisp"
)

corpus_argument = click.argument("corpus", nargs=-1, required=True)

reading_options = together(
    click.option("--format", help=f"{FORMATS}.  [default: detected]"),
    click.option("--field", metavar="A,B", help="A record's text or tokens; or several texts."),
    click.option("--word", metavar="NAME", help="The column of words, if each has a row."),
    click.option("--sentence", metavar="A,B", help="The columns that tell its sentences apart."),
    click.option("--document", metavar="A,B", help="Those that tell its documents apart."),
    click.option("--order", metavar="A,B", help="Those that give the order of the words."),
    click.option("--columns", metavar="A,B", help="Names for a column file, as word,pos,ner."),
    click.option("--pretokenized", is_flag=True, help="Cut texts into words at spaces only."),
    click.option("--paragraphs", is_flag=True, help="Join wrapped lines, and cut after . ! ?"),
    click.option("--where", metavar="SQL", help='The sentences to keep, as "length < 50".'),
    skip_bad,
    encoding,
)


@cli.command()
@corpus_argument
@click.option("--out", metavar="STORE", help="The store to make.")
@click.option("--dry-run", is_flag=True, help="Only show how the corpus would be read.")
@click.option("--model", help="Also capture it: a name on the Hugging Face Hub, or a folder.")
@click.option("--view", help=f"{VIEWS}.  [default: the model's, or words]")
@reading_options
@overwrite
@click.option("--append", is_flag=True, help="Add it to that store, and repeat its captures.")
@click.option("--capture-where", metavar="SQL", help="Store only the tokens that fit.")
@capture_options
@scheduler
def ingest(dry_run: bool, **options: Any) -> None:
    """Make a store from corpus files or folders."""
    if dry_run:
        from actstore.ingest.corpus.corpus import Corpus

        reading = {"view", "where", *inspect.signature(Corpus).parameters} & options.keys()
        click.echo(actstore.preview_corpus(**{name: options[name] for name in reading}))
    elif options["out"] is None:
        raise click.UsageError("Missing option '--out'.")
    else:
        click.echo(actstore.from_corpus(**options), err=True)


@cli.command("import")
@click.argument("folder")
@click.option("--out", required=True, metavar="STORE", help="The store to make.")
@click.option("--layers", metavar="A,B", help="vLLM's ids, or names.  [default: hidden0,...]")
@click.option("--tokenizer", metavar="NAME", help="The model's, which adds the text.")
@click.option("--dtype", default="float32", help="float32, float16, bfloat16 or int8.")
@overwrite
def import_(**options: Any) -> None:
    """Make a store from the hidden states that vLLM saved."""
    click.echo(actstore.from_safetensors(**options), err=True)


@cli.command()
@corpus_argument
@click.option("--out", required=True, metavar="DIR", help="The folder to save the model in.")
@click.option("--view", default="words", help=f"{VIEWS}.")
@click.option("--cell", default="lstm", help="lstm, gru, elman, peephole or peephole-full.")
@click.option("--units", default=128, help="The width of each layer.")
@click.option("--embedding", type=int, help="Its width; 0 for one-hot.  [default: up to 64]")
@click.option("--label", metavar="COLUMN", help="Learn this class of each sentence instead.")
@click.option("--vocabulary", default=5000, help="How many of the commonest symbols it knows.")
@click.option("--steps", default=1000, help="The most batches; 0 for no training.")
@click.option("--batch-tokens", default=1024, help="The symbols in a batch.")
@click.option("--learning-rate", default=0.003, help="Adam's, before it decays.")
@click.option("--dropout", default=0.0, help="The share of h that the output layer misses.")
@click.option("--embedding-scale", default=1.0, help="The spread that embeddings start with.")
@click.option("--longest-memory", default=250, metavar="STEPS", help="That gates start with.")
@click.option("--input-bias", default=0.0, help="What an LSTM's input gates start with.")
@click.option("--seed", default=0, help="For the first weights and the order of batches.")
@click.option("--validate-every", type=int, metavar="STEPS", help="[default: a tenth of them]")
@click.option("--patience", type=int, help="Stop after this many validations without a gain.")
@click.option("--minutes", type=float, help="The most time for the steps.")
@click.option("--save-every", type=int, metavar="STEPS", help="Also keep the models on the way.")
@reading_options
@overwrite
def train(**options: Any) -> None:
    """Train a recurrent language model or classifier on a corpus's train split."""
    training = json.loads((actstore.train(**options) / "config.json").read_bytes())["training"]
    measure = "accuracy" if options["label"] else "perplexity"
    found = training[f"dev_{measure}"]
    score = "" if found is None else f" Its {measure} on the dev split is {found:.4g}."
    click.echo(inert_lines(f"Saved the model in {options['out']}.{score}"), err=True)


@cli.command()
@click.argument("directory", default="actstore-demo")
@click.option("--corpus", metavar="PATH", help="A real treebank, instead of the synthetic one.")
@overwrite
def demo(**options: Any) -> None:
    """Train an LSTM, capture it and query it, in about a minute."""
    actstore.demo(**options)


@cli.command()
@click.argument("name", type=click.Choice(["craft", "gum", "ewt"]))
@click.option("--out", metavar="DIR", help="The folder to fill.  [default: its name]")
@click.option("--mirror", metavar="URL", help="A server with the same paths as GitHub's raw files.")
def fetch(**options: Any) -> None:
    """Download an open treebank, and print its folder."""
    from actstore.ingest.corpus.fetch import fetch

    click.echo(inert(str(fetch(**options))))
