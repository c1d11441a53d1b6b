"""Between words and running text. Offsets count code points, and an end is exclusive."""

import itertools
import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence

from actstore.ingest.corpus.sentence import MAX_WORDS

# Scripts that are written without spaces: Thai, Lao, Khmer, Chinese, Japanese, and their marks.
_UNSPACED = (
    "\u0e00-\u0eff\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f"
    "\U00020000-\U0003134f"
)
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_CLOSES = re.compile(
    r"[,;:%)\]}\u00bb\u201d\u2019\u060c\u061f\u0964]|[.!?\u2026]+"
    r"|n['\u2019]t|['\u2019](?:s|m|d|re|ve|ll)",
    re.IGNORECASE,
).fullmatch
_OPENS = re.compile(
    r"[(\[{$#\u00a3\u00a5\u00ab\u00bf\u00a1\u201c\u2018\u201e]|[A-Z]{1,2}\$"
    r"|(?i:[cdjlmnst]|\w*qu)['\u2019]"  # French and Italian elision
).fullmatch
_CONTRACTED = {("gon", "na"), ("wan", "na"), ("got", "ta"), ("can", "not"), ("lem", "me")}
_SECOND_HALVES = {second for _, second in _CONTRACTED}
_PENN_QUOTES = {"``": '"', "''": '"', "`": "'"}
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

_BETWEEN_SPACES = re.compile(r"\S+", re.ASCII)  # a no-break space may be part of a token
_SENTENCE_END = re.compile(
    r"(?<!\b[A-HJ-Z])(?<!\w\.[^\W\d])(?<!\b(?:Mr|Ms|Dr|St|vs|cf))(?<!\b(?:Mrs|Fig))(?<!\bProf)"
    r"(?:\.(?<!\bNo\.(?= \d))|(?<=\S)\u2026)|[!?\u0964\u061f]|([\u3002\uff01\uff1f])"
)
_AFTER_END = re.compile(r"[.!?\"')\]_*\u00bb\u201d\u2019\u300d\u300f]*+(\s*+)")


def find_words(text: str, breaks: Iterable[int] = ()) -> tuple[list[str], list[int], list[int]]:
    """Words, with their starts and ends. None of them crosses an offset in `breaks`."""
    pieces = itertools.pairwise(sorted({0, *breaks, len(text)}))
    matches = (match for piece in pieces for match in _WORD.finditer(text, *piece))
    found = list(itertools.islice(matches, MAX_WORDS + 1))
    return [m[0] for m in found], [m.start() for m in found], [m.end() for m in found]


def split_at_spaces(text: str) -> list[str]:
    """The words between spaces, tabs and line ends."""
    return _BETWEEN_SPACES.findall(text)


def find_tokens(text: str) -> tuple[list[str], list[int], list[int]]:
    """Like `find_words`, for a text that has been tokenised: it is cut at spaces only."""
    found = list(itertools.islice(_BETWEEN_SPACES.finditer(text), MAX_WORDS + 1))
    return [m[0] for m in found], [m.start() for m in found], [m.end() for m in found]


def sentence_starts(text: str) -> list[int]:
    """Where the sentences of prose start: after a final mark, unless lower case follows."""
    starts = [0]
    position = 0
    while end := _SENTENCE_END.search(text, position):
        after = _AFTER_END.match(text, end.end())
        assert after is not None
        position = after.end()
        if (after[1] or end[1]) and position < len(text) and not text[position].islower():
            starts.append(position)
    return starts


def unwrapped(lines: Sequence[str]) -> list[str]:
    """The lines of a paragraph, each with the space after it that its line end stands for."""
    pieces = []
    for line, after in itertools.pairwise(lines):
        touches = re.fullmatch(r"\w-", line[-2:]) or (
            _IS_UNSPACED(line[-1]) and _IS_UNSPACED(after)
        )
        pieces.append(line if touches else line + " ")
    return [*pieces, lines[-1]]


