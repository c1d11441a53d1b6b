"""The analyses of a `Dataset`. Each is imported when it is first used."""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from actstore import _plots
from actstore._results.fitted import Probe, Projection
from actstore._results.result import Result, models_of
from actstore._results.unit_labels import titled, with_labels
from actstore.common.aliases import Names, UnitNumbers
from actstore.common.errors import ActstoreError

if TYPE_CHECKING:
    from actstore.queries.data import Data


class Analyses:
    """Targets, `by`, `where` and the like are SQL expressions over `tokens`.

    `layers` may be a name, a glob or a list of them. Each result has a `plot`.
    """

    def _data(self) -> "Data":
        raise NotImplementedError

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
        from actstore._dataset.changes import tokens_where
        from actstore.ingest.corpus.files.user_tables import as_table
        from actstore.ingest.trials import Trials
        from actstore.queries.analyses.ablation import Surprisals, ablation

        data = self._data()

        def load(layers: list[str]) -> Surprisals:
            return Trials(data.store, model, layers, options, tokens_where, progress).surprisals

        table = ablation(data, as_table(ranking, "ranking"), load, k, draws, seed, by, where, group)
        return Result._of(table, _plots.ablation.changes)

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

    def probe(
        self,
        layers: Names,
        target: str,
        *,
        model: str | None = None,
        penalty: str | None = None,
        alpha: float | Iterable[float] | str | None = None,
        path: int | None = None,
        standardise: bool = True,
        units: UnitNumbers = None,
        where: str | None = None,
        split: str | None = None,
        group: Names | None = None,
        word: str | None = None,
        control_task: bool = False,
        seed: int = 0,
        tolerance: float = 1e-6,
        max_iter: int | None = None,
        k: int | Iterable[int] | None = None,
        metric: str | None = None,
        fpr: float | None = None,
    ) -> Probe:
        """Train a linear probe on each layer, and score it beside baselines on held-out tokens.

        `model` is ridge (the default for numbers), linear, lasso, logistic (for the rest) with the
        `penalty` l2 or l1, or mean_difference. `alpha` is scikit-learn's, or 1 / C; "auto" tunes
        it for each layer, and `path` tries that many. Classes are scored by the `metric` accuracy,
        macro_f1, auroc, or recall at the false-positive rate `fpr`. The store's split is used,
        unless you give a `split` or a `group` to draw one by. With `k`, a probe gets only the k
        units that do best alone on the training split.
        """
        from actstore.queries.analyses.probes.options import Options
        from actstore.queries.analyses.probes.probe import probe

        solver = model, penalty, alpha, path, standardise, tolerance, max_iter
        task = target, units, where, split, group, word, control_task, seed, k
        return Probe._holding(probe(self._data(), layers, *task, Options(*solver, metric, fpr)))

    def histogram(
        self,
        layers: Names,
        units: UnitNumbers = None,
        *,
        by: Names | None = None,
        where: str | None = None,
        bins: int = 50,
        range: tuple[float, float] | None = None,
    ) -> Result:
        """Counts in equal bins, for each layer or each of `units`: `by`, low, high, n and share."""
        from actstore.queries.analyses.distributions import histogram

        data = self._data()
        table = histogram(data, layers, units, by, where, bins, range)
        return with_labels(Result._of(table, _plots.distributions.histograms), data, layers)

    def quantisation(
        self,
        layers: Names,
        units: UnitNumbers = None,
        *,
        levels: Sequence[float] = (-1, 0, 1),
        tolerance: float = 0.1,
        by: Names | None = None,
        where: str | None = None,
    ) -> Result:
        """The share of values within `tolerance` of each level, and the total over levels."""
        from actstore.queries.analyses.distributions import quantisation

        data = self._data()
        table = quantisation(data, layers, levels, tolerance, units, by, where)
        result = Result._of(table, _plots.distributions.quantisation, tolerance)
        return with_labels(result, data, layers)

    def dead_units(
        self,
        layers: Names,
        *,
        threshold: float = 0,
        max_rate: float = 0,
        signed: bool = False,
        where: str | None = None,
    ) -> Result:
        """The units that are active on at most `max_rate` of the tokens: active, n and rate.

        A unit is active where its size is above `threshold`; with `signed`, where its value is.
        """
        from actstore.queries.analyses.distributions import dead_units

        data = self._data()
        table = dead_units(data, layers, threshold, max_rate, signed, where)
        widths = {layer.name: layer.spec.units for layer in data.layers(layers)}
        return with_labels(Result._of(table, _plots.units.dead, widths), data, layers)

    def outliers(
        self, layers: Names, *, k: int = 10, where: str | None = None, width: int = 5
    ) -> Result:
        """The longest vectors in context: norm, its ratio to the median, and their largest unit."""
        from actstore.queries.analyses.tokens import outliers

        data = self._data()
        table = outliers(data, layers, k, where, width)
        result = Result._of(table, _plots.words.lists, "Outliers", "layer", "context", "norm")
        return with_labels(result, data, layers)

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

    def pca(
        self,
        layer: str,
        components: int | None = None,
        *,
        units: UnitNumbers = None,
        by: Names | None = None,
        min_count: int = 1,
        first: int | None = None,
        where: str | None = None,
    ) -> Projection:
        """Exact principal components, 10 by default: variance, share, cumulative and axis.

        With `by` they are those of the groups' means, which `first` reduces beforehand to that
        many components of all the tokens.
        """
        from actstore.queries.analyses.projection import pca

        data = self._data()
        found = pca(data, layer, components, units, by, min_count, first, where)
        result = Projection._of(found.table(), _plots.layers.scree, layer)
        result._components, result._data, result._where = found, data, where
        return result

    def tsne(
        self,
        layer: str,
        *,
        colour: str | None = None,
        label: str | None = None,
        by: Names | None = None,
        min_count: int = 1,
        where: str | None = None,
        sample: int = 2000,
        perplexity: float = 30,
        seed: int = 0,
    ) -> Result:
        """scikit-learn's t-SNE of a seeded sample of tokens: token_id, label, colour, x and y.

        With `by`, the points are instead the means of all groups with `min_count` tokens or more.
        """
        from actstore.queries.analyses import projection

        data, place = self._data(), functools.partial(projection.tsne, perplexity, seed)
        source = data.units(layer)
        if groups := projection.group_means(data, source, by, min_count, where):
            if label is not None:
                raise ActstoreError("Groups are labelled by their keys. Leave `label` out.")
            table, *shown = projection.group_points(data, groups, place, colour)
        else:
            table, *shown = projection.token_points(
                data, source, place, where, label, colour, sample, seed
            )
        return Result._of(table, _plots.words.points, f"t-SNE of {layer}", *shown)

    def cka(
        self,
        layers: Names,
        others: Names | None = None,
        *,
        where: str | None = None,
        debiased: bool = False,
    ) -> Result:
        """Linear CKA of each of `layers` with each of `others`, by default with each other.

        The usual estimate is too high unless tokens far outnumber units. With `debiased`, the
        column cka is without that bias, and the usual one follows as `biased`.
        """
        from actstore.queries.analyses.similarity import cka

        table = cka(self._data(), layers, others, where, debiased)
        title = "Debiased linear CKA" if debiased else "Linear CKA"
        return Result._of(table, _plots.layers.similarity, title)

    def svcca(
        self,
        layers: Names,
        others: Names | None = None,
        *,
        where: str | None = None,
        variance: float = 0.99,
    ) -> Result:
        """The mean canonical correlation of each of `layers` with each of `others`, as in `cka`.

        Each layer is first reduced to the principal components that hold this share of `variance`.
        """
        from actstore.queries.analyses.similarity import svcca

        table = svcca(self._data(), layers, others, where, variance)
        return Result._of(table, _plots.layers.similarity, "SVCCA")

    def match_units(
        self,
        layer: str,
        other: str,
        *,
        where: str | None = None,
        one_to_one: bool = False,
        held_out: str | None = None,
        group: Names | None = None,
    ) -> Result:
        """For each unit of `layer`, the unit of `other` with the largest |r|: unit, match, r, n.

        With `one_to_one`, no two share a match, and the sum of |r| is largest. Tokens that fit
        `held_out` are not matched on, and give each pair its held_out_r.
        """
        from actstore.queries.analyses.similarity import match_units

        data = self._data()
        table = match_units(data, layer, other, where, one_to_one, held_out, group)
        result = Result._of(table, _plots.units.matches, layer, other)
        return with_labels(with_labels(result, data, layer), data, other, "match")

    def profile(
        self, value: str, target: str, *, where: str | None = None, bins: int = 30
    ) -> Result:
        """A value such as c[17] at each value of `target`: n, mean, sd, q1, median and q3.

        A numeric target with more than `bins` values is cut into bins, shown by their means.
        """
        from actstore.queries.analyses.profile import profile

        data = self._data()
        table = profile(data, value, target, where, bins)
        return Result._of(table, _plots.distributions.profile, titled(data, value))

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
