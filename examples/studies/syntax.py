"""The findings on phrase structure. Each takes a store, its name, and a stem for its files."""

import numpy as np
from matplotlib.figure import Figure

from studies.report import finding, value, write_table

TEST = "split = 'test'"
NOT_GIVEN = ""

PAPER_PRECISION = {
    "Paren": {"phrase starts": 0.77, "phrase ends": 0.87, "sentence ends": 1.0},
    "Paren+W": {"phrase starts": 0.90, "phrase ends": 0.96, "sentence ends": 1.0, "words": 0.78},
    "Tag": {"phrase starts": 0.87, "phrase ends": 0.93, "sentence ends": 1.0},
    "Tag+W": {"phrase starts": 0.89, "phrase ends": 0.96, "sentence ends": 1.0, "words": 0.86},
    "Words": {"words": 0.49},
}
GUESSES = """
    SELECT {prefix}prediction AS guess,
           lead({symbol}, 1, '</s>') OVER (PARTITION BY sentence_id ORDER BY position) AS truth
    FROM tokens WHERE split = 'test'"""
PRECISION = """
    SELECT CASE WHEN guess = '</s>' THEN 'sentence ends'
                WHEN $brackets AND guess LIKE '(%' THEN 'phrase starts'
                WHEN $brackets AND guess LIKE '%)' THEN 'phrase ends'
                ELSE 'words' END AS class,
           avg((guess = truth)::INT) AS precision
    FROM ({guesses}) WHERE guess <> '<unk>' GROUP BY class"""


def precision(ds, name, stem):
    """Table 2: how often a guess of each class is exactly the next symbol."""

    def table(prefix):
        guesses = GUESSES.format(prefix=prefix, symbol="word" if name == "Words" else "symbol")
        found = ds.sql(PRECISION.format(guesses=guesses), {"brackets": name != "Words"})
        return found.to_pandas().set_index("class").precision

    ours, untrained = table(""), table("untrained_")
    for kind, paper in PAPER_PRECISION[name.partition(",")[0]].items():
        yield (
            f"precision for {kind}",
            f"{paper:.2f}",
            *(t.get(kind, np.nan) for t in (ours, untrained)),
        )


def confusion(ds, name, stem):
    """Figure 2, for plain brackets or the eight commonest phrases."""
    starts, ends = ["("], [")"]
    if name.startswith("Tag"):
        common = "SELECT label FROM spans GROUP BY label ORDER BY count(*) DESC, label LIMIT 8"
        labels = ds.sql(common).to_pandas().label
        starts, ends = list("(" + labels), list(labels + ")")
    symbols = [*starts, *ends, "</s>"]
    guesses = GUESSES.format(prefix="", symbol="symbol")
    counts = ds.sql(f"SELECT truth, guess, count(*) AS n FROM ({guesses}) GROUP BY ALL").to_pandas()
    counts = counts.pivot_table("n", "truth", "guess", fill_value=0)
    shares = counts.div(counts.sum(axis=1), axis=0).reindex(
        index=symbols, columns=symbols, fill_value=0
    )
    shares["other"] = 1 - shares.sum(axis=1)
    figure = Figure(figsize=(6.5, 5.5), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=1), label="share of the row")
    axes.set_xticks(range(shares.shape[1]), shares.columns, rotation=90, parse_math=False)
    axes.set_yticks(range(len(shares)), shares.index, parse_math=False)
    for draw in (axes.axhline, axes.axvline):
        draw(len(starts) - 0.5, color="grey", linestyle="--")
    axes.set(xlabel="guess", ylabel="next symbol", title=name)
    figure.savefig(f"{stem}-confusion.png", dpi=110)
    return []


def best_unit(ds, layer, target, **options):
    """It is chosen without the test sentences, and scored on them."""
    return ds.rank(layer, target, held_out=TEST, top=1, **options).to_pandas().iloc[0]


def best_correlation(ds, target, what, paper=NOT_GIVEN):
    return finding(
        f"best |r| of a unit with {what}",
        paper,
        lambda p: abs(best_unit(ds, p + "c", target).held_out_score),
    )


def peaks(ds, layer, shown, levels, paper):
    """`levels` leave out where an untrained network's values lie: u and c near 0, f near 1."""
    return finding(
        f"share of {layer} within 0.1 of {shown}",
        paper,
        lambda p: ds.quantisation(p + layer, levels=levels, where=TEST).to_pandas().total[0],
    )


