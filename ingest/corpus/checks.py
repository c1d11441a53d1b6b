"""Signs that a table was misread. Each gives a warning that names the option to use."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from actstore.common.errors import ActstoreError, warn
from actstore.ingest.corpus.readers.roles import Roles, word_numbers
from actstore.ingest.corpus.readers.word_rows import ends_sentence
from actstore.ingest.corpus.sentence import Sentence

LONG_SENTENCE = 500  # words
REMEMBERED = 100_000  # sentences
FEW = 3  # sentences or words, which show nothing by being alike

_NUMBER = re.compile(r"[-+]?\d[\d.,:_-]*")
_ID = re.compile(  # these may count words
    r"((word|token|tok)[ _.-]?)?id|idx|order|word\w*(number|index)", re.IGNORECASE
)
_QUOTED = re.compile(r'"[^"]*(""[^"]*)+"')
_REGION = re.compile(r"region|roi", re.IGNORECASE)


class Checks:
    """`observe` every sentence, then `report`. This class finds nothing, as suits a treebank."""

    def observe(self, sentence: Sentence, source: str) -> None:
        pass

    def report(self) -> None:
        pass


class WordRowChecks(Checks):
    """For files with a word in each row. `guessed` says that nothing named the words' column."""

    def __init__(self, roles: Roles, guessed: bool) -> None:
        self._roles, self._guessed = roles, guessed
        self._words = _Words()
        self._counts: Counter[str] = Counter()
        self._texts: set[int] = set()
        self._first: dict[str, str] = {}  # the first warning of each kind
        self._last: tuple[Sentence, list[int]] | None = None  # with the numbers of its words

    def observe(self, sentence: Sentence, source: str) -> None:
        words, place = sentence.words, f"{source}:{sentence.line}"
        self._words.observe(words)
        self._counts.update(sentences=1, single=len(words) == 1)
        if len(words) > LONG_SENTENCE:
            self._note(
                "long",
                f"{place}: a sentence has {len(words):,} words. Name all the columns that tell "
                "sentences apart with --sentence. If a column marks whole texts, give it as "
                "--document, and they are cut after . ! ?",
            )
        if quoted := next(filter(_QUOTED.fullmatch, words), None):
            self._note(
                "quoted",
                f"{place}: the word {quoted[:40]} is quoted as in CSV, and was kept so. To read "
                "such quotes, give --format csv.",
            )
        if _is_repeated(words):
            self._note(
                "repeated",
                f"{place}: the sentence repeats its words ({sentence.text[:60]!r}). If each "
                "subject has rows for them, add the subject's column to --sentence, or keep one "
                "row for each word.",
            )
        if self._roles.as_shown and not self._roles.sentence and not self._roles.order:
            self._check_copies(sentence, place)
        if len(self._roles.order) == 1:
            self._check_sorted(self._roles.order[0], sentence, place)
        elif not self._roles.order:
            for name in sentence.tokens:
                if word_numbers([name]) or _ID.fullmatch(name):
                    self._check_unsorted(name, sentence, place)

    def report(self) -> None:
        roles, counts = self._roles, self._counts
        if self._guessed and self._words.are_numbers() and not self._words.has_repeats:
            raise ActstoreError(
                f"The words would all be numbers, such as {self._words.first!r}. Name the columns "
                "with --columns, as in id,word."
            )
        self._words.report(f"the column {roles.word!r}", "--word")
        if counts["repeated"] <= counts["sentences"] / 2:
            self._first.pop("repeated", None)
        if counts["copy"] < counts["sentences"] / 3:
            self._first.pop("copy", None)
        if counts["skips"] > counts["steps"] / 4:  # numbers such as 10, 20 and 30 skip nothing
            self._first.pop("gap", None)
        for kind, message in self._first.items():
            more = f" ({counts[kind]:,} sentences are like this.)" if counts[kind] > 1 else ""
            warn(message + more)
        if roles.sentence and counts["single"] == counts["sentences"] > FEW:
            warn(
                f"Every sentence is one word, since {', '.join(roles.ids)} changes on every row. "
                "Give --sentence only columns that a sentence's rows share, and the words' "
                "numbers as --order. For a list of words, give --field instead."
            )

    def _note(self, kind: str, message: str) -> None:
        self._counts[kind] += 1
        self._first.setdefault(kind, message)

    def _check_copies(self, sentence: Sentence, place: str) -> None:
        key = hash((sentence.document, sentence.text))
        if key in self._texts:
            self._note(
                "copy",
                f"{place}: the document has had this sentence before. If each subject has rows for "
                "it, add the subject's column to --document, or keep one row for each word.",
            )
        elif len(self._texts) < REMEMBERED:
            self._texts.add(key)

    def _check_sorted(self, name: str, sentence: Sentence, place: str) -> None:
        """Look for words that have no row, and for sentences that are out of order."""
        numbers = _whole_numbers(sentence.tokens.get(name, ()))
        if not numbers:
            return
        last, self._last = self._last, (sentence, numbers)
        if last and self._is_stray(*last, sentence, numbers):
            self._note(
                "stray",
                f"{place}: by {name}, this goes on from line {last[0].line}, whose "
                f"{' or '.join(self._roles.ids)} differs. Correct that line, or check --sentence "
                "and --document.",
            )
        if self._roles.regions:
            return
        gaps = [(a, b) for a, b in itertools.pairwise(numbers) if b > a + 1]
        self._counts.update(skips=len(gaps), steps=len(numbers) - 1)
        if gaps:
            self._note(
                "gap",
                f"{place}: {name} skips from {gaps[0][0]} to {gaps[0][1]}. A model reads only the "
                "words that have a row, so add any that are missing, and check --sentence.",
            )
        goes_on = last and self._roles.document and last[0].document == sentence.document
        if last and goes_on and numbers[-1] < last[1][0]:
            self._note(
                "sentence order",
                f"{place}: by {name}, this sentence belongs before the one above it. Sentences "
                f"keep the order of their first rows, so sort the table by {name}, or leave "
                "--sentence out.",
            )

    def _is_stray(
        self, last: Sentence, before: list[int], sentence: Sentence, numbers: list[int]
    ) -> bool:
        """Whether the last sentence is one row that a wrong or missing id has cut off this one."""
        if len(set(before)) > 1 or numbers[0] != before[0] + 1 or ends_sentence(last.words[-1]):
            return False
        lacks_id = any(last.labels.get(name, "") is None for name in self._roles.ids)
        return lacks_id or last.document != sentence.document

    def _check_unsorted(self, name: str, sentence: Sentence, place: str) -> None:
        """Look for words' numbers that start again, run backwards, or repeat with the word."""
        numbers, words = _whole_numbers(sentence.tokens[name]), sentence.words
        steps = [b - a for a, b in itertools.pairwise(numbers)]
        if not word_numbers([name]) and sum(abs(step) <= 1 for step in steps) <= len(steps) / 2:
            return
        repeats = not self._roles.regions
        wrong = [
            index
            for index, step in enumerate(steps)
            if step < 0 or (repeats and step == 0 and len(set(words[index : index + 2])) == 1)
        ]
        if not wrong:
            return
        changing = [
            other
            for other, values in sentence.tokens.items()
            if other != name and _changes(values) == wrong and len(wrong) < len(steps)
        ]
        ids = ",".join([*self._roles.sentence, *changing[:1]])
        example = f", as in --sentence {ids}" if changing else ""
        self._note(
            "order",
            f"{place}: {name} goes from {numbers[wrong[0]]} to {numbers[wrong[0] + 1]} inside a "
            f"sentence. Name all the columns that tell sentences apart with --sentence{example}. "
            f"If the rows are only out of order, give --order {name}.",
        )


