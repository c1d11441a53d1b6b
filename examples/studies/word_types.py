"""The findings on a network that reads plain words."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from studies.report import finding, write_table
from studies.syntax import TEST, peaks

MIN_COUNT = 30
TAGS = ["VB", "VBZ", "NN", "NNS", "CD"]
WORDS = ["her", "his", "a", "an"]
DETERMINERS = {"DT", "PRP$", "POS"}


def gates(ds, name, stem):
    """Figure 1."""
    yield peaks(ds, "u", "-1 or 1", [-1, 1], "peaks there")
    yield peaks(ds, "f", "0", [0], "peaks there")
    yield peaks(ds, "c", "-2, -1, 1 or 2", [-2, -1, 1, 2], "peaks there")
    for layer, limits in {"f": (0, 1), "u": (-1, 1), "c": (-5, 5), "h": (-1, 1)}.items():
        both = [layer, f"untrained_{layer}"]
        ds.histogram(both, where=TEST, bins=100, range=limits).plot(f"{stem}-{layer}.png")


def neighbours(ds, name, stem):
    """Tables 1 and 4: by u, a determiner's neighbours are determiners."""
    tags = ds.sql(
        "SELECT word, mode(pos ORDER BY pos) AS pos FROM tokens GROUP BY word"
    ).to_pandas()
    determiners, columns = tags.word[tags.pos.isin(DETERMINERS)], {}
    # The paper's shares are counted from its lists.
    vectors = {
        "h": ("h", None, "3 of 7"),
        "c": ("c", None, "13 of 28"),
        "u": ("u", None, "28 of 28"),
    }
    vectors["u thresholded at 0.9"] = "u", 0.9, "7 of 7"
    for shown, (layer, threshold, paper) in vectors.items():
        shares = []
        for prefix in ("", "untrained_"):
            options = {"k": 7, "min_count": MIN_COUNT, "threshold": threshold}
            if threshold and not is_reached(ds, prefix + layer, threshold):
                shares.append(np.nan)
                continue
            near = ds.neighbours(prefix + layer, WORDS, **options).to_pandas()
            shares.append(near.word.isin(determiners).mean())
            if not prefix:
                listed = near.word + near.cosine.map(" {:.2f}".format)
                columns[shown] = listed.groupby(near["query"], sort=False).agg(", ".join)
        yield f"share of determiners among the neighbours by {shown}", paper, *shares
    write_table(pd.DataFrame(columns).reset_index(), stem.with_name("words-neighbours.md"))


def is_reached(ds, layer, threshold):
    """An untrained network's values may all be smaller, which leaves nothing to compare."""
    means = ds.mean(layer, by="word", threshold=threshold).to_pandas().set_index("word")["mean"]
    return all(means[word].any() for word in WORDS)


def components(ds, name, stem):
    """Figures 6 and 7: PCA over tokens, and over word types (PCA-uq)."""
    count = min(100, ds.layers["u"])

    def types(layer):
        return ds.pca(layer, count, by="word", min_count=MIN_COUNT, first=count)

    def separation(layer):
        points = types(layer).points(colour="left(pos, 2) AS tag").to_pandas()
        points = points[points.tag.isin(["NN", "VB"])]
        return 0.5 + abs(roc_auc_score(points.tag == "VB", points.pc0) - 0.5)

    for layer, paper in ("u", "evident"), ("c", "less than u"):
        claim = f"AUROC of verbs against nouns on the first PCA-uq component of {layer}"
        yield finding(claim, paper, lambda p, layer=layer: separation(p + layer))
        for kind, found in ("pca", ds.pca(layer, count)), ("pca-uq", types(layer)):
            found.plot(f"{stem}-{kind}-{layer}-variance.png")
            found.points(colour="pos").plot(f"{stem}-{kind}-{layer}.png")
            plot_by_tag(found, f"{stem}-{kind}-{layer}-tags.png")
        mapped = ds.tsne(layer, by="word", min_count=MIN_COUNT, colour="pos", perplexity=10)
        mapped.plot(f"{stem}-tsne-{layer}.png")


def plot_by_tag(projection, path):
    """Figure 6 (c, d): each tag's mean on the first components."""
    points = projection.points(colour="pos", sample=20_000).to_pandas()
    means = points.groupby("pos").mean(numeric_only=True).filter(like="pc").iloc[:, :20]
    figure = Figure(figsize=(9, 2.4), layout="constrained")
    for axes, (tag, mean) in zip(
        figure.subplots(1, len(TAGS), sharey=True), means.reindex(TAGS).iterrows(), strict=True
    ):
        axes.bar(range(len(mean)), mean, color="#0072B2")
        axes.set(title=tag, xlabel="component")
    figure.savefig(path, dpi=110)


def that(ds, name, stem):
    """Figure 7, right: the uses of "that" lie apart."""
    options = {"where": "word = 'that' AND pos IN ('IN', 'DT', 'WDT')", "colour": "pos"}
    maps = {p: ds.tsne(p + "u", sample=800, perplexity=20, **options) for p in ("", "untrained_")}
    maps[""].plot(f"{stem}-that.png")

    def purity(prefix):
        points = maps[prefix].to_pandas()
        return cross_val_score(KNeighborsClassifier(10), points[["x", "y"]], points.pos).mean()

    yield finding('tag of "that" from its 10 neighbours in a t-SNE of u', "clustered", purity)
    yield (
        "the commonest tag's share there",
        "",
        maps[""].to_pandas().pos.value_counts(normalize=True).max(),
        np.nan,
    )