def counter(ds, name, stem):
    """Figure 3: one unit of c counts the open brackets."""
    paper = {"Paren": "0.9969", "Paren+W": "0.9978", "Lisp": "0.9995"}[name.partition(",")[0]]
    yield best_correlation(ds, "nesting", "nesting", paper)
    best = best_unit(ds, "c", "nesting")
    step = f"SELECT abs(regr_slope(c[{best.unit}], nesting)) FROM tokens WHERE {TEST}"
    yield "that unit's step for each bracket", "about 1", value(ds.sql(step)), np.nan
    yield peaks(ds, "u", "-1 or 1", [-1, 1], NOT_GIVEN)

    ds.correlate("c", "nesting", where=TEST).plot(f"{stem}-correlations.png")
    for layer in "ch":
        ds.profile(f"{layer}[{best.unit}]", "nesting", where=TEST).plot(f"{stem}-{layer}.png")
    short = "SELECT sentence_id FROM sentences WHERE last_token - first_token BETWEEN 20 AND 100"
    mesh = ds.trace(f"c[{best.unit}]", where=f"{TEST} AND sentence_id IN ({short})", sentences=40)
    mesh.plot(f"{stem}-mesh.png")


def single_units(ds, name, stem):
    """Figure 4: no one unit is the depth of one kind of phrase."""
    depths = {"NP": "depth_np", "VP": "depth_vp", "NN": "(pos = 'NN' AND kind <> 'close') IS TRUE"}
    paper_r = {"NN": "0.31"} if name == "Tag+W" else {}
    paper_overlap = {"VP": "0.28", "NN": "0.06"} if name == "Tag+W" else {}
    for label, depth in depths.items():
        inside = f"({depth})::INT > 0 AS in_{label}"
        r, overlap = (
            {p: best_unit(ds, p + "c", target, method=method) for p in ("", "untrained_")}
            for target, method in ((depth, "pearson"), (inside, "overlap"))
        )
        yield (
            f"best |r| of a unit with {label} depth",
            paper_r.get(label, NOT_GIVEN),
            *(abs(best.held_out_score) for best in r.values()),
        )
        yield (
            f"least histogram overlap for {label}",
            paper_overlap.get(label, NOT_GIVEN),
            *(best.held_out_score for best in overlap.values()),
        )
        ds.profile(f"c[{r[''].unit}]", f"{depth} AS {label}_depth", where=TEST).plot(
            f"{stem}-{label}.png"
        )
        histogram = ds.histogram("c", overlap[""].unit, by=inside, where=TEST, bins=120)
        histogram.plot(f"{stem}-{label}-histogram.png")


def regression(ds, layer, target, stem, paper, what):
    """Figure 5: least squares and the lasso, and what they read at each depth."""
    for model in ("linear", "lasso"):
        probes = {p: ds.probe(p + layer, target, model=model) for p in ("", "untrained_")}
        scores = (
            probe.to_pandas().query("best").r.astype(float).item() for probe in probes.values()
        )
        yield f"r of {model} regression from {layer} to {what}", paper, *scores
        ds.derive(f"{model}_{layer}", probes[""], overwrite=True, progress=False)
        ds.profile(f"{model}_{layer}", target, where=TEST).plot(f"{stem}-{model}-{layer}.png")


def lambda_depth(ds, name, stem):
    """A lambda counts from its name: at its bracket, nothing can know what will come."""
    depth = "depth_lambda - ((kind = 'open' AND phrase = 'lambda') IS TRUE)::INT AS lambda_depth"
    yield best_correlation(ds, depth, "lambda depth")
    yield from regression(ds, "c", depth, stem, "0.940", "lambda depth")


def c_against_u(ds, name, stem):
    yield best_correlation(ds, "depth_vp", "VP depth")
    for layer, paper in ("c", "above u"), ("u", "below c"):
        yield from regression(ds, layer, "depth_vp", stem, paper, "VP depth")


def subspace(ds, name, stem):
    """Figure 5 and Table 3: a few units together say whether a symbol is inside a VP."""
    yield from regression(
        ds, "c", "depth_vp", stem, {"Tag": "0.983", "Tag+W": "0.995"}[name], "VP depth"
    )
    paths = {
        p: ds.probe(p + "c", "depth_vp > 0", penalty="l1", path=16) for p in ("", "untrained_")
    }
    paths[""].plot(f"{stem}-l1.png")
    table = paths[""].to_pandas()[["alpha", "units", "test", "low", "high", "converged"]]
    write_table(table.round(4).astype(object), stem.with_name(f"{stem.name}-l1.md"))
    quarter = ds.layers["c"] // 4
    few = {
        p: path.to_pandas().query(f"units <= {quarter}").nlargest(1, "dev").iloc[0]
        for p, path in paths.items()
    }
    accuracy, units = {"Tag": ("0.991", "34 of 200"), "Tag+W": ("0.9996", "134 of 1,000")}[name]
    yield finding(
        "accuracy for inside a VP, from a quarter of the units or fewer",
        accuracy,
        lambda p: few[p].test,
    )
    yield finding("the units that it uses", units, lambda p: few[p].units)
    yield "the commoner class's share there", "0.7", few[""].majority, np.nan
