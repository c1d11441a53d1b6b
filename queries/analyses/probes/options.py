"""Checking a probe's options, and choosing the model that they leave open."""

from typing import Any, NamedTuple

import pyarrow as pa

from actstore.common.errors import ActstoreError, positive, unknown, warn, whole_number
from actstore.queries.analyses.classes import labels_of
from actstore.queries.analyses.probes.fit import PATH_STEPS, Settings
from actstore.queries.analyses.probes.metrics import OF_CLASSES, Metric
from actstore.queries.selection.targets import is_number
from actstore.queries.selection.tokens import Tokens
from actstore.queries.sql.parse.arguments import listed

PENALTIES: dict[str, list[str | None]] = {
    "linear": [None],
    "ridge": ["l2"],
    "lasso": ["l1"],
    "logistic": ["l2", "l1"],
    "mean_difference": [None],
}
MAX_ITER = {"lasso": 10_000, "logistic": 300}
FEW_LABELS = 10  # so few whole numbers may stand for classes


class Options(NamedTuple):
    """As the user gave them."""

    model: str | None
    penalty: str | None
    alpha: Any
    path: int | None
    standardise: bool
    tolerance: float
    max_iter: int | None
    metric: str | None
    fpr: float | None

    def model_for(self, name: str, tokens: Tokens, is_label: bool) -> str:
        """The model for tokens with the column "target", which may be the label of whole texts."""
        target = tokens.empty.values["target"]
        if self.model:
            return self.model
        if not is_number(target) or self.metric in OF_CLASSES or self.fpr is not None:
            return "logistic"
        if self.metric is not None or not (is_label or pa.types.is_integer(target.type)):
            return "ridge"
        most = FEW_LABELS if is_label else 2
        values = labels_of(tokens, "target", most).to_pylist()
        # pandas makes floats of whole numbers if one is missing.
        if 2 <= len(values) <= most and all(value % 1 == 0 for value in values):
            if is_label and len(values) == 2:
                return "logistic"
            warn(
                f"{name} is always {', '.join(map(str, values[:-1]))} or {values[-1]}, and as a "
                "number it is regressed. To classify it, give model='logistic' (--model); "
                "model='ridge' ends this warning."
            )
        return "ridge"

    def settings(self, model: str) -> Settings:
        if model not in PENALTIES:
            raise unknown("model", model, PENALTIES)
        if self.penalty not in (None, *PENALTIES[model]):
            raise ActstoreError(
                f"The model {model} has no penalty {self.penalty!r}. Regressions are linear, ridge "
                "(l2) and lasso (l1), and logistic takes l1 or l2."
            )
        penalty, alpha, path = self.penalty or PENALTIES[model][0], self.alpha, self.path
        if (alpha is not None) + (path is not None) > (penalty is not None):
            raise ActstoreError(
                "Give either `alpha` or `path`, and neither for the models linear and "
                "mean_difference."
            )
        given = listed(alpha)
        if any(isinstance(each, str) for each in given) and given != ["auto"]:
            raise ActstoreError(f"alpha is {alpha!r:.60}. Give numbers above 0, or 'auto' alone.")
        is_tuned, is_default = given == ["auto"], alpha is None and path is None
        if alpha is not None and not is_tuned:
            alphas = sorted({positive("alpha", each) for each in given or [alpha]}, reverse=True)
        else:
            alphas = [0.0] if penalty is None else [1.0] if penalty == "l2" and is_default else []
        most = MAX_ITER.get(model, 1) if self.max_iter is None else self.max_iter
        return Settings(
            model,
            penalty,
            tuple(alphas),
            PATH_STEPS if path is None else whole_number("path", path, 2, 1000),
            bool(self.standardise),
            positive("tolerance", self.tolerance),
            whole_number("max_iter", most, 1),
            is_tuned,
            is_default,
        )

    def metric_for(self, settings: Settings) -> Metric:
        names = OF_CLASSES if settings.has_classes else ("r2",)
        name = self.metric or (names[0] if self.fpr is None else "recall")
        if name not in names:
            raise unknown(f"metric for the model {settings.model}:", name, names)
        if self.fpr is None:
            return Metric(name)
        if name != "recall" or positive("fpr", self.fpr) >= 1:
            raise ActstoreError(
                "`fpr` is the false-positive rate at which the metric recall is read. Give a "
                "share such as 0.01, and no other metric."
            )
        return Metric(name, float(self.fpr))