class RecordChecks(Checks):
    """For files with a sentence in each record, which may really hold a word or a region."""

    def __init__(self) -> None:
        self._words = _Words()
        self._counts: Counter[str] = Counter()
        self._counters: Counter[str] = Counter()  # how often each column goes up by one
        self._restarts: set[str] = set()
        self._last: Sentence | None = None
        self._run = 0  # how many records in a row have had this text
        self._word_columns: list[str] = []  # those that have each time held a word of it
        self._word_column = ""

    def observe(self, sentence: Sentence, source: str) -> None:
        last, labels = self._last, sentence.labels
        is_single = len(sentence.words) <= FEW and len(sentence.text.split()) == 1
        self._counts.update(sentences=1, single=is_single)
        if is_single:
            self._words.observe([sentence.text])
            self._counts["stops"] += ends_sentence(sentence.text)
        for name in (*word_numbers(labels), *filter(_REGION.fullmatch, labels)):
            if last and (pair := _whole_numbers([last.labels.get(name), labels[name]])):
                self._counters[name] += pair[1] == pair[0] + 1
                self._restarts.update([name] if pair[1] < pair[0] else [])
        if not last or last.text != sentence.text:
            self._end_run()
            self._word_columns = list(labels)
        self._word_columns = [
            name for name in self._word_columns if _is_word_of(labels.get(name), sentence.text)
        ]
        self._last, self._run = sentence, self._run + 1

    def report(self) -> None:
        self._end_run()
        counts, total = self._counts, self._counts["sentences"]
        counters = [name for name, count in self._counters.items() if count >= total / 2]
        regions = [name for name in counters if re.match("region|roi|zone", name, re.IGNORECASE)]
        if counts["repeated"] > 0.8 * total:
            warn(
                "Each sentence is read once for each of its words. If each row is a word, give "
                f"--word {self._word_column}, and name the columns that its sentence's rows share "
                "with --sentence."
            )
        elif counts["single"] == total > FEW:
            self._words.report("the text", "--field")
            is_running_text = 0 < counts["stops"] < total / 2 and (
                counters or (counts["stops"] > 1 and self._words.has_repeats)
            )
            if is_running_text or self._restarts.intersection(counters):
                warn(
                    "Every sentence is one word, though the rows look like running text. If they "
                    "are, name their column with --word and not --field, and give --sentence or "
                    "--document."
                )
        elif regions:
            warn(
                f"Each row is read as a sentence, though {regions[0]} numbers regions. To join "
                "them, name the columns that a sentence's rows share with --sentence, and give "
                f"--order {regions[0]}."
            )

    def _end_run(self) -> None:
        # Reading times often leave the first word out.
        words = len(self._last.text.split()) if self._last and self._run > 1 else None
        if words and self._word_columns and self._run >= words - 1:
            self._counts["repeated"] += self._run
            self._word_column = self._word_columns[0]
        self._run = 0


