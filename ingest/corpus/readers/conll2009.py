"""CoNLL-2009: gold and predicted dependencies, then a column of roles for each predicate."""

import re

from actstore.ingest.corpus.readers import arguments
from actstore.ingest.corpus.readers.conll_lines import word_rows
from actstore.ingest.corpus.readers.conllu import Conllu
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.sentence import Sentence

_HEADS_TO_FLAG = re.compile(r"(\d+ (\d+|_)|_ \d+) \S+ \S+ [Y_]")


class Conll2009(Conllu):
    ALIASES = ("conll09",)
    SUFFIXES = ()
    NAMES = (
        *("id", "form", "lemma", "plemma", "pos", "ppos", "feats", "pfeats"),
        *("head", "phead", "deprel", "pdeprel"),
    )
    MORE_FIELDS = True

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        rows = word_rows(start)
        fitting = [row for row in rows if _HEADS_TO_FLAG.fullmatch(" ".join(row[8:13]))]
        fitting = [row for row in fitting if not row[6].isdecimal()]  # as it is in CoNLL-U
        return not options.columns and len(fitting) > len(rows) / 2 and rows[0][0] == "1"

    def with_roles(self, sentence: Sentence, rows: list[list[str]]) -> Sentence:
        # Files for evaluation end after the flag that marks a predicate.
        rolesets = [row[13] if row[13:] and row[13] != "_" else None for row in rows]
        predicates = [
            (roleset, position, position)
            for position, (roleset, row) in enumerate(zip(rolesets, rows, strict=True))
            if roleset or row[12:13] == ["Y"]
        ]
        roles = [row[14:] if any(rolesets) else row[14:] or ["_"] * len(predicates) for row in rows]
        spans = arguments.from_columns(predicates, roles, sentence.line)
        tokens = {**sentence.tokens, "predicate": rolesets}
        tokens["phead"] = [int(h) if h and h.isdecimal() else None for h in tokens["phead"]]
        return sentence._replace(tokens=tokens, spans=spans)
