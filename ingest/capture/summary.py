"""What a user should know after a capture."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from torch import Tensor

from actstore.common.errors import warn
from actstore.ingest.capture.alignment import MISSING, SHARED, STATUSES, TRAILING, UNKNOWN, Aligned
from actstore.ingest.models.sentences import Sentence
from actstore.ingest.models.tokenisers import TextTokeniser, Tokeniser

OUTLIER_RATIO = 10
_MEANINGS = {
    SHARED: "share a piece with a neighbour",
    UNKNOWN: "have an unknown piece",
    MISSING: "have no piece and are NULL",
    TRAILING: "also hold the white space that ends their sentence",
}
_SPECIAL_TOKENS = (
    "A special token was read as ordinary text in {place}. If the text is a rendered chat or "
    "prompt, capture with --special-tokens (special_tokens=True in Python)."
)
_IRREGULAR_SPACES = (
    "Irregular spaces (doubled, no-break or tabs) were read as written in {place}. They change "
    "the values and surprisal of the words after them. To read each as one plain space, capture "
    "with --normalise-spaces (normalise_spaces=True in Python)."
)


class TextWarnings:
    """Counts the sentences that a model may read otherwise than the user expects."""

    def __init__(self, tokeniser: Tokeniser) -> None:
        self._tokeniser = tokeniser
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def watch(self, sentences: Iterable[Sentence]) -> Iterator[Sentence]:
        """Yield the sentences unchanged, and count those that deserve a warning."""
        for sentence in sentences:
            if isinstance(self._tokeniser, TextTokeniser):
                self._add(_SPECIAL_TOKENS, sentence, self._tokeniser.split_special_token(sentence))
                self._add(_IRREGULAR_SPACES, sentence, self._tokeniser.irregular_space(sentence))
            yield sentence

    def warn(self) -> None:
        for message, count in self._counts.items():
            sentences = "1 sentence, which" if count == 1 else f"{count:,} sentences; the first"
            warn(message.format(place=f"{sentences} starts at {self._first[message]}"))

    def _add(self, message: str, sentence: Sentence, match: re.Match[str] | None) -> None:
        if match:
            self._counts[message] += 1
            around = match.string[max(match.start() - 15, 0) : match.end() + 15][:60]
            self._first.setdefault(message, f"token {sentence.first_token} and has {around!r}")


class Summary:
    """Counts how rows were aligned, and how large the values at the first position are."""

    def __init__(self) -> None:
        self.rows = self._several = 0
        self._statuses = np.zeros(len(STATUSES), np.int64)
        self._peaks: dict[str, Tensor] = {}  # as in `Collector.peaks`

    def add(self, chunk: Sequence[Aligned]) -> None:
        if not chunk:
            return
        status = np.concatenate([window.status for window in chunk])
        self._statuses += np.bincount(status, minlength=len(STATUSES))
        self._several += int((np.concatenate([window.n_pieces for window in chunk]) > 1).sum())
        self.rows += len(status)

    def add_peaks(self, peaks: Mapping[str, Tensor]) -> None:
        self._peaks |= {name: self._peaks.get(name, 0) + peaks[name] for name in peaks}

    def text(self, pool: str | None, columns: Sequence[str], cuts: int) -> str:
        """`pool` is that of a word's pieces, or None if those of a sentence are pooled."""
        several = f"{self._several:,} have several pieces (--pool {pool})"
        facts = [several] if self._several and pool not in (None, "none") else []
        facts += [
            f"{self._statuses[k]:,} {text}" for k, text in _MEANINGS.items() if self._statuses[k]
        ]
        kind = "pieces" if pool == "none" else "words"
        lines = [f"Aligned {self.rows:,} {kind}; see the columns {' and '.join(columns)}."]
        lines += [f"  {fact}" for fact in facts]
        if cuts:
            lines.append(f"Text too long for the model took {cuts:,} more, overlapping windows.")
        return "\n".join(lines)

    def warn(self, model: str, tokeniser: Tokeniser, per_sentence: bool) -> None:
        if (fraction := self._statuses[[UNKNOWN, MISSING]].sum() / self.rows) > 0.5:
            warn(
                f"{fraction:.0%} of the tokens are outside the vocabulary of {model}, which read "
                "them as one unknown symbol or not at all."
            )
        means = {name: peaks[:, 0] / peaks[:, 1] for name, peaks in self._peaks.items()}
        ratios = {name: float(first / later) for name, (first, later) in means.items()}
        if outliers := [name for name in ratios if ratios[name] > OUTLIER_RATIO]:
            name = max(outliers, key=lambda name: ratios[name])
            option = tokeniser.start_token_option()
            instead = f", or capture with {option}, so that a start token takes that place"
            remedy = (
                "Capture --where 'position > 0'" if per_sentence else "Query WHERE position > 0"
            )
            warn(
                f"In {name}, the first piece that {model} reads has values {ratios[name]:.0f} "
                "times as large as the others, and will dominate statistics. "
                f"{remedy}{'' if tokeniser.prefix else instead}."
            )
