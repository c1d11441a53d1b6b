"""Activations at particular tokens, words and sentences."""

from collections.abc import Iterable
from typing import Any

from actstore import _plots
from actstore._dataset.base import Base
from actstore._results.result import Result
from actstore._results.unit_labels import titled, with_labels
from actstore.common.aliases import Names, UnitNumbers


class Words(Base):
    def mean(
        self,
        layer: str,
        *,
        by: Names | None = None,
        where: str | None = None,
        min_count: int = 0,
        threshold: float | None = None,
    ) -> Result:
        """The mean vector of each group of at least `min_count` tokens: `by`, n and mean.

        Missing values are skipped, and n counts the tokens that were not (for the fullest unit,
        should units differ). With `threshold`, values beyond it count as 1 or -1, the rest as 0.
        """
        from actstore.queries.analyses import aggregates, dominance

        data = self._data()
        result = Result(aggregates.mean(data, layer, where, by, min_count, threshold))
        if threshold is None:
            dominance.check_where(data, layer, where)
        return result._with_plot(_plots.units.means, layer)

    def neighbours(
        self,
        layer: str,
        words: Any,
        *,
        by: str | None = None,
        k: int = 10,
        min_count: int = 1,
        threshold: float | None = None,
        where: str | None = None,
    ) -> Result:
        """The word types whose mean vectors are nearest to each word's: query, word, cosine, n.

        `min_count` and `threshold` are as for `mean`.
        """
        from actstore.queries.analyses.neighbours import neighbours

        table = neighbours(self._data(), layer, words, by, k, min_count, threshold, where)
        title, label = f"Nearest neighbours in {layer}", table.column_names[1]
        return Result._of(table, _plots.words.lists, title, "query", label, "cosine")

    def top_tokens(
        self,
        layer: str,
        units: UnitNumbers = None,
        *,
        k: int = 10,
        smallest: bool = False,
        where: str | None = None,
        width: int = 5,
    ) -> Result:
        """The tokens at which each unit is largest, with `width` words on either side."""
        from actstore.queries.analyses.tokens import top_tokens

        data = self._data()
        table = top_tokens(data, layer, units, k, smallest, where, width)
        title = f"Where {layer} is {'smallest' if smallest else 'largest'}"
        result = Result._of(table, _plots.words.lists, title, "unit", "context", "value")
        return with_labels(result, data, layer)

    def nearest_tokens(
        self,
        layer: str,
        token_id: int | Iterable[int],
        *,
        k: int = 10,
        where: str | None = None,
        width: int = 5,
    ) -> Result:
        """The other tokens whose vectors are nearest to this one's by cosine, in context."""
        from actstore.queries.analyses.tokens import nearest_tokens

        table = nearest_tokens(self._data(), layer, token_id, k, where, width)
        title = f"Nearest tokens in {layer}"
        return Result._of(table, _plots.words.lists, title, "query", "context", "cosine")

    def trace(self, values: Names, *, where: str | None = None, sentences: int = 3) -> Result:
        """Values such as c[17], word by word, in the first sentences with a token that fits."""
        from actstore.queries.analyses.trace import trace

        data = self._data()
        table, keys, names = trace(data, values, where, sentences)
        return Result._of(table, _plots.words.trace, keys, {n: titled(data, n) for n in names})

    def highlight(self, value: str, *, where: str | None = None, sentences: int = 6) -> Result:
        """As `trace`, but it shows as text with each token coloured by the value."""
        from actstore._results.highlight import Highlight
        from actstore.queries.analyses.trace import trace

        data = self._data()
        table, keys, names = trace(data, [value], where, sentences)
        return Highlight._of(table, _plots.words.trace, keys, {n: titled(data, n) for n in names})
