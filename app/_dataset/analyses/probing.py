"""What a linear model can read from a whole layer."""

from collections.abc import Iterable

from actstore._dataset.base import Base
from actstore._results.fitted import Probe
from actstore.common.aliases import Names, UnitNumbers


class Probing(Base):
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
