"""Universal Propositions 1: CoNLL-U, then a roleset and a column of roles for each predicate."""

import re

from actstore.ingest.corpus.readers import arguments
from actstore.ingest.corpus.readers.column_sample import declared_names
from actstore.ingest.corpus.readers.conll_lines import word_rows
from actstore.ingest.corpus.readers.conllu import Conllu
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.sentence import Sentence

_ROLESET = re.compile(r"[^\W\d]\S*\.(\d+|[A-Z]{2})")


class Propositions(Conllu):
    """The roleset follows MISC, as in English. Or it replaces MISC, after a Y in place of DEPS."""

    ALIASES = ("up",)
    SUFFIXES = (".conllu",)
    MORE_FIELDS = True

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        rows = [row for row in word_rows(start) if len(row) > 10 and row[6].isdecimal()]
        return not (options.columns or declared_names(start)) and any(
            _ROLESET.fullmatch(row[9])
            if row[8] == "Y"
            else row[11:] and _ROLESET.fullmatch(row[10])
            for row in rows
        )

    def with_roles(self, sentence: Sentence, rows: list[list[str]]) -> Sentence:
        tokens, index = dict(sentence.tokens), 10
        if any(row[8] == "Y" for row in rows):
            tokens["misc"], index = [None] * len(rows), 9
        rolesets = [row[index] if row[index:] and row[index] != "_" else None for row in rows]
        predicates = [
            (roleset, position, position)
            for position, (roleset, row) in enumerate(zip(rolesets, rows, strict=True))
            if roleset or row[8] == "Y"
        ]
        roles = [row[index + 1 :] for row in rows]
        spans = arguments.from_columns(predicates, roles, sentence.line)
        return sentence._replace(tokens={**tokens, "predicate": rolesets}, spans=spans)