def ranges_of_parts(
    forms: Sequence[str], parts: Sequence[Sequence[str]], starts: list[int], ends: list[int]
) -> tuple[list[int], list[int]]:
    """The starts and ends of the words inside tokens: those of the token, unless they spell it."""
    ranges: list[tuple[int, int]] = []
    for form, words, start, end in zip(forms, parts, starts, ends, strict=True):
        if len(words) > 1 and "".join(words) == form:
            ranges += itertools.pairwise(itertools.accumulate(map(len, words), initial=start))
        else:
            ranges += [(start, end)] * len(words)
    return [start for start, _ in ranges], [end for _, end in ranges]


def detokenise(words: Sequence[str]) -> tuple[str, list[int], list[int]]:
    """The text as someone would have written it, and the start and end of each word in it."""
    written = list(words)
    joined = [False] * (len(words) + 1)  # whether a word touches the one before it
    open_quotes: set[str] = set()
    last = {word: index for index, word in enumerate(words) if word in ("'", '"')}
    for index, word in enumerate(words):
        if word.isalnum() and word.isascii() and word not in _SECOND_HALVES:
            continue
        written[index] = _PENN_QUOTES.get(word, word)
        if written[index] in ('"', "'"):
            joined[index + (not _closes_quote(words, index, open_quotes, last))] = True
        else:
            before, after = _touches(words, index)
            joined[index] |= before
            joined[index + 1] |= after
    return join(written, joined)


def looks_tokenised(words: Iterable[str]) -> bool:
    """Whether some word is a mark, a clitic or in a script without spaces."""
    return any(
        word in ("'", '"', *_PENN_QUOTES) or _CLOSES(word) or _OPENS(word) or _IS_UNSPACED(word)
        for word in words
    )


def join(words: Sequence[str], joined: Sequence[bool]) -> tuple[str, list[int], list[int]]:
    """Like `detokenise`, where `joined` says which words touch the one before them."""
    parts = [word if touches else " " + word for word, touches in zip(words, joined, strict=False)]
    parts[:1] = words[:1]
    ends = list(itertools.accumulate(map(len, parts)))
    return "".join(parts), list(map(operator.sub, ends, map(len, words))), ends


def locate(words: Sequence[str], text: str) -> tuple[list[int], list[int]] | None:
    """The starts and ends of the words, or None unless the text is just them and white space."""
    starts, ends, end = [], [], 0
    for word in words:
        start = text.find(word, end)
        if start < 0 or text[end:start].strip():
            return None
        starts.append(start)
        ends.append(end := start + len(word))
    return None if text[end:].strip() else (starts, ends)


def is_inside_word(text: str, offset: int) -> bool:
    """Whether it lies between two letters or digits of a script that is written with spaces."""
    pair = text[max(offset - 1, 0) : offset + 1]
    return len(pair) == 2 and all(
        unicodedata.category(letter)[0] in "LMN" and not _IS_UNSPACED(letter) for letter in pair
    )


def _closes_quote(
    words: Sequence[str], index: int, open_quotes: set[str], last: dict[str, int]
) -> bool:
    word = words[index]
    mark, rest = _PENN_QUOTES.get(word, word), words[index + 1 : index + 2]
    if word in _PENN_QUOTES:
        closes = word == "''"
    elif mark in open_quotes:
        closes = True
    elif mark == "'":  # a possessive, unless it has a partner
        closes = index > 0 and (words[index - 1].endswith(("s", "S")) or index == last[mark])
    else:  # it may close a quotation that began in an earlier sentence
        closes = index > 0 and index == last[mark] and (not rest or bool(_CLOSES(rest[0])))
    (open_quotes.discard if closes else open_quotes.add)(mark)
    return closes


def _touches(words: Sequence[str], index: int) -> tuple[bool, bool]:
    """Whether a word touches the one before it, and the one after it."""
    word = words[index]
    before = words[index - 1] if index else ""
    after = words[index + 1] if index + 1 < len(words) else ""
    if word in (",", "."):
        return True, False
    if word in ("-", "/"):
        inside = before[-1:].isalnum() and after[:1].isalnum()
        inside &= word == "/" or after[:1].islower()  # before a capital it is mostly a dash
        return inside, inside
    if word in _SECOND_HALVES:
        return (before.lower(), word) in _CONTRACTED, False
    return (
        bool(_CLOSES(word) or _IS_UNSPACED(word)),
        bool(_OPENS(word) or _IS_UNSPACED(word[-1:])),
    )
