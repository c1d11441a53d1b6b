"""Negative examples for a classifier of sequences."""

from collections.abc import Iterable, Sequence

from actstore._results.result import Result
from actstore.ingest.corpus.substitutions import with_variants


def substitutions(
    sequences: Iterable[Sequence[str]], *, reference: Iterable[Sequence[str]] = ()
) -> Result:
    """Make [negative examples](training.md#negative-examples) by changing one symbol at a time.

    A variant is grammatical if all its trigrams occur in `sequences` or `reference`. It is
    ungrammatical if the new symbol never occurs there between its two neighbours. Other variants
    are left out.

    Args:
        sequences: Grammatical sequences, each a list of symbols.
        reference: More grammatical sequences, which are used only to judge the variants.

    Returns:
        A [`Result`](#result) that lists each sequence and variant once. Its columns are `tokens`,
        `grammatical`, `origin` (the number of the sequence that it came from) and `changed` (the
        position of the new symbol, or NULL).

    Example:
        actstore.substitutions([["DT", "NN", "VBD"], ["PRP", "VBD"]])
    """
    return Result._of(with_variants(sequences, reference))
