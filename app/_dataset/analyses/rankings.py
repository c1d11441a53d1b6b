"""Which units go with a target, and whether the model needs them."""

from collections.abc import Iterable
from typing import Any

from actstore import _plots
from actstore._dataset.base import Base
from actstore._results.result import Result, models_of
from actstore._results.unit_labels import titled, with_labels
from actstore.common.aliases import Names


class Rankings(Base):
    def correlate(
        self, layer: str, target: str, *, where: str | None = None, by: Names | None = None
    ) -> Result:
        """Pearson's r of every unit with `target`: the columns `by`, unit, r and n.

        r is NULL where either side is constant; n counts the tokens that have both a value and a
        target. For intervals, controls and several layers, see `rank`.
        """
        from actstore.queries.analyses import aggregates, dominance

        data = self._data()
        result = Result(aggregates.correlate(data, layer, target, where, by))
        dominance.check_where(data, layer, where)
        return with_labels(result._with_plot(_plots.units.correlations, layer, target), data, layer)

    def rank(
        self,
        layers: Names,
        target: Names,
        *,
        method: str | None = None,
        where: str | None = None,
        control: Names | None = None,
        held_out: str | None = None,
        group: Names | None = None,
        bins: int | None = None,
        top: int | None = None,
        threshold: float | None = None,
        by: Names | None = None,
        per_layer: bool = False,
        min_count: int = 0,
        significance: bool = False,
        l1: float | None = None,
        l2: float | None = None,
    ) -> Result:
        """Units, best first for each target: target, method, layer, unit, score, low, high, n.

        `method` is pearson (the default for numbers), mean_difference (for classes), auroc,
        overlap, or the precision, recall or f1 of being above `threshold`, by default 0. `control`
        makes r partial. Tokens that fit `held_out` are not ranked on, and are scored in separate
        columns. The 95% interval resamples sentences, or each `group`, and so does the test by
        which `significance` adds p and Benjamini and Hochberg's q. `by` ranks within each of its
        groups, and `per_layer` keeps the `top` of each layer. Classes and groups with fewer than
        `min_count` tokens are left out. A numeric column may be among `layers`.

        The method lca ranks by the weights of one probe, with the penalties `l1` and `l2`.
        """
        from actstore.queries.analyses.column_layer import layers_or_columns
        from actstore.queries.analyses.ranking import Options, rank
        from actstore.queries.sql.parse.arguments import listed

        data, controlled = self._data(), bool(listed(control))
        sources, scoring = layers_or_columns(data, layers), (method, where, control, held_out)
        options = *scoring, group, bins, top, threshold, by, per_layer, min_count, significance
        table = rank(data, sources, target, Options(*options, l1, l2))
        result = Result._of(table, _plots.units.ranking, controlled)
        if per_layer and len(sources) > 1:
            models = models_of(source.layer for source in sources)
            result._with_plot(_plots.units.best_of_layers, controlled, models)
        return with_labels(result, data, layers)

    def rank_labels(
        self,
        layer: str,
        unit: int,
        *,
        by: Names | None = None,
        threshold: float = 0,
        k: int = 3,
        where: str | None = None,
    ) -> Result:
        """The labels that go best with one unit's firing, with their precision, recall and F1.

        Labels are the values of the tokens' columns and the labels of spans, or else the values
        of `by`. Each of these sources gives its best `k`. A unit fires above `threshold`.
        """
        from actstore.queries.analyses.feature_labels import rank_labels

        data = self._data()
        table = rank_labels(data, layer, unit, by, threshold, k, where)
        return Result._of(table, _plots.units.predictors, titled(data, f"{layer}[{unit}]"))

    def ablate(
        self,
        model: Any,
        ranking: Any,
        *,
        k: int | Iterable[int] | None = None,
        draws: int = 5,
        by: Names | None = None,
        where: str | None = None,
        group: Names | None = None,
        seed: int = 0,
        progress: bool = True,
        **options: Any,
    ) -> Result:
        """The mean change in surprisal when the first `k` units of a ranking are ablated.

        `ranking` is what `rank` returns, or any table or file with layer and unit, best first.
        `model` made those layers. For each k, by default 1, 4 and 16, as many other units are
        ablated in each of `draws` random controls. The tokens that fit `where` are scored, in the
        groups of `by`. `options` are those of `capture`, such as `ablate_to` and `edit_where`.
        Nothing is stored.
        """
        from actstore._dataset.capturing import tokens_where
        from actstore.ingest.corpus.files.user_tables import as_table
        from actstore.ingest.trials import Trials
        from actstore.queries.analyses.ablation import Surprisals, ablation

        data = self._data()

        def load(layers: list[str]) -> Surprisals:
            return Trials(data.store, model, layers, options, tokens_where, progress).surprisals

        table = ablation(data, as_table(ranking, "ranking"), load, k, draws, seed, by, where, group)
        return Result._of(table, _plots.ablation.changes)
