"""Plain text, with a sentence on each line or in wrapped paragraphs."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.column_sample import Sample
from actstore.ingest.corpus.readers.reader import Options, Reader
from actstore.ingest.corpus.sentence import Sentence
from actstore.ingest.corpus.text import find_tokens, find_words, sentence_starts, unwrapped

MAX_PARAGRAPH = 100_000  # lines

_ENDS = re.compile(r"[.!?\u2026][\"')\]\u00bb\u201d\u2019 ]*$").search
_ANNOTATION = re.compile(r"[-+]?\d[\d.,:-]*|[A-Z][A-Z$\d-]+|[BI]-\S+|[O_-]|\S*[*=]\S*").fullmatch
_HAS_WORD = re.compile(r"[^\W\d_A-Z]{2}").search


class Plain(Reader):
    ALIASES = ("txt",)
    OPTIONS = ("pretokenized", "paragraphs")
    UNIT = "line"

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files, options)
        self._options = options

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return "\0" not in start

    @staticmethod
    def doubt(start: str, options: Options) -> str | None:
        if options.paragraphs or options.pretokenized:
            return None
        if Sample(start).may_be_columns() or _is_aligned(start):
            return (
                "is read as a sentence on each line, but may have a word and its tags on each. Say "
                "which with --format text or --format columns."
            )
        if _is_wrapped(start):
            return (
                "is read as a sentence on each line, but looks like wrapped prose. Join its lines "
                "with --paragraphs, or keep them with --format text."
            )
        return None

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        find = find_tokens if self._options.pretokenized else find_words
        lines = enumerate(map(str.strip, file.lines()), 1)
        if not self._options.paragraphs:
            for number, text in lines:
                if text:
                    words, starts, ends = find(text)
                    yield Sentence(number, words, text, starts, ends)
            return
        groups = itertools.groupby(lines, lambda line: bool(line[1]))
        for paragraph, group in enumerate(group for filled, group in groups if filled):
            numbers, texts = zip(*itertools.islice(group, MAX_PARAGRAPH + 1), strict=True)
            if len(texts) > MAX_PARAGRAPH:
                yield Malformed(numbers[0], f"its paragraph has over {MAX_PARAGRAPH:,} lines")
                continue
            for index, text in _sentences(texts):
                words, starts, ends = find(text)
                yield Sentence(
                    numbers[index], words, text, starts, ends, {}, {"paragraph": paragraph}
                )


def _sentences(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The sentences of a paragraph, each with the index of the line that it starts on."""
    pieces = unwrapped(lines)
    text, ends = "".join(pieces), list(itertools.accumulate(map(len, pieces)))
    for start, end in itertools.pairwise([*sentence_starts(text), len(text)]):
        yield bisect.bisect_right(ends, start), text[start:end].rstrip()


def _is_aligned(start: str) -> bool:
    """Whether the lines of each block have as many fields, and many are tags or numbers."""
    blocks = [
        [line.split() for line in block.split("\n") if line.strip() and line[0] != "#"]
        for block in re.split(r"\n\s*\n", start)
    ]
    rows = [row for block in blocks for row in block]
    aligned = sum(max(Counter(map(len, block)).values()) for block in blocks if len(block) > 1)
    fields = [field for row in rows for field in row]
    return (
        len(rows) > 3
        and aligned >= 0.9 * len(rows)
        and len(fields) >= 1.9 * len(rows)
        and sum(bool(_ANNOTATION(field)) for field in fields) >= 0.35 * len(fields)
        and sum(any(map(_HAS_WORD, row)) for row in rows) >= len(rows) / 2
        and not any(_ENDS(" ".join(row)) and _HAS_WORD(" ".join(row)) for row in rows[:1])
    )


def _is_wrapped(start: str) -> bool:
    """Whether many lines reach a common margin, and break off a sentence that the next goes on."""
    lines = [line.strip() for line in start.split("\n")]
    lengths = sorted(len(line) for line in lines if line)
    pairs = [(line, after) for line, after in itertools.pairwise(lines) if line and after]
    margin = lengths[len(lengths) * 9 // 10] if lengths else 0
    pairs = [(line, after) for line, after in pairs if not after.startswith("http")]
    if margin < 30 or start == start.lower() or not any(map(_ENDS, lines)):
        return False
    broken = sum(
        not _ENDS(line) and after[0].islower() and len(line) + len(after.split()[0]) >= 0.8 * margin
        for line, after in pairs
    )
    return broken > 0.3 * len(pairs)
