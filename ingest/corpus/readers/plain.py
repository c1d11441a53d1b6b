"""Plain text, with a sentence on each line."""

from collections.abc import Iterator

from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File
from actstore.ingest.corpus.readers.reader import Options, Reader
from actstore.ingest.corpus.sentence import Sentence
from actstore.ingest.corpus.text import find_words


class Plain(Reader):
    ALIASES = ("txt",)
    UNIT = "line"

    @staticmethod
    def recognises(start: str, options: Options) -> bool:
        return "\0" not in start

    def read(self, file: File) -> Iterator[Sentence | Malformed]:
        for number, line in enumerate(file.lines(), 1):
            if text := line.strip():
                words, starts, ends = find_words(text)
                yield Sentence(number, words, text, starts, ends)
