"""Listing what could not be read."""

from actstore.common.errors import ActstoreError, warn
from actstore.ingest.corpus.files.memory import MEMORY
from actstore.ingest.corpus.files.rows import Malformed
from actstore.ingest.corpus.files.text_file import File

MAX_LISTED = 50
MAX_KEPT = 1000


class Faults:
    """Collects malformed sentences, and refuses the corpus unless `skip_bad` is set."""

    def __init__(self, format: str, unit: str, skip_bad: bool) -> None:
        self._format, self._unit, self._skip_bad = format, unit, skip_bad
        self._kept: list[tuple[File, Malformed]] = []
        self._count = 0

    def add(self, file: File, fault: Malformed) -> None:
        self._count += 1
        if self._count <= MAX_KEPT:
            self._kept.append((file, fault))
        elif not self._skip_bad:
            raise self._refusal(f"at least {self._listing()}")

    def places(self) -> list[str]:
        more = [f"and {self._count - MAX_KEPT} more"] if self._count > MAX_KEPT else []
        return [f"{file.source}:{fault.line}" for file, fault in self._kept] + more

    def report(self, files: list[File], sentences: int) -> None:
        if not sentences:
            raise ActstoreError(
                (f"Found only {self._listing()}\n" if self._count else "")
                + f"No sentence was found in {', '.join(file.source for file in files[:3])}, read "
                f"as {self._format}. Check the content, or name its format with --format."
            )
        if self._count and not self._skip_bad:
            raise self._refusal(self._listing())
        if self._count:
            warn(f"Skipped {self._listing()}")

    def _refusal(self, listing: str) -> ActstoreError:
        if self._format == MEMORY:
            return ActstoreError(
                f"Found {listing}\nRows count from 1. Correct them, or leave them out with "
                "skip_bad=True."
            )
        return ActstoreError(
            f"Found {listing}\nCorrect the file, or leave such {self._unit}s out with --skip-bad "
            f"(skip_bad=True in Python). If it is not {self._format}, name its --format."
        )

    def _listing(self) -> str:
        lines = [f"  {file.path}:{line}: {why}" for file, (line, why) in self._kept[:MAX_LISTED]]
        if self._count > MAX_LISTED:
            lines.append(f"  and {self._count - MAX_LISTED} more")
        unit = self._unit if self._count == 1 else f"{self._unit}s"
        return "\n".join([f"{self._count} malformed {unit}:", *lines])
