"""CoNLL-2012, the format of OntoNotes: trees, entities, arguments and coreference in columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from actstore.common.errors import ActstoreError
from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.arguments import Extent, proposition
from actstore.ingest.corpus.readers.brackets import parse_trees, unescaped
from actstore.ingest.corpus.readers.conll_lines import Lines, line_blocks
from actstore.ingest.corpus.readers.reader import Fault, Options, Reader
from actstore.ingest.corpus.sentence import MAX_WORDS, TOO_LONG, Sentence, Span, Tree
from actstore.ingest.corpus.text import detokenise, split_at_spaces

_BEGIN = re.compile(r"^# ?begin document", re.MULTILINE)
_ROW = r"^ *[^#\s]\S*[ \t]+\d+[ \t]+\d+[ \t]+\S+[ \t]+\S+"
_FIRST_BIT = re.compile(_ROW + r"[ \t]+(\([^\s()*]*)+\*", re.MULTILINE)
_BLANKS = ("-", "_", "*")
_STOPS = {"/.": ".", "/?": "?", "/-": "-"}  # as transcripts write them
_UNKNOWN = "a field between the entities and the coreference holds no brackets, and was left out"

Column = Sequence[str]


class Conll2012(Reader):
    ALIASES = ("ontonotes", "conll2011")
    SUFFIXES = (".gold_conll", ".auto_conll", ".v4_gold_conll", ".v4_auto_conll")
    UNMISTAKABLE = True

    def __init__(self, files: Sequence[File], options: Options) -> None:
        super().__init__(files, options)
        self._has_trees = any(_FIRST_BIT.search(text) for file in files for text in file.chunks())

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        has_rows = _BEGIN.search(start) and re.search(_ROW, start, re.MULTILINE)
        return not options.columns and bool(has_rows or _FIRST_BIT.search(start))

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        begun = 0
        for block in line_blocks(file):
            begun += any(_BEGIN.match(line) for _, line in block.lines)
            if lines := [(number, line) for number, line in block.lines if line[0] != "#"]:
                try:
                    sentence = self._sentence(file, lines[0][0], _columns(lines))
                except Fault as fault:
                    yield Malformed(*fault.args)
                    continue
                labels = sentence.labels
                yield sentence._replace(document=(begun, labels["doc_id"], labels.get("part")))

    def _sentence(self, file: File, line: int, columns: list[Column]) -> Sentence:
        if set(columns[3]) == {"[WORD]"}:
            raise ActstoreError(
                f"{file.path} is a skeleton, with [WORD] for each word. Fill in the words first, "
                "with the script that came with it."
            )
        words = [_STOPS.get(word) or unescaped(word) for word in columns[3]]
        labels: dict[str, Any] = {"doc_id": columns[0][0]}
        # PropBank's release has a roleset and then the roles, with no part or coreference.
        is_propbank = len(columns) > 7 and all(map(_has_brackets, [columns[5], *columns[8:]]))
        mentions = [] if is_propbank else _mentions(columns.pop(), line)
        columns += [["-"] * len(words)] * (11 - len(columns))
        tokens = {"pos": _values(columns[4]), "lemma": _values(columns[6])}
        rolesets, entities, roles = _values(columns[7]), [], columns[8:]
        if not is_propbank:
            labels |= {"part": int(columns[1][0]), "speaker": _values(columns[9])[0]}
            rolesets = [r and f"{lemma}.{r}" for lemma, r in zip(columns[6], rolesets, strict=True)]
            entities, roles = _extents(columns[10], line), columns[11:]
            tokens |= {"sense": _values(columns[8]), "ner": _covering(entities, len(words))}
        tokens["predicate"] = rolesets
        spans = [*(Span("entity", *extent) for extent in entities), *mentions]
        if any(any(_values(column)) and not _has_brackets(column) for column in roles):
            self.warn(_UNKNOWN, file, line)
        for number, column in enumerate(filter(_has_brackets, roles), 1):
            spans += _proposition(number, _extents(column, line), rolesets, line)
        tree = _tree(columns[5], columns[4], words, line) if self._has_trees else None
        return Sentence(line, words, *detokenise(words), tokens, labels, spans, tree)


def _columns(lines: Lines) -> list[Column]:
    if len(lines) > MAX_WORDS:
        raise Fault(lines[0][0], TOO_LONG)
    rows = [split_at_spaces(line) for _, line in lines]
    width = max(5, *map(len, rows))
    for position, ((number, _), row) in enumerate(zip(lines, rows, strict=True)):
        if len(row) == width - 1 and row[-1] == "_":  # LitBank leaves the last field empty
            row.append("-")
        if len(row) != width:
            raise Fault(number, f"it has {len(row)} fields, and needs {width}")
        if not re.fullmatch(r"\d{1,9} \d{1,9}", f"{row[1]} {row[2]}"):
            raise Fault(number, "its second and third fields are no numbers of a part and a word")
        if int(row[2]) != (expected := int(rows[0][2]) + position):
            raise Fault(number, f"the word's number is {row[2]} where {expected} should come")
    return list(zip(*rows, strict=True))


def _values(column: Column) -> list[str | None]:
    return [None if cell in _BLANKS else cell for cell in column]


def _has_brackets(column: Column) -> bool:
    return all("*" in cell or cell[0] == "(" for cell in column)


def _extents(column: Column, line: int) -> list[Extent]:
    """What a column such as (ARG0* * *) encloses, from the inside out."""
    opened: list[tuple[str, int]] = []
    extents: list[Extent] = []
    for position, cell in enumerate(column):
        if cell not in _BLANKS and not _has_brackets([cell]):
            raise Fault(line, f"{cell[:40]!r} stands where brackets such as (PERSON* should")
        opened += [(label, position) for label in re.findall(r"\(([^()*]*)", cell)]
        for _ in range(cell.count(")")):
            if not opened:
                raise Fault(line, f"the ')' of word {position} closes nothing")
            extents.append((*opened.pop(), position))
    if opened:
        raise Fault(line, f"({opened[0][0][:40]} is never closed")
    return extents


def _covering(extents: list[Extent], size: int) -> list[str | None]:
    """For each word, the label of the outermost extent around it, or O."""
    labels: list[str | None] = ["O"] * size
    for label, first, last in extents:
        labels[first : last + 1] = [label] * (last + 1 - first)
    return labels


def _proposition(
    number: int, extents: list[Extent], rolesets: list[str | None], line: int
) -> list[Span]:
    if not extents:
        return []
    verbs = [extent for extent in extents if extent[0] == "V"]
    if not verbs:
        raise Fault(line, f"the roles of predicate {number} have no (V*)")
    verb = next((v for v in verbs if any(rolesets[v[1] : v[2] + 1])), verbs[0])
    roleset = next(filter(None, rolesets[verb[1] : verb[2] + 1]), None)
    return proposition(number, (roleset, verb[1], verb[2]), (e for e in extents if e != verb))


def _mentions(column: Column, line: int) -> list[Span]:
    """The spans of a column such as (1|(2) - 1), labelled with their chains."""
    opened: defaultdict[str, list[int]] = defaultdict(list)
    spans = []
    for position, cell in enumerate(_values(column)):
        for opens, chain, closes in re.findall(r"(\(?)([^()|]+)(\)?)", cell or ""):
            if opens:
                opened[chain].append(position)
            elif not closes or not opened[chain]:
                raise Fault(line, f"{chain[:40]!r} in the last field opens or closes no mention")
            if closes:
                spans.append(Span("coreference", chain, opened[chain].pop(), position))
    if unclosed := [chain for chain, starts in opened.items() if starts]:
        raise Fault(line, f"a mention of {unclosed[0][:40]!r} does not end in its sentence")
    return spans


def _tree(bits: Column, tags: Column, words: list[str], line: int) -> Tree:
    """The tree in which each word takes the place of its *. Without brackets it has no phrase."""
    text = "".join("*" if bit in _BLANKS else bit for bit in bits).replace("*", " (X x)")
    try:
        trees = list(parse_trees(text if re.match(r"\((TOP|ROOT)?[ (]", text) else f"({text})"))
    except Fault:
        trees = []
    leaves = [node for node, word in enumerate(trees[0][2]) if word] if len(trees) == 1 else []
    if len(leaves) != len(words):
        raise Fault(line, "the brackets of the sixth field make no tree with a * for each word")
    tree = Tree(*trees[0][1:])
    for node, tag, word in zip(leaves, tags, words, strict=True):
        tree.labels[node], tree.words[node] = tag, word
    return tree
