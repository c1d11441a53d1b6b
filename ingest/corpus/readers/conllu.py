"""CoNLL-U, the format of Universal Dependencies."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.reader import Fault, Options, Reader
from actstore.ingest.corpus.sentence import MAX_WORDS, TOO_LONG, Sentence
from actstore.ingest.corpus.text import detokenise, join, locate

_FIELDS = {"pos": 3, "xpos": 4, "lemma": 2, "feats": 5, "deprel": 7, "misc": 9}
_FORM, _HEAD, _MISC = 1, 6, 9
_COMMENT = re.compile(r"#\s*(newdoc(?: id)?|[\w.:-]+)\s*(?:=\s*(.*))?")
_FIRST_WORD = re.compile(
    r"1(-\d+)?(\t[^\t]+){5}\t(\d+|_)(\t[^\t]+){3}|1(-\d+)?( +\S+){5} +(\d+|_)( +\S+){3}"
)

Lines = list[tuple[int, str]]


class _Token(NamedTuple):
    """What stands in the text: a word, or several that are written as one."""

    form: str
    size: int
    misc: str


class Conllu(Reader):
    SUFFIXES = (".conllu",)
    UNMISTAKABLE = HAS_HEADS = True

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        lines = (line.strip() for line in start.split("\n"))
        return any(map(_FIRST_WORD.fullmatch, lines))

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        marks_spaces = "SpaceAfter=No" in file.preview()
        document, about_document = 0, {}
        for lines in _paragraphs(file):
            comments = _comments(lines)
            if "newdoc" in comments or "newdoc id" in comments:
                document, name = document + 1, comments.pop("newdoc id", None)
                about_document = {"doc_id": name} if name else {}
            text = comments.pop("text", None)
            try:
                sentence = _sentence(lines, text, marks_spaces)
            except Fault as fault:
                yield Malformed(*fault.args)
                continue
            if sentence:
                if text and text != sentence.text:
                    message = "`# text` differs from the words, so the text was rebuilt from them"
                    self.warn(message, file, sentence.line)
                labels = {**about_document, **{k: v for k, v in comments.items() if v}}
                yield sentence._replace(labels=labels, document=document)


def _paragraphs(file: File) -> Iterator[Lines]:
    numbered = enumerate(map(str.strip, file.lines()), 1)
    for filled, lines in itertools.groupby(numbered, key=lambda line: bool(line[1])):
        if filled:
            yield list(itertools.islice(lines, 3 * MAX_WORDS))


def _comments(lines: Lines) -> dict[str, str | None]:
    matches = (_COMMENT.fullmatch(line) for _, line in lines if line[0] == "#")
    return {m[1]: m[2] for m in matches if m and m[1] != "global.columns"}


def _sentence(lines: Lines, text: str | None, marks_spaces: bool) -> Sentence | None:
    if len(lines) == 3 * MAX_WORDS:
        raise Fault(lines[0][0], TOO_LONG)
    numbers, rows, tokens = _rows(lines)
    if not rows:
        return None
    words = [row[_FORM] for row in rows]
    columns: dict[str, list[str | None] | list[int | None]] = {
        name: [None if row[index] == "_" else row[index] for row in rows]
        for name, index in _FIELDS.items()
    }
    heads = [_head(row[_HEAD], len(rows), line) for line, row in zip(numbers, rows, strict=True)]
    columns["head"] = [head - 1 if head else None for head in heads]
    columns["dep_depth"] = _depths(heads, numbers)
    text, starts, ends = _text(tokens, text, marks_spaces)
    return Sentence(lines[0][0], words, text, *_word_ranges(words, tokens, starts, ends), columns)


def _rows(lines: Lines) -> tuple[list[int], list[list[str]], list[_Token]]:
    """The line and the fields of each word, and the tokens."""
    rows: list[list[str]] = []
    numbers, tokens, covered = [], [], 0
    for number, line in lines:
        if line[0] == "#":
            continue
        row = [field.strip(" ") for field in line.split("\t")] if "\t" in line else line.split()
        if len(row) != 10 or not row[_FORM]:
            raise Fault(number, f"it has {sum(map(bool, row))} fields between tabs, and needs 10")
        expected = len(rows) + 1
        if row[0] == str(expected):
            numbers.append(number)
            rows.append(row)
            last = expected
        elif re.fullmatch(r"\d+\.\d+", row[0]):  # an empty node
            continue
        elif not (match := re.fullmatch(rf"{expected}-(\d{{1,9}})", row[0])) or not (
            covered < expected <= (last := int(match[1]))
        ):
            raise Fault(number, f"the id is {row[0][:40]!r} where {expected} should come")
        if last > covered:
            tokens.append(_Token(row[_FORM], last - covered, row[_MISC]))
            covered = last
    if covered > len(rows):
        raise Fault(lines[-1][0], f"a multiword token ends at word {covered}, which is missing")
    return numbers, rows, tokens


def _head(field: str, words: int, line: int) -> int | None:
    if field == "_":
        return None
    if not field.isdecimal() or len(field) > 9 or int(field) > words:
        raise Fault(line, f"the head {field[:40]!r} is none of the sentence's {words} words, nor 0")
    return int(field)


def _depths(heads: list[int | None], lines: list[int]) -> list[int | None]:
    depths: dict[int | None, int | None] = {0: -1, None: None}
    for word in range(1, len(heads) + 1):
        path: list[int] = []
        above: int | None = word
        while above and above not in depths:
            if len(path) == len(heads):
                raise Fault(lines[above - 1], f"the heads of word {above} form a cycle")
            path.append(above)
            above = heads[above - 1]
        depth = depths[above]
        for steps, member in enumerate(reversed(path), 1):
            depths[member] = None if depth is None else depth + steps
    return [depths[word] for word in range(1, len(heads) + 1)]


def _text(
    tokens: list[_Token], text: str | None, marks_spaces: bool
) -> tuple[str, list[int], list[int]]:
    forms = [token.form for token in tokens]
    if text and (found := locate(forms, text)):
        return text, *found
    joined = [False, *("SpaceAfter=No" in token.misc for token in tokens)]
    return join(forms, joined) if marks_spaces or any(joined) else detokenise(forms)


def _word_ranges(
    words: list[str], tokens: list[_Token], starts: list[int], ends: list[int]
) -> tuple[list[int], list[int]]:
    """The start and end of each word: those of its token, unless the words spell that."""
    if len(words) == len(tokens):
        return starts, ends
    ranges: list[tuple[int, int]] = []
    for token, start, end in zip(tokens, starts, ends, strict=True):
        parts = words[len(ranges) : len(ranges) + token.size]
        if token.size > 1 and "".join(parts) == token.form:
            ranges += itertools.pairwise(itertools.accumulate(map(len, parts), initial=start))
        else:
            ranges += [(start, end)] * token.size
    return [start for start, _ in ranges], [end for _, end in ranges]
