"""A corpus: files in one format or data in memory, parsed once and then read in blocks."""

import functools
import itertools
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, warn
from actstore.common.progress import progress_bar, say
from actstore.ingest.corpus.checks import Checks, RecordChecks, WordRowChecks
from actstore.ingest.corpus.discovery import find_files
from actstore.ingest.corpus.faults import MAX_LISTED, Faults
from actstore.ingest.corpus.files.column_types import warn_of_mixed
from actstore.ingest.corpus.files.memory import MEMORY, paths_or_records
from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.formats import FORMATS, check_format
from actstore.ingest.corpus.readers.memory import Memory
from actstore.ingest.corpus.readers.reader import Options
from actstore.ingest.corpus.readers.records.record_reader import RecordReader
from actstore.ingest.corpus.readers.roles import ROLE_OPTIONS
from actstore.ingest.corpus.sentence import MAX_WORDS, TOO_LONG, Sentence
from actstore.ingest.corpus.splits import file_splits, hashed_split
from actstore.ingest.corpus.tables.batch import Batch
from actstore.ingest.corpus.tables.block import Block
from actstore.ingest.corpus.tables.layout import Layout
from actstore.ingest.corpus.tables.views import View
from actstore.ingest.corpus.tables.where import chosen_sentences

BLOCK_WORDS = 50_000


class Earlier(NamedTuple):
    """The files and the depth columns of a store that a corpus is appended to."""

    sources: Sequence[str] = ()
    depths: Sequence[str] = ()


