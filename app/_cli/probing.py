"""The command `probe`, which also does the work of the methods of a `Probe`."""

from collections.abc import Callable
from typing import Any

import click

import actstore
from actstore._cli.analysis_command import analysis
from actstore._cli.options import (
    units,
)


def _alpha(text: str) -> float | str:
    return text if text == "auto" else float(text)


def _probe(
    dataset: "actstore.Dataset",
    opened: Callable[[str], "actstore.Dataset"],
    score: str | None,
    compare: str | None,
    direction: bool,
    **options: Any,
) -> "actstore.Result":
    """The probe's own table, or else what one of its methods gives."""
    scoring = {name: options.pop(f"score_{name}", None) for name in ("target", "where", "group")}
    is_plotted = click.get_current_context().params["plot"]
    if (direction and (score or compare or is_plotted)) or (any(scoring.values()) and not score):
        raise click.UsageError(
            "--direction goes with none of --score, --compare and --plot, and --score-target, "
            "--score-where and --score-group need --score."
        )
    other = None if score is None else opened(score)
    found = dataset.probe(**options)
    found = found if other is None else found.score(other, **scoring)
    if compare is not None:
        return found.compare(
            None if compare == "best" and "best" not in dataset.layers else compare
        )
    return found._weights() if direction else found


@analysis(
    click.argument("layers"),
    click.argument("target"),
    click.option(
        "--model",
        help="The kind of probe: `ridge`, `linear`, `lasso`, `logistic` or `mean_difference`.  "
        "[default: ridge for numbers, logistic for classes]",
    ),
    click.option("--penalty", help="The penalty of a logistic probe: `l2` or `l1`.  [default: l2]"),
    click.option(
        "--alpha",
        metavar="X",
        type=_alpha,
        multiple=True,
        help="The strength of the penalty (scikit-learn's alpha, or 1 / C), or `auto` to "
        "[tune it](probing.md#choosing-alpha). Repeat it to try several.",
    ),
    click.option(
        "--path",
        type=int,
        help="Instead of `--alpha`, how many strengths to try. An L1 penalty tries 12 by default.",
    ),
    click.option(
        "--standardise/--no-standardise",
        default=True,
        help="Whether to scale each unit to variance 1 first.",
    ),
    units,
    click.option(
        "--k",
        "-k",
        type=int,
        multiple=True,
        help="Use only the k units that do best alone on the training split. It can be repeated.",
    ),
    click.option(
        "--split",
        metavar="SQL",
        help="An expression that gives 'train', 'dev', 'test' or NULL for each token.  "
        "[default: the store's split]",
    ),
    click.option(
        "--group",
        metavar="SQL",
        multiple=True,
        help="An expression for the groups of tokens that intervals resample. Without `--split`, "
        "a new split is drawn that keeps each group together. It can be repeated.  "
        "[default: sentences]",
    ),
    click.option(
        "--word",
        metavar="SQL",
        help="An expression for a token's word type, which is all that the word baseline and the "
        "control task know.  [default: word]",
    ),
    click.option(
        "--control-task",
        is_flag=True,
        help="Also train on random labels of word types, and report the selectivity.",
    ),
    click.option(
        "--seed",
        default=0,
        help="The seed for a split that is drawn, and for the control task's labels.",
    ),
    click.option(
        "--tolerance",
        default=1e-6,
        help="The solver stops once it is this close to the optimum, in relative terms.",
    ),
    click.option(
        "--max-iter",
        type=int,
        help="The most steps that the solver may take.  "
        "[default: 10,000 for lasso, 300 for logistic]",
    ),
    click.option(
        "--metric",
        help="[How classes are scored](probing.md#scores): `accuracy`, `macro_f1`, `auroc` or "
        "`recall`.  [default: accuracy]",
    ),
    click.option(
        "--fpr",
        type=float,
        help="The false-positive rate at which `recall` is measured.  [default: 0.01]",
    ),
    click.option(
        "--score", metavar="STORE", help="Print the probes' scores on this other store instead."
    ),
    click.option(
        "--score-target",
        metavar="SQL",
        help="The target in the store of `--score`.  [default: TARGET]",
    ),
    click.option(
        "--score-where",
        metavar="SQL",
        help="In the store of `--score`, use only the tokens that match this condition.",
    ),
    click.option(
        "--score-group",
        metavar="SQL",
        multiple=True,
        help="In the store of `--score`, the groups of tokens that intervals resample. It can be "
        "repeated.",
    ),
    click.option(
        "--compare",
        metavar="LAYER",
        help="Print paired tests of each layer against this layer instead, or against `best`.",
    ),
    click.option(
        "--direction", is_flag=True, help="Print the best probe's `weight` for each `unit` instead."
    ),
    answer=_probe,
)
def probe() -> None:
    """Train a linear probe on each layer, beside baselines.

    LAYERS are names or globs, separated by commas. TARGET is the SQL expression over `tokens` that
    [the probes](probing.md) learn to predict.

    \b
      actstore probe run.acts 'block*' pos --alpha auto --control-task
    """
