"""The commands that analyse layers."""

import click

from actstore._cli.analysis_command import analysis, group
from actstore._cli.model_options import ablation_options, batch_tokens, loading_options
from actstore._cli.options import (
    pairs,
    together,
    units,
)


@analysis(
    click.argument("layers"),
    click.argument("target", nargs=-1, required=True),
    click.option(
        "--method",
        help="How units are scored: `pearson`, `mean_difference`, `auroc`, `overlap`, "
        "`precision`, `recall`, `f1` or [`lca`](ranking.md#linear-correlation-analysis).  "
        "[default: pearson, or mean_difference for text]",
    ),
    click.option(
        "--control",
        metavar="SQL",
        multiple=True,
        help="Remove the effect of this expression, which makes r a partial correlation. It can "
        "be repeated.",
    ),
    click.option(
        "--held-out",
        metavar="SQL",
        help="Rank without the tokens that match this condition, and then score the units on them.",
    ),
    group,
    click.option(
        "--bins", type=int, help="The number of bins.  [default: 256 for auroc, 32 for overlap]"
    ),
    click.option(
        "--threshold",
        type=float,
        help="For `precision`, `recall` and `f1`, the value above which a unit fires.  "
        "[default: 0]",
    ),
    click.option(
        "--top", type=int, help="How many units to keep for each target or class.  [default: all]"
    ),
    click.option(
        "--per-layer",
        is_flag=True,
        help="Keep the `--top` units of each layer, instead of all layers together.",
    ),
    click.option(
        "--by",
        metavar="SQL",
        multiple=True,
        help="Make a ranking for each value of this expression. It can be repeated.",
    ),
    click.option(
        "--min-count",
        default=0,
        help="Leave out classes and groups that have fewer tokens than this.",
    ),
    click.option(
        "--significance",
        is_flag=True,
        help="Add [a p-value](ranking.md#is-it-more-than-chance) `p`, and its Benjamini-Hochberg "
        "correction `q`.",
    ),
    click.option("--l1", type=float, help="The L1 penalty of `lca`.  [default: 0.001]"),
    click.option("--l2", type=float, help="The L2 penalty of `lca`.  [default: 0.001]"),
)
def rank() -> None:
    """Rank units by how well each one tracks a target.

    LAYERS are names or globs, separated by commas. Each TARGET is an SQL expression over `tokens`,
    and gets [its own ranking](ranking.md).

    \b
      actstore rank run.acts 'block*' "pos = 'NOUN'" --method auroc --top 5
    """


@analysis(
    click.argument("ranking"),
    click.option(
        "--model", required=True, help="The model that the ranked layers were captured from."
    ),
    click.option(
        "--k",
        "-k",
        type=int,
        multiple=True,
        help="How many of the best units to ablate. It can be repeated.  [default: 1, 4 and 16]",
    ),
    click.option("--draws", default=5, help="How many sets of random units to ablate for each k."),
    click.option("--seed", default=0, help="The seed for drawing the random units."),
    click.option(
        "--by",
        metavar="SQL",
        multiple=True,
        help="Report each value of this expression separately. It can be repeated.",
    ),
    group,
    ablation_options,
    click.option(
        "--pll-word-l2r",
        is_flag=True,
        help="Score a masked model, by [pseudo-log-likelihood](surprisal.md#masked-models).",
    ),
    click.option(
        "--sae",
        multiple=True,
        metavar="NAME=PATH",
        callback=lambda context, parameter, given: dict(pairs(given, "--sae")),
        help="The SAE that made the ranked layer NAME, if it is not found automatically.",
    ),
    batch_tokens,
    loading_options,
)
def ablate() -> None:
    """Ablate the best units, and measure the change in surprisal.

    RANKING is a file from `actstore rank --format csv`. [The same number of random
    units](edits.md#the-best-units-against-random-ones) is ablated as a control. `--where` chooses
    the tokens that are scored, and nothing is stored.

    \b
      actstore ablate run.acts best.csv --model distilbert/distilgpt2 -k 4 -k 64
    """


