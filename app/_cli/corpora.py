"""The commands that fetch or read a corpus."""

import inspect
import json
from typing import Any

import click

import actstore
from actstore._cli.model_options import capture_options
from actstore._cli.options import cli, dtype, scheduler, together
from actstore.common.errors import inert, inert_lines

VIEW_HELP = (
    "[The sequence of symbols](treebanks.md#views) that a model reads: `words`, `pos`, `paren`, "
    "`paren+w`, `tag` or `tag+w`."
)

corpus_argument = click.argument("corpus", nargs=-1, required=True)

reading_options = together(
    click.option(
        "--format",
        help="The [file format](corpora.md#files): `brackets`, `historical`, `conllu`, "
        "`conll2009`, `conll2012`, `propositions`, `columns`, `text`, `jsonl`, `csv`, `parquet` "
        "or `lisp`.  [default: detected]",
    ),
    click.option(
        "--field",
        metavar="A,B",
        help="The field of [a record](records.md) that holds its text or its tokens. If you name "
        "several, each becomes a sentence.",
    ),
    click.option(
        "--word",
        metavar="NAME",
        help="The column that holds the words, in a table with [a word in each "
        "row](records.md#a-word-in-each-row).",
    ),
    click.option(
        "--sentence",
        metavar="A,B",
        help="The columns whose values are the same in all rows of a sentence.",
    ),
    click.option(
        "--document",
        metavar="A,B",
        help="The columns whose values are the same in all rows of a document.",
    ),
    click.option(
        "--order", metavar="A,B", help="The columns by which the rows of a sentence are sorted."
    ),
    click.option(
        "--columns",
        metavar="A,B",
        help="Names for the columns of [a column file](treebanks.md#column-files), or of a CSV "
        "file without a header, such as `word,pos,ner`.",
    ),
    click.option(
        "--pretokenized",
        is_flag=True,
        help="Split [plain text](corpora.md#plain-text), or a record's text, into words at spaces "
        "only.",
    ),
    click.option(
        "--paragraphs",
        is_flag=True,
        help="Join the lines of wrapped prose, and split each paragraph into sentences.",
    ),
    click.option(
        "--where",
        metavar="SQL",
        help="[Keep only the sentences](corpora.md#choosing-sentences) that match this condition, "
        'such as "length < 50".',
    ),
    click.option(
        "--skip-bad", is_flag=True, help="Leave out malformed sentences, instead of stopping."
    ),
    click.option(
        "--encoding",
        help="The encoding of the files, such as `cp1250`, if it is neither Unicode nor "
        "Windows-1252.",
    ),
)


