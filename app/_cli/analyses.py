"""The commands that analyse layers."""

import click

from actstore._cli.analysis_command import analysis, group
from actstore._cli.model_options import ablation_options, loading_options
from actstore._cli.options import (
    pairs,
    together,
    units,
)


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
