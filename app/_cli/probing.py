"""The command `probe`, which also does the work of the methods of a `Probe`."""

from collections.abc import Callable
from typing import Any

import click

import actstore
from actstore._cli.analysis_command import analysis, group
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
    click.option("--model", help="ridge, linear, lasso, logistic or mean_difference."),
    click.option("--penalty", help="Of logistic: l2 or l1."),
    click.option(
        "--alpha",
        metavar="X",
        type=_alpha,
        multiple=True,
        help="The penalty's strength, 1 / C; or auto to tune it.",
    ),
    click.option("--path", type=int, help="Try this many alphas."),
    click.option("--standardise/--no-standardise", default=True, help="Scale units to variance 1."),
    units,
    click.option("--k", "-k", type=int, multiple=True, help="Use only the best k units."),
    click.option("--split", metavar="SQL", help="train, dev or test.  [default: the store's]"),
    group,
    click.option("--word", metavar="SQL", help="For the word baseline.  [default: word]"),
    click.option("--control-task", is_flag=True, help="Also probe for random labels of words."),
    click.option("--seed", default=0, help="For those labels, and for a drawn split."),
    click.option("--tolerance", default=1e-6, help="Of the objective, relative."),
    click.option("--max-iter", type=int, help="The most steps for one fit."),
    click.option("--metric", help="Of classes: accuracy, macro_f1, auroc or recall."),
    click.option("--fpr", type=float, help="The false-positive rate of recall.  [default: 0.01]"),
    click.option("--score", metavar="STORE", help="Print the scores on this other store."),
    click.option("--score-target", metavar="SQL", help="Its target, if that differs."),
    click.option("--score-where", metavar="SQL", help="Only its tokens that fit."),
    click.option("--score-group", metavar="SQL", multiple=True, help="What stays together there."),
    click.option("--compare", metavar="LAYER", help="Print paired tests against it, or `best`."),
    click.option("--direction", is_flag=True, help="Print the best probe's weight for each unit."),
    answer=_probe,
)
def probe() -> None:
    """Train a linear probe on each layer, beside baselines."""