@cli.command()
@corpus_argument
@click.option(
    "--out",
    metavar="STORE",
    help="The folder of the new store. It is required, except with `--dry-run`.",
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Only [show how the corpus would be read](corpora.md#checking-what-was-read). "
    "Nothing is written, and no model is loaded.",
)
@click.option(
    "--model", help="Also capture this model: a name on the Hugging Face Hub, or a folder."
)
@click.option("--view", help=f"{VIEW_HELP}  [default: the model's, or words]")
@reading_options
@click.option(
    "--overwrite", is_flag=True, help="Replace a store at `--out`, once the new one is complete."
)
@click.option(
    "--append",
    is_flag=True,
    help="[Add the corpus](adding.md#more-text) to the store at `--out`, and repeat its "
    "captures on the new text.",
)
@click.option(
    "--capture-where",
    metavar="SQL",
    help="Store the model's layers only for the tokens that match this condition. `capture` "
    "calls this option `--where`.",
)
@capture_options
@scheduler
def ingest(dry_run: bool, **options: Any) -> None:
    """Make a store from a corpus, and optionally capture a model.

    CORPUS is one or more [files or folders](corpora.md). With `--model`, all the options of
    `capture` apply too. If it stops, the same command [resumes](durability.md#resuming-a-capture).

    \b
      actstore ingest ewt.conllu --model distilbert/distilgpt2 --out run.acts
    """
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
@click.option("--out", required=True, metavar="STORE", help="The folder of the new store.")
@click.option(
    "--layers",
    metavar="A,B",
    help="vLLM's id for each layer in the files, or a name for each.  "
    "[default: hidden0, hidden1 and so on]",
)
@click.option(
    "--tokenizer",
    metavar="NAME",
    help="The model's tokenizer. With it, the store also holds the text.",
)
@dtype
@click.option(
    "--overwrite", is_flag=True, help="Replace a store at `--out`, once the new one is complete."
)
def import_(**options: Any) -> None:
    """Make a store from the hidden states that vLLM saved.

    FOLDER holds [a safetensors file for each request](importing.md#from-vllm).

    \b
      actstore import states --layers 0,12 --out run.acts
    """
    click.echo(actstore.from_safetensors(**options), err=True)


@cli.command()
@corpus_argument
@click.option("--out", required=True, metavar="DIR", help="The folder to save the model in.")
@click.option("--view", default="words", help=VIEW_HELP)
@click.option(
    "--cell",
    default="lstm",
    help="The kind of network: `lstm`, `gru`, `elman`, `peephole` or `peephole-full`.",
)
@click.option("--units", default=128, help="The width of the network's layers.")
@click.option(
    "--embedding",
    type=int,
    help="The width of the input embeddings, or 0 for one-hot input.  "
    "[default: the number of units, but at most 64]",
)
@click.option(
    "--label",
    metavar="COLUMN",
    help="Learn to classify sentences by this column, instead of predicting the next symbol.",
)
@click.option(
    "--vocabulary", default=5000, help="How many of the commonest symbols the network knows."
)
@click.option(
    "--steps",
    default=1000,
    help="The most batches to train on. With 0, the untrained network is saved.",
)
@click.option("--batch-tokens", default=1024, help="The number of symbols in a batch.")
@click.option("--learning-rate", default=0.003, help="Adam's learning rate, before it decays.")
@click.option(
    "--dropout",
    default=0.0,
    help="The share of `h` that is hidden from the output layer during training.",
)
@click.option(
    "--embedding-scale", default=1.0, help="The standard deviation that the embeddings start with."
)
@click.option(
    "--longest-memory",
    default=250,
    metavar="STEPS",
    help="The gates that keep the state start with memories from 1 to this many steps.",
)
@click.option("--input-bias", default=0.0, help="The bias that an LSTM's input gates start with.")
@click.option(
    "--seed", default=0, help="The seed of the first weights and of the order of the batches."
)
@click.option(
    "--validate-every",
    type=int,
    metavar="STEPS",
    help="The number of steps between validations.  "
    "[default: a tenth of the steps, and at least 10]",
)
@click.option(
    "--patience",
    type=int,
    help="[Stop early](training.md#when-it-stops) after this many validations in a row "
    "without a gain.",
)
@click.option("--minutes", type=float, help="Stop after this many minutes of training.")
@click.option(
    "--save-every",
    type=int,
    metavar="STEPS",
    help="Also keep a copy of the model at every multiple of this many steps.",
)
@reading_options
@click.option(
    "--overwrite",
    is_flag=True,
    help="Replace the model that an earlier run left in `--out`.",
)
def train(**options: Any) -> None:
    """Train a recurrent language model or classifier.

    [The network](training.md) learns from the `train` split of CORPUS, which is one or more files
    or folders. If training stops, the same command resumes.

    \b
      actstore train treebank/ --cell gru --units 64 --out model
    """
    training = json.loads((actstore.train(**options) / "config.json").read_bytes())["training"]
    measure = "accuracy" if options["label"] else "perplexity"
    found = training[f"dev_{measure}"]
    score = "" if found is None else f" Its {measure} on the dev split is {found:.4g}."
    click.echo(inert_lines(f"Saved the model in {options['out']}.{score}"), err=True)


@cli.command()
@click.argument("directory", default="actstore-demo")
@click.option(
    "--corpus",
    metavar="PATH",
    help="Use this real treebank instead of the synthetic one. Malformed trees are skipped "
    "with a warning.",
)
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier demo.")
def demo(**options: Any) -> None:
    """Train an LSTM, capture it and query it, in about a minute.

    It leaves a treebank, a trained and an untrained model, a store and a plot in DIRECTORY, by
    default `actstore-demo`. It needs no network.

    The synthetic grammar ends each outer verb phrase with an adverb, so a model gains by counting
    verb phrases. Real English gives a model less reason to count, so the correlations are lower
    with `--corpus`.
    """
    actstore.demo(**options)


@cli.command()
@click.argument("name", type=click.Choice(["craft", "gum", "ewt"]))
@click.option(
    "--out", metavar="DIR", help="The folder to download into.  [default: the treebank's name]"
)
@click.option(
    "--mirror", metavar="URL", help="A server with the same paths as `raw.githubusercontent.com`."
)
def fetch(**options: Any) -> None:
    """Download an open treebank, and print its folder.

    The files come from a pinned revision on GitHub, and each is checked against its SHA-256. The
    licence and the credit are printed too. If you run it again, it gets only what is missing. It is
    tested against a mirror, and has not been tried against GitHub itself.

    `craft` is the phrase structure of 61 biomedical articles, with 536,350 words.

    `gum` is parser-made phrase structure of 70 documents, with 63,666 words.

    `ewt` is the dev and test files of the English Web Treebank, in CoNLL-U, with 50,241 words.
    """
    from actstore.ingest.corpus.fetch import fetch

    click.echo(inert(str(fetch(**options))))
