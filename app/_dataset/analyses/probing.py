"""What a linear model can read from a whole layer."""

from collections.abc import Iterable

from actstore._dataset.base import Base
from actstore._results.fitted import Probe
from actstore.common.aliases import Names, UnitNumbers
from actstore.common.docstrings import shared_arguments


class Probing(Base):
    @shared_arguments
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
        """Train [a linear probe](probing.md) on each layer, and test it beside baselines.

        Args:
            {layers}
            {target}
            model: The kind of probe: `"ridge"` (the default for numbers), `"linear"`, `"lasso"`,
                `"logistic"` (the default for classes) or `"mean_difference"`.
            penalty: The penalty of a logistic probe: `"l2"` (the default) or `"l1"`.
            alpha: The strength of the penalty, which is scikit-learn's `alpha`, or 1 / C. Give a
                number, a list to try, or `"auto"` to [tune it for each
                layer](probing.md#choosing-alpha). An L2 penalty has 1 by default.
            path: Instead of `alpha`, how many strengths to try. An L1 penalty tries 12 by default.
            standardise: Whether to scale each unit to variance 1 first.
            {units}
            {where}
            split: An SQL expression that gives `'train'`, `'dev'`, `'test'` or NULL for each token.
                By default the store's own split is used.
            group: SQL expressions for the groups of tokens that the intervals resample, instead of
                sentences. Unless you give `split`, a new split is drawn that keeps each group
                together.
            word: An SQL expression for a token's word type, which is all that the word baseline and
                the control task know. By default the word itself.
            control_task: Also train on a control task, in which each word type has a random label,
                and report the selectivity.
            seed: The seed for a split that is drawn, and for the control task's labels.
            tolerance: The solver stops once it is this close to the optimum, in relative terms.
            max_iter: The most steps that the solver may take: by default 10,000 for lasso and 300
                for logistic probes.
            k: Train [k-sparse probes](probing.md#k-sparse-probes), on only the k units that do best
                alone on the training split. Give a number or a list.
            metric: [How classes are scored](probing.md#scores): `"accuracy"` (the default),
                `"macro_f1"`, `"auroc"` or `"recall"`.
            fpr: The false-positive rate at which `"recall"` is measured. By default 0.01.

        Returns:
            A [`Probe`](#probe), with a row for each layer, `k` and alpha. Its main columns are the
            scores `train`, `dev` and `test`, the 95% interval `low` and `high` of `test`, the
            baselines `majority` and `word`, and `best`. [Scores](probing.md#scores) describes all
            of them.

        Example:
            probe = ds.probe("c,untrained_c", "depth_vp", alpha="auto")
        """
        from actstore.queries.analyses.probes.options import Options
        from actstore.queries.analyses.probes.probe import probe

        solver = model, penalty, alpha, path, standardise, tolerance, max_iter
        task = target, units, where, split, group, word, control_task, seed, k
        return Probe._holding(probe(self._data(), layers, *task, Options(*solver, metric, fpr)))
