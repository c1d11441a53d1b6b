"""Which units go with a target, and whether the model needs them."""

from collections.abc import Iterable
from typing import Any

from actstore import _plots
from actstore._dataset.base import Base
from actstore._results.result import Result, models_of
from actstore._results.unit_labels import titled, with_labels
from actstore.common.aliases import Names
from actstore.common.docstrings import shared_arguments


class Rankings(Base):
    @shared_arguments
    def correlate(
        self, layer: str, target: str, *, where: str | None = None, by: Names | None = None
    ) -> Result:
        """Correlate every unit of a layer with a target, by Pearson's r.

        For confidence intervals, controls or several layers at once, use [`rank`](#datasetrank).

        Args:
            {layer}
            {target}
            {where}
            {by}

        Returns:
            A row for each group and unit, with the columns of `by`, then `unit`, `r` and `n`. `r`
            is NULL if the unit or the target is constant. `n` counts the tokens that have both a
            value and a target.

        Example:
            ds.correlate("c", "depth_vp", by="split")
        """
        from actstore.queries.analyses import aggregates, dominance

        data = self._data()
        result = Result(aggregates.correlate(data, layer, target, where, by))
        dominance.check_where(data, layer, where)
        return with_labels(result._with_plot(_plots.units.correlations, layer, target), data, layer)

    @shared_arguments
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
        """[Rank units](ranking.md) by how well each one tracks a target.

        Args:
            layers: Names of layers or globs, in a list or separated by commas. You can also name a
                numeric column, which is ranked like a layer of one unit.
            target: An SQL expression over `tokens`, or a list of them. Each target gets its own
                ranking, and is evaluated before `where`.
            method: How units are scored: `"pearson"` (the default for numbers and conditions),
                `"mean_difference"` (the default for text), `"auroc"`, `"overlap"`, `"precision"`,
                `"recall"`, `"f1"`, or `"lca"` for [Linear Correlation
                Analysis](ranking.md#linear-correlation-analysis).
            {where}
            control: SQL expressions whose effect is removed, which makes r a partial correlation.
            held_out: An SQL condition for a held-out set. Units are ranked without those tokens,
                and then scored on them separately.
            group: SQL expressions for the groups of tokens that the intervals and tests resample,
                such as `"document_id"`. By default they resample sentences.
            bins: The number of bins for `"auroc"` (256 by default) and `"overlap"` (32).
            top: How many units to keep for each target or class. By default all of them.
            threshold: For `"precision"`, `"recall"` and `"f1"`, the value above which a unit fires.
                By default 0.
            by: SQL expressions that divide the tokens into groups, each with its own ranking.
            per_layer: Keep the `top` units of each layer, instead of all layers together.
            min_count: Leave out classes and groups that have fewer tokens than this.
            significance: Add [a p-value](ranking.md#is-it-more-than-chance) `p`, and its
                Benjamini-Hochberg correction `q`.
            l1: The L1 penalty of the probe that `"lca"` fits. By default 0.001.
            l2: The L2 penalty of the probe that `"lca"` fits. By default 0.001.

        Returns:
            A row for each unit, best first, with the columns of `by`, then `target`, `method`,
            `layer`, `unit`, `score`, its 95% interval `low` and `high`, and the number of tokens
            `n`. The methods with bins add `tolerance`, and those with a threshold add `precision`,
            `recall` and `fires`. `held_out` adds `held_out_score` and more columns with that
            prefix.

        Example:
            ds.rank("c,u", "depth_vp", held_out="split = 'test'", top=5)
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

    @shared_arguments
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
        """Find [the labels](ranking.md#the-labels-of-a-feature) on which one unit fires.

        Args:
            {layer}
            unit: The number of the unit, counting from 0.
            by: SQL expressions whose values are the labels to try. By default it tries the values
                of the tokens' columns, and the labels of spans.
            threshold: The value above which the unit fires.
            k: How many labels to keep from each column or expression, and from the spans.
            {where}

        Returns:
            A row for each label, with the columns `source` (where the label comes from), `label`,
            `target` (the label as SQL), `precision`, `recall`, `f1`, `baseline` (the share of all
            tokens that have the label), `both` (how many tokens have it and fire) and `n` (how many
            have it).

        Example:
            ds.rank_labels("u", 3, threshold=0.5)
        """
        from actstore.queries.analyses.feature_labels import rank_labels

        data = self._data()
        table = rank_labels(data, layer, unit, by, threshold, k, where)
        result = Result._of(table, _plots.units.predictors, titled(data, f"{layer}[{unit}]"))
        result._hidden = ("target",)
        return result

    @shared_arguments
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
        """Ablate the best units of a ranking, and measure the change in the model's surprisal.

        [The same number of random units](edits.md#the-best-units-against-random-ones) is ablated as
        a control. Nothing is stored.

        Args:
            model: The model that the ranked layers were captured from: its name, its folder or the
                module.
            ranking: A result of [`rank`](#datasetrank), or any table or file with the columns
                `layer` and `unit`, best first.
            k: How many of the best units to ablate, as a number or a list. By default 1, 4 and 16.
            draws: How many sets of random units to ablate for each `k`.
            by: SQL expressions that divide the scored tokens into groups, each reported separately.
            where: An SQL condition over `tokens`. Only the tokens that match it are scored.
            group: SQL expressions for the groups of tokens that the intervals resample. By default
                they resample sentences.
            seed: The seed for drawing the random units.
            {progress}
            **options: The options of [`capture`](#datasetcapture) that say how the model is loaded,
                reads the text, is edited and is scored, such as `device`, `bos`, `ablate_to`,
                `edit_where` and `pll_word_l2r`.

        Returns:
            A row for each group and `k`, with the columns of `by`, then `k`, the number of tokens
            `n`, the unedited mean `surprisal`, its `change`, and the 95% interval `low` and `high`.
            For the random units, `random` is the mean change, `random_low` and `random_high` are
            its interval, and `random_max` is the largest change.

        Example:
            ds.ablate("actstore-demo/model", ds.rank("c", "depth_vp"), k=4, where="split = 'test'")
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
