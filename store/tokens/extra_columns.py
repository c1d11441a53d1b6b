"""The columns that a token may name although `tokens` does not store them."""

from collections.abc import Collection

from actstore.store.reader import Store
from actstore.store.tables.table import Readable
from actstore.store.tokens.feats import WithFeats, feats_columns
from actstore.store.tokens.sentence_columns import SentenceLookup, sentence_columns


class ExtraColumns:
    """These `names` of `sentence_columns`, or else of `feats_columns`."""

    def __init__(self, store: Store, names: Collection[str] = ()) -> None:
        of_sentences = [name for name in names if name in sentence_columns(store)]
        self._sentences = SentenceLookup(store, of_sentences)
        self._feats = [feats_columns(store)[name] for name in names if name not in of_sentences]
        self.fields = [*self._sentences.fields, *self._feats]

    def beside(self, tokens: Readable) -> Readable:
        """Some rows of `tokens`, with these columns after theirs."""
        tokens = self._sentences.beside(tokens)
        return WithFeats(tokens, self._feats) if self._feats else tokens
