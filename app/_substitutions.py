"""Negative examples for a classifier of sequences."""

from collections.abc import Iterable, Sequence

from actstore._results.result import Result
from actstore.ingest.corpus.substitutions import with_variants


def substitutions(
    sequences: Iterable[Sequence[str]], *, reference: Iterable[Sequence[str]] = ()
) -> Result:
    """These grammatical sequences, and their variants with one symbol changed, each once.

    A variant is `grammatical` if all its trigrams occur in `sequences` or `reference`, and is not
    if the new symbol never occurs there between its two neighbours. Others are left out. `origin`
    is the number of the sequence that it came from, and `changed` the position, or NULL.
    """
    return Result._of(with_variants(sequences, reference))