class _Words:
    """Whether all words are numbers, or the same."""

    def __init__(self) -> None:
        self.first, self.has_repeats = "", False
        self._count, self._has_text = 0, False
        self._seen: set[str] = set()  # among the first

    def observe(self, words: Sequence[str]) -> None:
        self.first = self.first or words[0]
        self._count += len(words)
        self._has_text = self._has_text or not all(map(_NUMBER.fullmatch, words))
        if len(self._seen) < 1000:
            self._seen.update(words)
            self.has_repeats = len(self._seen) < self._count

    def are_numbers(self) -> bool:
        return self._count > FEW and not self._has_text

    def report(self, column: str, option: str) -> None:
        if self.are_numbers():
            found = f"a number, such as {self.first!r}"
        elif self._count > FEW and len(self._seen) == 1:
            found = repr(self.first[:40])
        else:
            return
        warn(f"Every word in {column} is {found}. If another has the words, name it with {option}.")


def _whole_numbers(values: Sequence[Any]) -> list[int]:
    """The values as whole numbers, or none of them if one is not."""
    if set(map(type, values)) == {int}:
        return list(values)
    texts = [str(value).removesuffix(".0") for value in values]
    is_whole = all(re.fullmatch(r"-?\d{1,18}", text) for text in texts)
    return list(map(int, texts)) if is_whole else []


def _changes(values: Sequence[Any]) -> list[int]:
    return [index for index, (a, b) in enumerate(itertools.pairwise(values)) if a != b]


def _is_repeated(words: list[str]) -> bool:
    """Whether different words are all said several times over, or each several times in a row."""
    if len(set(words)) < 2 or words.count(words[0]) < 2:
        return False
    if all(len(list(run)) > 1 for _, run in itertools.groupby(words)):
        return True
    text = "\0".join(words) + "\0"
    return (text + text).find(text, 1) < len(text)


def _is_word_of(value: object, text: str) -> bool:
    return isinstance(value, str) and value != text and len(value.split()) == 1 and value in text