@analysis(
    click.argument("layer"),
    click.argument("unit", type=int),
    click.option(
        "--by",
        metavar="SQL",
        multiple=True,
        help="Try the values of this expression as labels. It can be repeated.  "
        "[default: the columns and the spans]",
    ),
    click.option("--threshold", default=0.0, help="The value above which the unit fires."),
    click.option(
        "--k",
        "-k",
        default=3,
        help="How many labels to keep from each column or expression, and from the spans.",
    ),
)
def rank_labels() -> None:
    """Find the labels on which one unit fires.

    UNIT is the number of a unit in LAYER, counting from 0. [Each
    label](ranking.md#the-labels-of-a-feature) is listed with its precision, recall and F1.

    \b
      actstore rank-labels run.acts block3 17 --threshold 0.5
    """


@analysis(
    click.argument("layer"),
    click.argument("words", nargs=-1, required=True),
    click.option(
        "--by",
        metavar="SQL",
        help="An expression that defines a word type, such as `lower(word)`.  [default: word]",
    ),
    click.option("--k", "-k", default=10, help="How many neighbours to list for each word."),
    click.option(
        "--min-count", default=1, help="Leave out neighbours that have fewer tokens than this."
    ),
    click.option(
        "--threshold",
        type=float,
        help="Round the values before averaging: to 1 above this threshold, to -1 below its "
        "negative, and to 0 in between.",
    ),
)
def neighbours() -> None:
    """Find the word types with the nearest mean vectors.

    For each of the WORDS, it lists [the word types](analyses.md#words-and-sentences) whose mean
    vectors in LAYER are nearest by cosine.

    \b
      actstore neighbours run.acts block3 dog the --min-count 5
    """


@analysis(
    click.argument("layer"),
    units,
    click.option("--k", "-k", default=10, help="How many tokens to list for each unit."),
    click.option(
        "--smallest", is_flag=True, help="List the smallest values instead of the largest."
    ),
    click.option("--width", default=5, help="How many words of context to show on each side."),
)
def top_tokens() -> None:
    """Show where units are most active, in context.

    It lists the tokens at which each unit of LAYER has its largest values.

    \b
      actstore top-tokens run.acts block3 --units 3,17 -k 5
    """


pairs_of_layers = together(click.argument("layers"), click.argument("others", required=False))


@analysis(
    pairs_of_layers,
    click.option(
        "--debiased",
        is_flag=True,
        help="Use the unbiased estimate. The usual one is too high unless the tokens far "
        "outnumber the units.",
    ),
)
def cka() -> None:
    """Compare layers by linear centred kernel alignment.

    Each of LAYERS [is compared](analyses.md#comparing-layers) with each of OTHERS, or by default
    with each other. Both are names or globs, separated by commas.

    \b
      actstore cka run.acts 'block*' --debiased --plot cka.png
    """


@analysis(
    pairs_of_layers,
    click.option(
        "--variance",
        default=0.99,
        help="First reduce each layer to the principal components that hold this share of its "
        "variance.",
    ),
)
def svcca() -> None:
    """Compare layers by their mean canonical correlation.

    Each of LAYERS [is compared](analyses.md#comparing-layers) with each of OTHERS, or by default
    with each other. Both are names or globs, separated by commas.

    \b
      actstore svcca run.acts block3 block4,block5
    """


@analysis(
    click.argument("layer"),
    click.argument("other"),
    click.option("--one-to-one", is_flag=True, help="Let no two units share a match."),
    click.option(
        "--held-out",
        metavar="SQL",
        help="Match without the tokens that meet this condition, and then score the pairs on them.",
    ),
    click.option(
        "--group",
        metavar="SQL",
        multiple=True,
        help="An expression for groups of tokens that belong together. You get a warning if "
        "`--held-out` cuts through a group. It can be repeated.  [default: sentences]",
    ),
)
def match_units() -> None:
    """Pair units with those of another layer, by correlation.

    Each unit of LAYER is paired with the unit of the layer OTHER that has the largest absolute
    correlation with it.

    \b
      actstore match-units run.acts block3 block4 --one-to-one
    """
