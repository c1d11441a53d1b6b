"""CoNLL-U, the format of Universal Dependencies, and CoNLL-U Plus."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.column_sample import declared_names
from actstore.ingest.corpus.readers.conll_lines import MAX_LINES, Lines, fields, line_blocks
from actstore.ingest.corpus.readers.conllu_plus import FurtherColumns
from actstore.ingest.corpus.readers.reader import Fault, Options, Reader
from actstore.ingest.corpus.sentence import TOO_LONG, Sentence
from actstore.ingest.corpus.text import detokenise, join, locate, ranges_of_parts
from actstore.store.format.names import check_distinct

_FIRST_COLUMNS = ("pos", "xpos", "lemma", "feats", "deprel", "misc")  # in a store, in this order
_NOT_AS_TEXT = ("id", "form", "head")
_COMMENT = re.compile(r"#\s*(newdoc(?: id)?|[\w.:-]+)\s*(?:=\s*(.*))?")
_FIRST_WORD = re.compile(
    r"1(-\d+)?(\t[^\t]+){5}\t(\d+|_)(\t[^\t]+){3}|1(-\d+)?( +\S+){5} +(\d+|_)( +\S+){3}"
)
_NO_SPACE = re.compile(r"\bSpaceAfter=No").search  # and not CorrectSpaceAfter=No


class _Token(NamedTuple):
    """What stands in the text: a word, or several that are written as one."""

    form: str
    size: int
    misc: str


class Conllu(Reader):
    """Also the base of formats that have other `NAMES`, or roles in further fields."""

    ALIASES: ClassVar[tuple[str, ...]] = ("conllup", "cupt")
    SUFFIXES: ClassVar[tuple[str, ...]] = (".conllu", ".conllup", ".cupt")
    UNMISTAKABLE = HAS_HEADS = True
    NAMES: ClassVar[tuple[str, ...]] = (
        *("id", "form", "lemma", "pos", "xpos", "feats"),
        *("head", "deprel", "deps", "misc"),
    )
    MORE_FIELDS: ClassVar[bool] = False  # whether a line may go on after those

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        names = declared_names(start)
        # With a plain word on each line and no heads, a file is read as any other of columns.
        has_ranges = "id" in names and re.search(r"^(.*\t)?\d+-\d+\t", start, re.MULTILINE)
        if not options.columns and names and ("head" in names or has_ranges):
            return bool({"id", "form"} & set(names)) and not {"word", "token"} & set(names)
        lines = (line.strip() for line in start.split("\n"))
        return any(map(_FIRST_WORD.fullmatch, lines))

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        start = file.preview()
        names, marks_spaces = _names(file, start) or list(self.NAMES), bool(_NO_SPACE(start))
        further = FurtherColumns(start, names, self.NAMES)
        document, about_document = 0, {}
        for block in line_blocks(file):
            names = _names(file, block.lines[0][1]) or names  # files may have been joined
            comments = _comments(block.lines)
            if "newdoc" in comments or "newdoc id" in comments:
                document, name = document + 1, comments.pop("newdoc id", None)
                about_document = {"doc_id": name} if name else {}
            text = comments.pop("text", None)
            try:
                numbers, rows, tokens = _rows(block.lines, names, self.MORE_FIELDS)
                if not rows:
                    continue
                words = [row[names.index("form")] for row in rows]
                placed = _placed(words, tokens, text, marks_spaces)
                columns = _columns(numbers, rows, names, names != list(self.NAMES))
                sentence = further.read(Sentence(block.lines[0][0], words, *placed, columns))
                sentence = self.with_roles(sentence, rows)
            except Fault as fault:
                yield Malformed(*fault.args)
                continue
            if text and text != sentence.text:
                message = "`# text` differs from the words, so the text was rebuilt from them"
                self.warn(message, file, sentence.line)
            labels = {**block.labels, **about_document, **{k: v for k, v in comments.items() if v}}
            yield sentence._replace(labels=labels, document=(block.document, document))

    def with_roles(self, sentence: Sentence, rows: list[list[str]]) -> Sentence:
        """The sentence with what the fields after `NAMES` say."""
        return sentence


def _names(file: File, text: str) -> list[str]:
    """The columns that a `global.columns` line at the start of the text names, if there is one."""
    if not (names := declared_names(text)):
        return []
    check_distinct(names, f"The columns of {file.path}")
    if "form" not in names:
        raise ActstoreError(
            f"{file.path} has no words, since its global.columns line names no FORM. Merge it with "
            "the treebank that it annotates first."
        )
    return names


def _comments(lines: Lines) -> dict[str, str | None]:
    matches = (_COMMENT.fullmatch(line) for _, line in lines if line[0] == "#")
    return {m[1]: m[2] for m in matches if m and m[1] != "global.columns"}


def _columns(
    numbers: list[int], rows: list[list[str]], names: list[str], is_plus: bool
) -> dict[str, list[Any]]:
    cells = dict(zip(names, zip(*rows, strict=False), strict=False))
    columns: dict[str, list[Any]] = {
        name: [None if cell == "_" else cell for cell in cells[name]]
        for name in dict.fromkeys([*_FIRST_COLUMNS, *names])
        if name in cells and name not in _NOT_AS_TEXT and (is_plus or name != "deps")
    }
    if is_plus and "id" in cells:  # further columns may refer to words by these numbers
        columns["id"] = list(range(1, len(rows) + 1))
    if "head" in cells:
        heads = [_head(h, len(rows), line) for h, line in zip(cells["head"], numbers, strict=True)]
        columns["head"] = [head - 1 if head else None for head in heads]
        columns["dep_depth"] = _depths(heads, numbers)
        if is_plus:
            columns["corpus_head"] = heads
    return columns


def _rows(
    lines: Lines, names: Sequence[str], more_fields: bool
) -> tuple[list[int], list[list[str]], list[_Token]]:
    """The line and the fields of each word, and the tokens."""
    if len(lines) == MAX_LINES:
        raise Fault(lines[0][0], TOO_LONG)
    rows: list[list[str]] = []
    numbers, tokens, covered = [], [], 0
    id, form, misc = (names.index(n) if n in names else None for n in ("id", "form", "misc"))
    for number, line in lines:
        row = fields(line)
        # If words come first, a full line that starts with # is one of them.
        if line[0] == "#" and (form != 0 or "\t" not in line or len(row) != len(names)):
            continue
        fits = len(row) >= len(names) if more_fields else len(row) == len(names)
        if not fits or not row[form or 0]:
            count = sum(map(bool, row))
            raise Fault(number, f"it has {count} fields between tabs, and needs {len(names)}")
        expected = len(rows) + 1
        if id is None or row[id] == str(expected):
            numbers.append(number)
            rows.append(row)
            last = expected
        elif re.fullmatch(r"\d+\.\d+", row[id]):  # an empty node
            continue
        elif not (match := re.fullmatch(rf"{expected}-(\d{{1,9}})", row[id])) or not (
            covered < expected <= (last := int(match[1]))
        ):
            raise Fault(number, f"the id is {row[id][:40]!r} where {expected} should come")
        if last > covered:
            tokens.append(_Token(row[form or 0], last - covered, "" if misc is None else row[misc]))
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
    joined = [False, *(bool(_NO_SPACE(token.misc)) for token in tokens)]
    return join(forms, joined) if marks_spaces or any(joined) else detokenise(forms)


def _placed(
    words: list[str], tokens: list[_Token], text: str | None, marks_spaces: bool
) -> tuple[str, list[int], list[int]]:
    """The text, and the start and end of each word in it."""
    text, starts, ends = _text(tokens, text, marks_spaces)
    if len(words) == len(tokens):
        return text, starts, ends
    remaining = iter(words)
    parts = [list(itertools.islice(remaining, token.size)) for token in tokens]
    return text, *ranges_of_parts([token.form for token in tokens], parts, starts, ends)