class Corpus:
    """A corpus. All its files are parsed at once, so faults are known before anything is written.

    The parsed sentences wait in a temporary file, which keeps memory flat.
    """

    def __init__(
        self,
        corpus: Any,
        *,
        format: str | None = None,
        field: str | Sequence[str] | None = None,
        word: str | None = None,
        sentence: str | Sequence[str] | None = None,
        document: str | Sequence[str] | None = None,
        order: str | Sequence[str] | None = None,
        pretokenized: bool = False,
        paragraphs: bool = False,
        columns: str | Sequence[str] | None = None,
        skip_bad: bool = False,
        encoding: str | None = None,
        progress: bool = False,
        follows: Earlier | None = None,
    ) -> None:
        self._earlier = follows or Earlier()
        self._options = options = Options(
            field=_joined("field", field),
            columns=_names("columns", columns),
            word=_joined("word", word),
            sentence=_names("sentence", sentence),
            document=_names("document", document),
            order=_names("order", order),
            pretokenized=bool(pretokenized) or None,
            paragraphs=bool(paragraphs) or None,
        )
        paths, self._files = paths_or_records(corpus)
        self.format = MEMORY
        if not self._files:
            self._files, self.format = find_files(
                paths, format and check_format(format), encoding, options
            )
        elif format or encoding:
            raise ActstoreError(
                f"{'format' if format else 'encoding'}= is for files, and this corpus is in "
                "memory. Leave it out, or check the paths."
            )
        reader = FORMATS.get(self.format, Memory)
        _check_options(options, self.format, reader.OPTIONS)
        self._reader = reader(self._files, options)
        self._faults = Faults(self.format, self._reader.UNIT, skip_bad)
        self._layout = Layout(self.format, self._reader.HAS_HEADS, self._earlier.depths)
        self._checks = self._choose_checks()
        self._progress = progress
        self._spill = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spill.close)
        self._offsets: list[int] = []
        self.size = 0  # in sentences
        for batch in map(Batch, self._batch_rows()):
            self._layout.observe(batch)
            self._offsets.append(self._spill.tell())
            pickle.dump(batch, self._spill)
            self.size += len(batch.sentences)
        self._report()

    def blocks(self, view: View, where: str | None = None) -> Iterator[Block]:
        """The sentences for which the SQL expression `where` holds, with ids from 0.

        The view and the expression are checked at once, and the blocks are made as they are read.
        """
        self._layout.check_view(view)
        if where is None:
            return self._blocks(view, np.ones(self.size, bool))
        return self._blocks(view, chosen_sentences(where, self._with_lengths(), self.size))

    def provenance(self) -> dict[str, Any]:
        return {
            "format": self.format,
            **{name: value for name, value in self._options._asdict().items() if value},
            **self._reader.guesses,
            "files": [{"source": file.source, "sha256": file.sha256()} for file in self._files],
            "skipped": self._faults.places(),
        }

    def understood(self) -> dict[str, str]:
        """The format, the roles of columns, and what else was said or guessed."""
        said = {name: value for name, value in self._options._asdict().items() if value}
        guesses = dict(self._reader.guesses)
        if roles := self._reader.roles:
            said.pop("field", None)
            said |= {role: value for role in ROLE_OPTIONS if (value := getattr(roles, role))}
            guesses = {k: v for k, v in guesses.items() if k not in ("field", "documents", "words")}
        listed = {k: ", ".join(v) if isinstance(v, list) else str(v) for k, v in said.items()}
        return {"format": self.format, **listed, **guesses}

    def _choose_checks(self) -> Checks:
        if roles := self._reader.roles:
            guessed = "columns" in self._reader.guesses and not self._options.word
            return WordRowChecks(roles, guessed)
        has_texts = isinstance(self._reader, RecordReader) and not self._reader.conversations
        return RecordChecks() if has_texts else Checks()

    def _sentences(self) -> Iterator[tuple[File, Sentence]]:
        with progress_bar("Reading", len(self._files), self._progress) as advance:
            for file in self._files:
                for item in self._reader.read(file):
                    if isinstance(item, Malformed):
                        self._faults.add(file, item)
                    elif len(item.words) > MAX_WORDS:
                        self._faults.add(file, Malformed(item.line, TOO_LONG))
                    else:
                        self._checks.observe(item, file.source)
                        yield file, item
                advance(1)

    def _batch_rows(self) -> Iterator[list[tuple[Sentence, int, str, str]]]:
        """Sentences with their document id, split and source, about BLOCK_WORDS at a time."""
        rows, weight = [], 0
        record, split = -1, ""
        documents = itertools.groupby(self._sentences(), lambda pair: (pair[0], pair[1].document))
        for document, (_, members) in enumerate(documents):
            for file, sentence in members:
                last, record = record, sentence.labels.get("record_id", -1)
                if not (self._reader.has_pairs and record == last):  # a pair stays together
                    key = sentence.split_key or sentence.words
                    split = sentence.split or self._splits.get(file) or hashed_split(key)
                rows.append((sentence, document, split, file.source))
                weight += max(len(sentence.words), len(sentence.text) // 10) + len(sentence.labels)
                if weight >= BLOCK_WORDS:
                    yield rows
                    rows, weight = [], 0
        if rows:
            yield rows

    @functools.cached_property
    def _splits(self) -> dict[File, str]:
        splits = file_splits([file.source for file in self._files], self._earlier.sources)
        return dict(zip(self._files, splits, strict=True)) if splits else {}

    def _report(self) -> None:
        if guessed := [file.source for file in self._files if file.is_windows_1252]:
            warn(
                f"Not UTF-8, so read as Windows-1252 (Latin-1): {', '.join(guessed[:MAX_LISTED])}. "
                "If that is wrong, name the encoding with --encoding."
            )
        self._faults.report(self._files, self.size)
        for message, (count, place) in self._reader.warnings.items():
            more = f" and {count - 1:,} more" if count > 1 else ""
            warn(f"{place}{more}: {message}.")
        self._checks.report()
        warn_of_mixed(self._layout.mixed)
        notes = [f"{name}: {guess}" for name, guess in self._reader.guesses.items()]
        notes += [f"{old!r} is stored as {new}" for old, new in self._layout.renamed().items()]
        how = "from" if self.format == MEMORY else "as"
        sentences = "1 sentence" if self.size == 1 else f"{self.size:,} sentences"
        line = "; ".join([f"Read {sentences} {how} {self.format}", *notes])
        say("".join(filter(str.isprintable, line)), self._progress)

    def _batches(self) -> Iterator[Batch]:
        for offset in self._offsets:
            self._spill.seek(offset)
            yield pickle.load(self._spill)

    def _with_lengths(self) -> Iterator[pa.Table]:
        first = 0
        for batch in self._batches():
            table = self._layout.sentences(batch)
            table = table.set_column(0, "sentence_id", [first + np.arange(len(table))])
            if "length" not in map(str.lower, table.column_names):
                table = table.append_column("length", [np.diff(batch.starts)])
            yield table
            first += len(table)

    def _blocks(self, view: View, chosen: Array) -> Iterator[Block]:
        token = sentence = 0
        document = old_document = -1
        with progress_bar("Making tables", self.size, self._progress) as advance:
            for batch in self._batches():
                kept, chosen = np.split(chosen, [len(batch.sentences)])
                advance(len(kept))
                if not kept.any():
                    continue
                old = np.asarray(batch.sentences["document_id"])
                new = np.zeros_like(old)
                new[kept] = document + np.cumsum(np.diff(old[kept], prepend=old_document) > 0)
                batch.sentences = batch.sentences.set_column(1, "document_id", [new])
                block = self._layout.block(batch, view)
                kept_tokens = kept[np.asarray(block.tokens["sentence_id"])]
                rows, places = np.flatnonzero(kept_tokens), np.cumsum(kept_tokens) - 1
                yield block.renumber(
                    rows, places, places, first_token=token, first_sentence=sentence
                )
                token, sentence = token + len(rows), sentence + int(kept.sum())
                document, old_document = new[kept][-1], old[kept][-1]


def _names(option: str, given: object) -> list[str] | None:
    """The names in a list, or in a text with commas between them."""
    names = given.split(",") if isinstance(given, str) else [] if given is None else given
    if not isinstance(names, Iterable) or not all(isinstance(name, str) for name in names):
        raise ActstoreError(f"{option} is {given!r}. Give the name of a column, or a list of them.")
    return [name.strip() for name in names] or None


def _joined(option: str, given: object) -> str | None:
    return given if isinstance(given, str) else ",".join(_names(option, given) or ()) or None


def _check_options(options: Options, format: str, allowed: Sequence[str]) -> None:
    for name, value in options._asdict().items():
        if value is not None and name not in allowed:
            raise ActstoreError(
                f"--{name} does not apply to this corpus, which is read as {format}. Leave it out, "
                "or name another format with --format."
            )
