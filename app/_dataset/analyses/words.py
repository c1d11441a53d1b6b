"""Activations at particular tokens, words and sentences."""

from collections.abc import Iterable
from typing import Any

from actstore import _plots
from actstore._dataset.base import Base
from actstore._results.result import Result
from actstore._results.unit_labels import titled, with_labels
from actstore.common.aliases import Names, UnitNumbers
from actstore.common.docstrings import shared_arguments


class Words(Base):
    @shared_arguments
    def mean(
        self,
        layer: str,
        *,
        by: Names | None = None,
        where: str | None = None,
        min_count: int = 0,
        threshold: float | None = None,
    ) -> Result:
        """Compute the mean vector of a layer, for all tokens or for each group of tokens.

        Args:
            {layer}
            {by}
            {where}
            min_count: Leave out groups that have fewer tokens than this.
            threshold: Round the values before averaging: to 1 above this threshold, to -1 below its
                negative, and to 0 in between.

        Returns:
            A row for each group, with the columns of `by`, then `n` and the vector `mean`. Missing
            values are skipped, and `n` counts the tokens that have a value. If units differ in
            that, `n` is the largest of their counts.

        Example:
            ds.mean("u", by="word", min_count=5)
        """
        from actstore.queries.analyses import aggregates, dominance

        data = self._data()
        result = Result(aggregates.mean(data, layer, where, by, min_count, threshold))
        if threshold is None:
            dominance.check_where(data, layer, where)
        return result._with_plot(_plots.units.means, layer)

    @shared_arguments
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
        """Find the word types whose mean vectors are nearest to a word's, by cosine.

        Args:
            {layer}
            words: The word to find neighbours for, or a list of words.
            by: One SQL expression that defines a word type, such as `"lower(word)"`. By default the
                word as it is written.
            k: How many neighbours to list for each word.
            min_count: Leave out neighbours that have fewer tokens than this.
            threshold: Round the values before averaging: to 1 above this threshold, to -1 below its
                negative, and to 0 in between.
            {where}

        Returns:
            A row for each neighbour, with the columns `query` (the word that you asked about),
            `word` (or the column of `by`), `cosine`, and the neighbour's number of tokens `n`.

        Example:
            ds.neighbours("u", ["the", "dog"], min_count=5)
        """
        from actstore.queries.analyses.neighbours import neighbours

        table = neighbours(self._data(), layer, words, by, k, min_count, threshold, where)
        title, label = f"Nearest neighbours in {layer}", table.column_names[1]
        return Result._of(table, _plots.words.lists, title, "query", label, "cosine")

    @shared_arguments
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
        """List the tokens at which each unit has its largest values, in context.

        Args:
            {layer}
            {units}
            k: How many tokens to list for each unit.
            smallest: List the smallest values instead.
            {where}
            {width}

        Returns:
            A row for each unit and token, with the columns `unit`, `token_id`, `value`, `word` and
            `context`.

        Example:
            ds.top_tokens("c", units=17, k=5)
        """
        from actstore.queries.analyses.tokens import top_tokens

        data = self._data()
        table = top_tokens(data, layer, units, k, smallest, where, width)
        title = f"Where {layer} is {'smallest' if smallest else 'largest'}"
        result = Result._of(table, _plots.words.lists, title, "unit", "context", "value")
        return with_labels(result, data, layer)

    @shared_arguments
    def nearest_tokens(
        self,
        layer: str,
        token_id: int | Iterable[int],
        *,
        k: int = 10,
        where: str | None = None,
        width: int = 5,
    ) -> Result:
        """Find the other tokens whose vectors are nearest to one token's, by cosine.

        Args:
            {layer}
            token_id: The id of the token to start from, or a list of ids.
            k: How many tokens to list for each id.
            {where}
            {width}

        Returns:
            A row for each token found, with the columns `query` (the id that you asked about),
            `token_id`, `cosine`, `word` and `context`.

        Example:
            ds.nearest_tokens("c", 120, k=5)
        """
        from actstore.queries.analyses.tokens import nearest_tokens

        table = nearest_tokens(self._data(), layer, token_id, k, where, width)
        title = f"Nearest tokens in {layer}"
        return Result._of(table, _plots.words.lists, title, "query", "context", "cosine")

    def trace(self, values: Names, *, where: str | None = None, sentences: int = 3) -> Result:
        """Follow units, or other numbers, word by word through a few sentences.

        Args:
            values: An SQL expression such as `"c[17]"`, or a list of them.
            where: An SQL condition over `tokens`. The first sentences in which any token matches it
                are shown whole.
            sentences: How many sentences to show.

        Returns:
            A row for each token, with the columns `document_id` (if the store has it),
            `sentence_id`, `token_id`, `word`, and one for each of the `values`.

        Example:
            ds.trace(["c[17]", "depth_vp"], where="word = 'that'").plot()
        """
        from actstore.queries.analyses.trace import trace

        data = self._data()
        table, keys, names = trace(data, values, where, sentences)
        return Result._of(table, _plots.words.trace, keys, {n: titled(data, n) for n in names})

    def highlight(self, value: str, *, where: str | None = None, sentences: int = 6) -> Result:
        """Show a few sentences with each token coloured by a unit, or by another number.

        Args:
            value: An SQL expression for the number, such as `"c[17]"`.
            where: An SQL condition over `tokens`. The first sentences in which any token matches it
                are shown whole.
            sentences: How many sentences to show.

        Returns:
            A result that prints as coloured text in terminals and notebooks. It has a row for each
            token, with the columns `document_id` (if the store has it), `sentence_id`, `token_id`,
            `word` and the value.

        Example:
            ds.highlight("c[17]", where="split = 'test'")
        """
        from actstore._results.highlight import Highlight
        from actstore.queries.analyses.trace import trace

        data = self._data()
        table, keys, names = trace(data, [value], where, sentences)
        return Highlight._of(table, _plots.words.trace, keys, {n: titled(data, n) for n in names})
