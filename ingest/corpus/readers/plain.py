"""Plain text, with a sentence on each line."""

import itertools
import re
from collections.abc import Iterable, Iterator

from actstore.ingest.corpus.files import File
from actstore.ingest.corpus.sentence import MAX_WORDS, Malformed, Options, Reader, Sentence

_HAN_AND_KANA = (
    "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff0f\uff1a-\uff1f\U00020000-\U0003134f"
)
_MARKS = "\"'()\\[\\]{}.,;:!?\u00a1\u00ab\u00bb\u00bf\u060c\u061f\u0964\u2018-\u201f\u2026"
_ALONE = f"{_HAN_AND_KANA}\u2014"
_WORD = re.compile(
    rf"""
      (?<!\S) (?: `` | '' | ['\u2019](?i:s|m|d|re|ve|ll) ) (?!\S)  # from tokenised text
    | (?: [^\W\d_]\. ){{2,}} (?!\w) | (?: Mrs? | Ms | Dr | Prof ) \.
    | [^\s{_MARKS}{_ALONE}]++ (?: [{_MARKS}]++ [^\s{_MARKS}{_ALONE}]++ )*+
    | \.+ | \S
    """,
    re.VERBOSE,
)


class Plain(Reader):
    UNIT = "line"

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return "\0" not in start

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        for number, line in enumerate(file.lines(), 1):
            if text := line.strip():
                words, starts, ends = find_words(text)
                yield Sentence(number, words, text, starts, ends)


def find_words(text: str, breaks: Iterable[int] = ()) -> tuple[list[str], list[int], list[int]]:
    """Words, with their starts and ends. None of them crosses an offset in `breaks`."""
    pieces = itertools.pairwise(sorted({0, *breaks, len(text)}))
    matches = (match for piece in pieces for match in _WORD.finditer(text, *piece))
    found = list(itertools.islice(matches, MAX_WORDS + 1))
    return [m[0] for m in found], [m.start() for m in found], [m.end() for m in found]
