"""The Penn historical corpora and their kin, such as IcePaHC: brackets without -NONE-."""

import itertools
import re
from collections.abc import Sequence

from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.brackets import Brackets
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.sentence import Sentence, Tree
from actstore.ingest.corpus.text import detokenise, ranges_of_parts

_SIGNS = re.compile(r"\((IP-(MAT|SUB)|CP-(THT|QUE))\b|\)\s*\(ID\s+[^\s()]+,[^\s()]+\s*\)\s*\)")
_LEAF = re.compile(r"\(([^\s()]+)\s+([^\s()]+)\s*\)")
_NOTES = re.compile(r"(ID|CODE|CODING|METADATA|VERSION|-NONE-)(-.*)?").fullmatch
_EMPTY = re.compile(r"\*[\w+]+\*([-=]\d+)*").fullmatch
_EMPTY_OR_SYMBOL = re.compile(r"0|\*([-=]\d+)*").fullmatch
_SYMBOL_TAG = re.compile(r"(NUM|CD|CARD|N|NN|NPR|FW|LS|SYM|PUNC|[^\w\s]+)([-^].*)?").fullmatch


class Historical(Brackets):
    ALIASES = ("psd",)

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files, options)
        self._lemmatised = {file for file in files if _has_lemmas(file.preview())}
        if self._lemmatised:
            self.guesses["leaves"] = "form-lemma"

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        is_marked = "(-NONE-" not in start and bool(_SIGNS.search(start))
        return is_marked and Brackets.recognises(start, options)

    @staticmethod
    def is_dropped(label: str, word: str, depth: int) -> bool:
        is_empty = _EMPTY(word) or (_EMPTY_OR_SYMBOL(word) and not _SYMBOL_TAG(label))
        return bool(is_empty or _NOTES(label))

    def sentence(self, file: File, line: int, tree: Tree, source: str) -> Sentence:
        leaves = [node for node, word in enumerate(tree.words) if word]
        words, tokens = [word for word in tree.words if word], {}
        if file in self._lemmatised:
            pairs = [_form_and_lemma(word) for word in words]
            words, tokens["lemma"] = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        groups = _written_together(words)
        words = list(itertools.chain.from_iterable(groups))
        for node, word in zip(leaves, words, strict=True):
            tree.words[node] = word
        forms = ["".join(group) for group in groups]
        text, starts, ends = detokenise(forms)
        starts, ends = ranges_of_parts(forms, groups, starts, ends)
        ids = [word for label, word in _LEAF.findall(source) if label == "ID"]
        labels = {"sent_id": ids[0]} if len(ids) == 1 else {}
        return Sentence(line, words, text, starts, ends, tokens, labels, tree=tree)


def _has_lemmas(start: str) -> bool:
    """Whether most leaves are form-lemma. A few hyphenated words do not make that so."""
    leaves = _LEAF.findall(start)
    words = [word for label, word in leaves if not Historical.is_dropped(label, word, 0)]
    pairs = [pair for pair in map(_form_and_lemma, words) if pair[1]]
    alike = any(form[0].lower() == (lemma or "")[:1].lower() for form, lemma in pairs)
    return alike and len(pairs) > len(words) / 2


def _form_and_lemma(leaf: str) -> tuple[str, str | None]:
    """Of several hyphens, the cut is at one where both halves start alike, and near the middle."""
    halves = [(leaf[:at], leaf[at + 1 :]) for at in range(1, len(leaf) - 1) if leaf[at] == "-"]
    if not halves:
        return leaf, None
    return max(
        reversed(halves),
        key=lambda h: (h[0][0].lower() == h[1][0].lower(), -abs(h[0].count("-") - h[1].count("-"))),
    )


def _written_together(words: list[str]) -> list[list[str]]:
    """The words, grouped where marks show that one was split, as `wug$ $inn` or `can@ @not`."""
    groups: list[list[str]] = []
    for word in words:
        before = groups[-1][-1] if groups else ""
        if word[0] in "$@" and word[1:] and before[1:].endswith(word[0]):
            groups[-1][-1:] = [before[:-1], word[1:]]
        else:
            groups.append([word])
    return groups
