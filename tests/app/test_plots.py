import html
import re

import matplotlib.image
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import actstore

pytestmark = pytest.mark.usefixtures("large_tasks")

# The word $x$ becomes mathematics that cannot be typeset.
HOSTILE = r"replace(word, 'x', '\frac') AS word"

# Each with some of the text that it must show.
PLOTS = [
    (lambda ds: ds.correlate("a", "depth", by="word"), [r"\$x\$"]),
    (lambda ds: ds.mean("a", by=HOSTILE), [r"\$\frac\$", "<b>"]),
    (lambda ds: ds.mean("a"), ["The mean of a"]),
    (lambda ds: ds.rank("a", ["depth", "pos"], held_out="split = 'test'"), ["a[4]", "held out"]),
    (lambda ds: ds.probe("a,b", "depth", control_task=True), ["word identity", "control task"]),
    (lambda ds: ds.probe("a,b", "depth", model="lasso"), ["units with a weight"]),
    (lambda ds: ds.probe("a", "depth", path=3, split="'train'"), ["alpha", "train R²"]),
    (lambda ds: ds.histogram("a", [0, 3], by=HOSTILE), ["_a", r"\$\frac\$", "a[3]"]),
    (lambda ds: ds.quantisation("*"), ["noise"]),
    (lambda ds: ds.dead_units("*", threshold=0.5), ["2 of 8", "0 of 4"]),
    (lambda ds: ds.dead_units("a"), ["The result has no rows."]),
    (lambda ds: ds.outliers("a", where="word = '$x$'", width=0), [r"[\$x\$]"]),
    (lambda ds: ds.top_tokens("a", 0, where="word = '<b>'", width=0), ["[<b>]", "unit 0"]),
    (lambda ds: ds.nearest_tokens("a", 0), ["cosine"]),
    (lambda ds: ds.neighbours("a", "the", by=HOSTILE), [r"\$\frac\$"]),
    (lambda ds: ds.pca("a"), ["cumulative"]),
    (lambda ds: ds.pca("a", by=HOSTILE).points(colour="pos"), ["the", "NN"]),
    (lambda ds: ds.pca("a", 1).points(colour="depth", sample=20), ["depth"]),
    (lambda ds: ds.cka("a,b"), ["1.00"]),
    (lambda ds: ds.match_units("a", "b"), ["units of a"]),
    (lambda ds: ds.profile("a[0]", HOSTILE), [r"\$\frac\$"]),
    (lambda ds: ds.profile("a[0]", "depth"), ["a[0] by depth"]),
    (lambda ds: ds.trace(["a[0]", "depth"], where="word = '$x$'"), [r"\$x\$", "depth"]),
    (lambda ds: ds.trace("a[0]", sentences=50), ["Trajectories over 50 sentences"]),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("analyse", "texts"), PLOTS)
def test_each_analysis_has_a_plot(planted, tmp_path, analyse, texts):
    figure = analyse(planted.ds).plot(tmp_path / "plot.png")
    assert matplotlib.image.imread(tmp_path / "plot.png").std() > 0
    assert set(texts) <= {text.get_text() for text in figure.findobj(Text)}


@pytest.mark.parametrize("analyse", [PLOTS[n][0] for n in (0, 2, 3, 10, 16, 18, 22)])
def test_a_plot_on_given_axes_leaves_the_rest_of_the_figure_alone(planted, analyse):
    figure = Figure(figsize=(9, 3))
    left, right = figure.subplots(1, 2)
    assert analyse(planted.ds).plot(ax=right) is right
    assert (right.has_data() or right.texts) and not left.has_data()
    assert all(axes.get_position().x0 > 0.5 for axes in figure.axes if axes is not left)
    assert figure.get_size_inches().tolist() == [9, 3]
    assert not figure.legends and not figure.get_suptitle()


def test_each_panel_may_be_given_its_axes(planted):
    ranking, axes = planted.ds.rank("b", ["depth", "pos", "position"]), Figure().subplots(3)
    assert ranking.plot(ax=axes) is axes
    assert [panel.get_title() for panel in axes] == ["depth", "pos", "position"]
    for wrong, message in (axes[:2], "a list of 3 axes"), ("left", "matplotlib axes"):
        with pytest.raises(actstore.ActstoreError, match=message):
            ranking.plot(ax=wrong)


