"""What a user should know after a capture."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from actstore.ingest.models.alignment import MISSING, SHARED, STATUSES, UNKNOWN, Aligned
from actstore.ingest.models.forward import Peaks
from actstore.store.errors import warn

OUTLIER_RATIO = 10
_MEANINGS = {
    SHARED: "share a piece with a neighbour",
    UNKNOWN: "have an unknown piece",
    MISSING: "have no piece and are NULL",
}


class Summary:
    def __init__(self) -> None:
        self.rows = self._several = 0
        self._statuses = np.zeros(len(STATUSES), np.int64)
        self._peaks: defaultdict[str, Peaks] = defaultdict(Peaks)

    def add(self, chunk: Sequence[Aligned]) -> None:
        if not chunk:
            return
        status = np.concatenate([window.status for window in chunk])
        self._statuses += np.bincount(status, minlength=len(STATUSES))
        self._several += int((np.concatenate([window.n_pieces for window in chunk]) > 1).sum())
        self.rows += len(status)

    def add_peaks(self, peaks: Mapping[str, Peaks]) -> None:
        for name, own in peaks.items():
            self._peaks[name].sums += own.sums
            self._peaks[name].counts += own.counts

    def text(self, pool: str, columns: Sequence[str], cuts: int) -> str:
        facts = [] if pool == "none" else [f"{self._several:,} have several pieces (--pool {pool})"]
        facts += [
            f"{self._statuses[k]:,} {text}" for k, text in _MEANINGS.items() if self._statuses[k]
        ]
        kind = "pieces" if pool == "none" else "words"
        lines = [f"Aligned {self.rows:,} {kind}; see the columns {' and '.join(columns)}."]
        lines += [f"  {fact}" for fact in facts]
        if cuts:
            lines.append(f"Text too long for the model took {cuts:,} more, overlapping windows.")
        return "\n".join(lines)

    def warn(self, model: str) -> None:
        if (share := self._statuses[[UNKNOWN, MISSING]].sum() / self.rows) > 0.5:
            warn(
                f"{share:.0%} of the tokens are outside the vocabulary of {model}, which read "
                "them as one unknown symbol or not at all."
            )
        ratios = {name: own.ratio for name, own in self._peaks.items() if own.ratio > OUTLIER_RATIO}
        if ratios:
            name = max(ratios, key=lambda name: ratios[name])
            warn(
                f"In {name}, the first piece that {model} reads has values {ratios[name]:.0f} "
                "times as large as the others, and will dominate statistics. Query WHERE "
                "position > 0, or capture with --bos, so that a start token takes that place."
            )
