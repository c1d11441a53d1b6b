"""A treebank: files of bracketed trees, parsed once and then read in blocks of sentences."""

import hashlib
import pickle
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from actstore.ingest.corpus import brackets
from actstore.ingest.corpus.brackets import Malformed, Tree
from actstore.ingest.corpus.files import CorpusFile, find_files, preview, read_text
from actstore.ingest.corpus.forest import Forest
from actstore.ingest.corpus.splits import hashed_split, own_splits
from actstore.ingest.progress import progress_bar
from actstore.store.errors import ActstoreError, warn
from actstore.store.files import PathLike

SUFFIXES = {".mrg", ".ptb", ".tree", ".trees", ".parse", ".psd", ".penn"}
BACKUPS = {".bak", ".old", ".orig", ".save", ".swp", ".tmp"}
BLOCK_NODES = 200_000
MAX_LISTED = 50


class Block(NamedTuple):
    forest: Forest
    sentences: pa.Table  # document_id, split, text, source, line


class Treebank:
    """Making one parses every file, so that all faults are known before anything is written.

    The parsed trees wait in a temporary file, which keeps memory flat.
    """

    def __init__(
        self,
        corpus: PathLike | Sequence[PathLike],
        *,
        skip_bad: bool = False,
        encoding: str | None = None,
        progress: bool = False,
    ) -> None:
        self.size = 0  # in sentences
        self.labels: Counter[str] = Counter()
        self._files = find_files(corpus, _holds_trees)
        self._splits = own_splits([file.source for file in self._files])
        self._digests: list[str] = []
        self._faults: list[tuple[CorpusFile, Malformed]] = []
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spool.close)
        self._blocks = 0
        pending: list[tuple[int, Tree]] = []
        nodes = 0
        for document, tree in self._trees(encoding, progress):
            if nodes >= BLOCK_NODES:
                self._keep(pending)
                pending, nodes = [], 0
            pending.append((document, tree))
            nodes += len(tree.words)
        if pending:
            self._keep(pending)
        self._report(skip_bad)

    def __iter__(self) -> Iterator[Block]:
        self._spool.seek(0)
        for _ in range(self._blocks):
            yield pickle.load(self._spool)

    def provenance(self) -> dict[str, Any]:
        pairs = zip(self._files, self._digests, strict=True)
        return {
            "files": [{"source": file.source, "sha256": digest} for file, digest in pairs],
            "skipped": [f"{file.source}:{fault.line}" for file, fault in self._faults],
        }

    def _trees(self, encoding: str | None, progress: bool) -> Iterator[tuple[int, Tree]]:
        assumed = []
        with progress_bar("Parsing trees", len(self._files), progress) as advance:
            for document, file in enumerate(self._files):
                text, was_assumed = read_text(file.path, encoding)
                if was_assumed:
                    assumed.append(file.source)
                self._digests.append(hashlib.sha256(text.encode()).hexdigest())
                for tree in brackets.parse(text):
                    if isinstance(tree, Malformed):
                        self._faults.append((file, tree))
                    else:
                        yield document, tree
                advance(1)
        if assumed:
            warn(
                f"Not UTF-8, so read as Windows-1252 (Latin-1): {', '.join(assumed[:MAX_LISTED])}. "
                "If that is wrong, name the encoding with --encoding."
            )

    def _keep(self, trees: list[tuple[int, Tree]]) -> None:
        documents = [document for document, _ in trees]
        forest = Forest([tree for _, tree in trees])
        texts = forest.texts()
        if self._splits:
            splits = [self._splits[document] for document in documents]
        else:
            splits = [hashed_split(text) for text in texts.to_pylist()]
        sentences = {
            "document_id": documents,
            "split": splits,
            "text": texts,
            "source": [self._files[document].source for document in documents],
            "line": forest.lines,
        }
        pickle.dump(Block(forest, pa.table(sentences)), self._spool)
        self.labels.update(forest.labels(np.flatnonzero(forest.step > 0)).to_pylist())
        self.size += len(trees)
        self._blocks += 1

    def _report(self, skip_bad: bool) -> None:
        count = len(self._faults)
        lines = [f"  {file.path}:{line}: {why}" for file, (line, why) in self._faults[:MAX_LISTED]]
        if count > MAX_LISTED:
            lines.append(f"  and {count - MAX_LISTED} more")
        listing = f"{count} malformed tree{'s' * (count > 1)}:\n" + "\n".join(lines)
        if not self.size:
            raise ActstoreError(
                (f"Found only {listing}\n" if count else "")
                + f"No sentence was found in {', '.join(f.source for f in self._files[:3])}. A "
                "corpus must hold bracketed trees, such as (S (NP (PRP I)) (VP (VBP go)))."
            )
        if count and not skip_bad:
            raise ActstoreError(
                f"Found {listing}\nCorrect the file, or leave such trees out with --skip-bad "
                "(skip_bad=True in Python)."
            )
        if count:
            warn(f"Skipped {listing}")


def _holds_trees(path: Path) -> bool:
    if path.suffix.lower() in BACKUPS:
        return False
    if SUFFIXES & {suffix.lower() for suffix in path.suffixes[-2:]}:
        return True
    return path.is_file() and brackets.looks_like_trees(preview(path))