def test_a_plot_draws_the_tables_numbers(planted):
    sweep = planted.ds.probe("*", "depth")
    figure = sweep.plot()
    assert figure.axes[0].lines[0].get_ydata().tolist() == sweep.to_pandas().test.tolist()
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_each_model_has_its_own_line(tmp_path, real_tiles):
    names = ["block10", "block2", "embed", "mlp2", "gpt2_block2", "gpt2_embed", "gpt2_final"]
    rng = np.random.default_rng(0)
    with actstore.create(tmp_path / "s") as writer:
        layers = {name: rng.normal(size=(200, 1)) for name in names}
        writer.append({"sentence_id": np.arange(200), "y": rng.normal(size=200)}, layers)
    ds = actstore.open(tmp_path / "s")
    probe, best = ds.probe("*", "y"), ds.rank("*", "y", per_layer=True)
    query = ds.sql("SELECT layer, avg(value) AS v FROM activations GROUP BY layer")
    for result, column in (probe, "test"), (best, "score"), (query, "v"):
        figure, scores = result.plot(), result.to_pandas().set_index("layer")[column]
        scores = scores.abs() if result is best else scores
        (axes,), labels = figure.axes, [text.get_text() for text in figure.legends[0].texts]
        assert [tick.get_text() for tick in axes.get_xticklabels()] == ["embed", "2", "10", "final"]
        lines = dict(zip(labels, (line.get_xydata().tolist() for line in axes.lines), strict=False))
        assert lines["block"] == [[0, scores.embed], [1, scores.block2], [2, scores.block10]]
        assert lines["mlp"] == [[1, scores.mlp2]]
        assert [x for x, _ in lines["gpt2 block"]] == [0, 1, 3]


def test_an_answer_is_drawn_as_its_shape_suggests(planted):
    def drawn(query):
        result = planted.ds.sql(query)
        return result.plot().axes[0], result.to_pandas()

    axes, rows = drawn(f"SELECT {HOSTILE}, avg(b[0]) AS v, count(*) AS n FROM tokens GROUP BY 1")
    assert [bar.get_width() for bar in axes.patches] == rows.v.tolist()
    assert r"\$\frac\$" in [tick.get_text() for tick in axes.get_yticklabels()]
    axes, rows = drawn("SELECT position, split, avg(b[0]) AS v FROM tokens GROUP BY ALL")
    first = rows[rows.split == rows.split[0]].sort_values("position")
    assert len(axes.lines) == 3
    assert axes.lines[0].get_xydata().tolist() == first[["position", "v"]].to_numpy().tolist()
    axes, rows = drawn("FROM (VALUES ('a', 1, .5), ('b', 1, .4), ('a', 7, .3)) t(layer, unit, r)")
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["a, 1", "b, 1", "a, 7"]
    axes, rows = drawn("SELECT pos, avg(b) AS v FROM tokens GROUP BY pos")
    assert axes.images[0].get_array().tolist() == np.stack(rows.v).tolist()
    assert axes.get_xlabel() != "unit"
    axes, rows = drawn("SELECT pos, b[0] AS v FROM tokens ORDER BY token_id LIMIT 30")
    assert [bar.get_width() for bar in axes.patches] == rows.v.tolist()
    assert [tick.get_text() for tick in axes.get_yticklabels()] == rows.pos.tolist()
    axes, rows = drawn("SELECT depth, b[0] FROM tokens")
    assert axes.collections[0].get_offsets().tolist() == rows.to_numpy().tolist()
    axes, rows = drawn("SELECT b[0] FROM tokens")
    assert axes.patches[0].get_data().values.sum() == 600


def test_mistakes(planted, tmp_path):
    with pytest.raises(actstore.ActstoreError, match="to_pandas"):
        planted.ds.sql("SELECT 1").plot()
    for name, message in ("plot.txt", r"\.png"), ("absent/plot.png", "Cannot write"):
        with pytest.raises(actstore.ActstoreError, match=message):
            planted.ds.mean("a").plot(tmp_path / name)


def test_highlighted_words_stay_text(tmp_path, monkeypatch):
    words = ["<b>", "$x$", "[red]", "\x1b[2J"]
    with actstore.create(tmp_path / "s") as writer:
        writer.append(
            {"sentence_id": [0] * 4, "word": words}, {"h": [[2], [-2], [0], [float("nan")]]}
        )
    shown = actstore.open(tmp_path / "s").highlight("h[0]")
    spans = re.findall(r"background: (#\w+).*?<bdi.*?>(.*?)</bdi>", shown._repr_html_())
    inert = [*words[:3], r"\x1b[2J"]
    colours = ["#e68c00", "#56b4e9", "#ffffff", "#bbbbbb"]
    assert spans[:4] == list(zip(colours, map(html.escape, inert), strict=True))
    for name in ("NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    assert repr(shown) == r"<b>[2] $x$[-2] [red][0] \x1b[2J[NULL]"
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    assert "48;2;230;140;0m<b>" in repr(shown)
    assert re.sub(r"\x1b\[[\d;]*m", "", repr(shown)).splitlines()[0] == " ".join(inert)
