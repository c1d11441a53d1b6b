"""The commands that analyse layers."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import click

import actstore
from actstore._cli.options import (
    ablation_options,
    cli,
    loading_options,
    memory_limit,
    output_options,
    pairs,
    scheduler,
    together,
    units,
    where,
)

group = click.option(
    "--group", metavar="SQL", multiple=True, help="Tokens that stay together.  [default: sentences]"
)


def analysis(
    *specific: Callable[[Any], Any], answer: Callable[..., Any] | None = None
) -> Callable[[Any], click.Command]:
    """A command that prints the result of the method of the decorated function's name.

    `answer` takes that method's place, and first gets the store and a function that opens others.
    """

    def command(described: Any) -> click.Command:
        @functools.wraps(described)
        def run(store: str, plot: str | None, memory_limit: str | None, **options: Any) -> None:
            from actstore._results.formats import write

            output = {name: options.pop(name) for name in ("format", "raw", "max_rows")}
            given = {name: value for name, value in options.items() if value != ()}
            opened = functools.partial(actstore.open, memory_limit=memory_limit)
            if answer is None:
                result = getattr(opened(store), described.__name__)(**given)
            else:
                result = answer(opened(store), opened, **given)
            write(result, sys.stdout.buffer, **output)
            if plot is not None:
                result.plot(plot)

        return cli.command()(
            together(
                click.argument("store"),
                *specific,
                where,
                click.option("--plot", metavar="FILE", help="Also draw it, as PNG, PDF or SVG."),
                output_options,
                memory_limit,
                scheduler,
            )(run)
        )

    return command


@analysis(
    click.argument("layers"),
    click.argument("target", nargs=-1, required=True),
    click.option(
        "--method", help="pearson, mean_difference, auroc, overlap, precision, recall, f1, lca."
    ),
    click.option("--control", metavar="SQL", multiple=True, help="Partial r, given this."),
    click.option("--held-out", metavar="SQL", help="Score these tokens, and rank on the rest."),
    group,
    click.option("--bins", type=int, help="For auroc and overlap."),
    click.option("--threshold", type=float, help="A unit fires above this.  [default: 0]"),
    click.option("--top", type=int, help="Keep this many units for each target."),
    click.option("--per-layer", is_flag=True, help="Keep that many of each layer."),
    click.option("--by", metavar="SQL", multiple=True, help="Rank within each of its groups."),
    click.option("--min-count", default=0, help="Leave out rarer classes and groups."),
    click.option("--significance", is_flag=True, help="Add p, and q for the number of units."),
    click.option("--l1", type=float, help="A penalty of lca.  [default: 0.001]"),
    click.option("--l2", type=float, help="Its other one.  [default: 0.001]"),
)
def rank() -> None:
    """Rank the units of some layers against SQL targets."""


@analysis(
    click.argument("ranking"),
    click.option("--model", required=True, help="The one that made the ranked layers."),
    click.option("--k", "-k", type=int, multiple=True, help="Ablate so many.  [default: 1, 4, 16]"),
    click.option("--draws", default=5, help="Of as many random units, for each k."),
    click.option("--seed", default=0, help="For those draws."),
    click.option("--by", metavar="SQL", multiple=True, help="The groups of tokens to report."),
    group,
    ablation_options,
    click.option("--pll-word-l2r", is_flag=True, help="Score a masked model."),
    click.option(
        "--sae",
        multiple=True,
        metavar="NAME=PATH",
        callback=lambda context, parameter, given: dict(pairs(given, "--sae")),
        help="That of a ranked layer, if it is not found.",
    ),
    click.option("--batch-tokens", type=int, help="The most pieces in a batch."),
    loading_options,
)
def ablate() -> None:
    """Ablate the best units in a file from `rank`, and random ones, and compare surprisal."""


@analysis(
    click.argument("layer"),
    click.argument("unit", type=int),
    click.option("--by", metavar="SQL", multiple=True, help="Instead of all columns and spans."),
    click.option("--threshold", default=0.0, help="A unit fires above this."),
    click.option("--k", "-k", default=3, help="Labels from each column."),
)
def rank_labels() -> None:
    """Find the labels that go with one unit's firing."""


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


@analysis(
    click.argument("layer"),
    click.argument("words", nargs=-1, required=True),
    click.option("--by", metavar="SQL", help="What counts as one word type.  [default: word]"),
    click.option("--k", "-k", default=10, help="Neighbours of each word."),
    click.option("--min-count", default=1, help="Leave out rarer words."),
    click.option("--threshold", type=float, help="Count values beyond it as 1 or -1, others as 0."),
)
def neighbours() -> None:
    """Find the word types with the nearest mean vectors."""


@analysis(
    click.argument("layer"),
    units,
    click.option("--k", "-k", default=10, help="Tokens for each unit."),
    click.option("--smallest", is_flag=True, help="Instead of the largest."),
    click.option("--width", default=5, help="Words of context on either side."),
)
def top_tokens() -> None:
    """Show where units are most active, in context."""


pairs_of_layers = together(click.argument("layers"), click.argument("others", required=False))


@analysis(
    pairs_of_layers,
    click.option("--debiased", is_flag=True, help="Without the bias that few tokens cause."),
)
def cka() -> None:
    """Compare layers by linear centred kernel alignment."""


@analysis(
    pairs_of_layers,
    click.option("--variance", default=0.99, help="The share of each layer's that is kept."),
)
def svcca() -> None:
    """Compare layers by their canonical correlations."""


@analysis(
    click.argument("layer"),
    click.argument("other"),
    click.option("--one-to-one", is_flag=True, help="Let no two units share a match."),
    click.option("--held-out", metavar="SQL", help="Score these tokens, and match on the rest."),
    group,
)
def match_units() -> None:
    """Pair units with those of another layer, by correlation."""
