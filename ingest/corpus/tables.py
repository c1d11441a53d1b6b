"""Writing a treebank as the tables `tokens`, `sentences` and `spans`."""

import re
from collections import Counter

import numpy as np

from actstore.ingest.corpus.treebank import Treebank
from actstore.ingest.corpus.views import Rows, View
from actstore.ingest.progress import progress_bar
from actstore.store.files import PathLike
from actstore.store.writer import create

MAX_DEPTH_COLUMNS = 50


def write_tables(treebank: Treebank, view: View, out: PathLike, progress: bool) -> None:
    provenance = {"view": view.name, "corpus": treebank.provenance()}
    depth_labels = depth_columns(treebank.labels)
    first_sentence = first_token = 0
    writer = create(out, provenance=provenance)
    try:
        with progress_bar("Writing tables", treebank.size, progress) as advance:
            for forest, known in treebank:
                rows = Rows(forest, view)
                member = np.repeat(np.arange(len(known)), np.diff(rows.starts))
                tokens = {
                    "document_id": known["document_id"].take(member),
                    "sentence_id": first_sentence + member,
                    "position": np.arange(len(member)) - rows.starts[member],
                    "split": known["split"].take(member),
                    **rows.columns(depth_labels),
                }
                sentences = {
                    "sentence_id": first_sentence + np.arange(len(known)),
                    **{name: known[name] for name in known.column_names},
                    "first_token": first_token + rows.starts[:-1],
                    "last_token": first_token + rows.starts[1:] - 1,
                }
                spans = rows.spans(first_sentence, first_token)
                writer.append(tokens, sentences=sentences, spans=spans)
                first_sentence += len(known)
                first_token += len(member)
                advance(len(known))
    except BaseException:
        writer.discard()  # half a corpus is of no use
        raise
    writer.close()


def depth_columns(labels: Counter[str]) -> dict[str, str]:
    """Column name to label, for the most frequent labels. A name goes to its commonest label."""
    columns: dict[str, str] = {}
    for label, _ in sorted(labels.items(), key=lambda item: (-item[1], item[0])):
        name = re.sub(r"\W+", "_", label.lower()).strip("_")
        if name and len(columns) < MAX_DEPTH_COLUMNS:
            columns.setdefault(f"depth_{name}", label)
    return columns
