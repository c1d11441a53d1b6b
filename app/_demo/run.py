"""The demo: a treebank, a trained and an untrained LSTM, and three questions."""

import shlex
import shutil
import sys
import textwrap
import warnings
from pathlib import Path

import actstore
from actstore._demo import grammar
from actstore.common.disk import write_errors
from actstore.common.errors import ActstoreError, inert_lines
from actstore.common.files import PathLike, is_vacant, local_path

MARKER = ".actstore-demo"
SENTENCES = 6000
UNITS = 64
STEPS = 2000
STEPS_ON_CORPUS = 1000
VOCABULARY = 2000
LEARNING_RATE = 0.01

TRACKING = """
    WITH r AS (
      SELECT layer, unit,
             corr(value, depth_vp) FILTER (split = 'train') AS train_r,
             corr(value, depth_vp) FILTER (split = 'test') AS held_out_r,
             corr(value, position) AS position_r
      FROM activations WHERE layer IN ('c', 'untrained_c') GROUP BY layer, unit
    )
    SELECT DISTINCT ON (layer) * FROM r ORDER BY layer, abs(train_r) DESC, unit"""
BY_DEPTH = """
    SELECT depth_vp, count(*) AS n, avg(c[{unit}]) AS mean, stddev(c[{unit}]) AS spread
    FROM tokens WHERE split = 'test' GROUP BY depth_vp ORDER BY depth_vp LIMIT 8"""
BY_WORD = """
    SELECT word, count(*) AS n, avg(u) AS u
    FROM tokens GROUP BY word ORDER BY n DESC, word LIMIT 6"""
SENTENCE = """sentence_id = (
    SELECT sentence_id FROM tokens WHERE split = 'test' GROUP BY sentence_id
    ORDER BY count(*) > 30, least(max(depth_vp), 4) DESC, sentence_id LIMIT 1)"""


def demo(
    directory: PathLike = "actstore-demo",
    *,
    corpus: PathLike | None = None,
    overwrite: bool = False,
) -> "actstore.Dataset":
    """Run the demo: train an LSTM on a treebank, capture it and query it. It needs no network.

    It prints each step, and leaves a treebank, a trained and an untrained model, a store and a
    plot.

    Args:
        directory: The folder to work in.
        corpus: A real treebank to use instead of the synthetic one. Malformed trees are skipped
            with a warning.
        overwrite: Replace the files of an earlier demo.

    Returns:
        The store that it made, as a [`Dataset`](#dataset).
    """
    folder = local_path(directory)
    _claim(folder, overwrite)
    dataset = _build(folder, corpus)
    shown = Path(directory)

    tracking = _ask(
        dataset,
        "Which unit of the cell state c tracks VP depth? It is chosen on the training sentences\n"
        "and measured on held-out ones. The same network before training is the baseline,\n"
        "and a unit with a higher position_r mostly counts words.",
        TRACKING,
    )
    best = tracking.to_arrow().to_pylist()[0]
    _ask(dataset, "What does that unit hold at each depth?", BY_DEPTH.format(**best))
    _ask(dataset, "What is the mean update u = i * g for each word?", BY_WORD)
    rising = f"{'-' if (best['train_r'] or 0) < 0 else ''}c[{best['unit']}]"
    dataset.trace([rising, "depth_vp"], where=SENTENCE).plot(folder / "unit.png")

    store = shlex.quote(str(shown / "demo.acts"))
    program = shlex.quote(sys.argv[0]) if _is_off_path() else "actstore"
    print(
        inert_lines(
            f"\nThe unit over one held-out sentence: {shown / 'unit.png'}\n\nTry next:\n"
            f"  {program} info {store}\n"
            f'  {program} sql {store} "SELECT c[{best["unit"]}], context(token_id) FROM tokens '
            f'ORDER BY 1 DESC LIMIT 5"\n'
            f"  {program} sql {store}    # a prompt\n"
            f"  {program} explore {store}    # units and sentences, in a browser"
        )
    )
    return dataset


def _claim(folder: Path, overwrite: bool) -> None:
    with write_errors(folder):
        if not is_vacant(folder) and not (folder / MARKER).exists():
            raise ActstoreError(f"{folder} already exists. Name a new folder for the demo.")
        if not overwrite and (folder / "demo.acts").exists():
            raise ActstoreError(
                f"{folder} holds an earlier demo. Name a new folder, or pass --overwrite."
            )
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARKER).touch()


def _build(folder: Path, corpus: PathLike | None) -> "actstore.Dataset":
    steps = STEPS if corpus is None else STEPS_ON_CORPUS
    if corpus is None:
        print(f"A synthetic treebank: {SENTENCES:,} sentences from a small English-like grammar.")
        corpus = folder / "synthetic.mrg"
        with write_errors(folder):
            corpus.write_text("".join(grammar.generate(SENTENCES, seed=0)))
    sys.stdout.flush()
    dataset = actstore.from_corpus(corpus, folder / "demo.acts", skip_bad=True, overwrite=True)
    tests = "SELECT count(*) FROM tokens WHERE split = 'test'"
    has_vp = "depth_vp" in dataset.info()["tables"]["tokens"]["columns"]
    if not has_vp or not dataset.sql(tests).to_arrow()[0][0].as_py():
        raise ActstoreError(
            f"The demo needs phrases labelled VP, and sentences to hold out, and {corpus} lacks "
            "them. Use a larger treebank, or `actstore ingest` and your own queries."
        )
    for name, prefix, layers in [("model", "", "c,u"), ("untrained", "untrained", "c")]:
        with warnings.catch_warnings():  # about the corpus; they have been shown
            warnings.simplefilter("ignore", actstore.ActstoreWarning)
            model = actstore.train(
                corpus,
                folder / name,
                units=UNITS,
                steps=0 if prefix else steps,
                vocabulary=VOCABULARY,
                learning_rate=LEARNING_RATE,
                skip_bad=True,
                overwrite=True,
                progress=not prefix,
            )
        dataset.capture(model, layers, prefix=prefix)
    return dataset


def _ask(dataset: "actstore.Dataset", question: str, query: str) -> "actstore.Result":
    query = textwrap.dedent(query).strip()
    result = dataset.sql(query)
    print(
        f"\n{question}",
        *(textwrap.indent(str(part), "    ") for part in (query, result)),
        sep="\n\n",
    )
    return result


def _is_off_path() -> bool:
    """Whether this is the `actstore` of a virtual environment that has not been activated."""
    return Path(sys.argv[0]).name == "actstore" and shutil.which("actstore") is None
