"""The explorer's handlers, without a server."""

import ast
import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import actstore
from actstore._explorer import handlers
from actstore._explorer.handlers import (
    HANDLERS,
    catalogue,
    overview,
    queries,
    ranking,
    sentences,
    steps,
    units,
)
from actstore._explorer.worker import answer
from helpers import explored, tiles
from helpers.explored import COUNTER, FEATURE, MISSING

pytestmark = pytest.mark.usefixtures("real_tiles")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return explored.treebank(tmp_path_factory.mktemp("explored"))


@pytest.fixture(scope="module")
def ds(made):
    return made[0]


@pytest.fixture(scope="module")
def tokens(made):
    """With the unit that counts, as `value`."""
    frame = made[0].sql("SELECT * EXCLUDE (c, u) FROM tokens").to_pandas()
    return frame.assign(value=made[1]["c"][:, COUNTER].astype(float))


def reply(ds, name, **asked):
    handler = {**HANDLERS, "store": overview.store}[name]
    return answer(handler, ds, {key: str(value) for key, value in asked.items()})


def ask(ds, name, /, **asked):
    """The answer, after checking that the code of each of its steps gives that step's rows."""
    found = reply(ds, name, **asked)
    assert found.status == 200, found.body
    found = json.loads(found.body)
    for step in (own for own in found.values() if isinstance(own, dict) and "python" in own):
        again = pa.table(eval(step["python"], {"ds": ds}))
        again = again.select([own for own in again.column_names if "__index" not in own])
        again = again.to_pylist()
        remaining = iter(again)
        assert all(up_to_rounding(row) in remaining for row in step["rows"])
        assert len(again) == len(step["rows"]) or step is found.get("layers")
        if step["sql"]:
            assert step["sql"] == eval(step["python"], {"ds": SimpleNamespace(sql=str.strip)})
    return found


def up_to_rounding(row):
    """DuckDB's threads add in any order, which can change a sum's last digit."""
    close = lambda value: pytest.approx(value, rel=1e-12, abs=0)  # noqa: E731
    return {name: close(own) if isinstance(own, float) else own for name, own in row.items()}


def column(step, name):
    return [row[name] for row in step["rows"]]


def own_store(path, columns, **layers):
    with actstore.create(path) as writer:
        writer.append(columns, layers)
    return actstore.open(path)


def test_handlers_use_only_the_public_api():
    allowed = (
        "actstore._explorer.handlers",
        "actstore._display",
        "actstore._results.formats",
        "actstore.queries.selection.selection",  # which only writes SQL
        "actstore.store.format.names",
    )
    for path in Path(handlers.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("actstore"):
                assert node.module.startswith(allowed), path
            elif isinstance(node, ast.Import):
                assert not any(alias.name.startswith("actstore.") for alias in node.names), path
            elif isinstance(node, ast.Attribute):
                assert node.attr == "_replace" or not node.attr.startswith("_"), path


def test_ranking(made, tokens):
    ds, layers = made
    found = ask(ds, "rank", target="depth_vp", where="position > 0")
    kept = tokens.position > 0
    expected = {
        (name, unit): pd.Series(values[:, unit])[kept].corr(tokens.depth_vp[kept])
        for name, values in layers.items()
        for unit in range(values.shape[1])
    }
    shown = {(row["layer"], row["unit"]): row["score"] for row in found["best"]["rows"]}
    assert shown == pytest.approx(expected)
    assert list(shown) == sorted(expected, key=lambda unit: -abs(expected[unit]))
    assert sorted(column(found["layers"], "layer")) == ["c"] * 10 + ["u"] * 7
    tested = ds.rank("*", "depth_vp", where="position > 0", significance=True).to_pandas()
    assert column(found["best"], "q") == tested.q.tolist()


@pytest.mark.filterwarnings("ignore:phrase = .WHNP. holds for only 4")
def test_ranking_one_class_of_several_with_controls(ds):
    asked = {"target": "phrase", "method": "pearson", "layers": "u", "control": "position; depth"}
    found = ask(ds, "rank", **asked, **{"class": "phrase = 'VP'"})
    assert {"phrase = 'NP'", "phrase = 'VP'"} < set(found["targets"])
    assert column(found["best"], "target") == ["phrase = 'VP'"] * 7
    assert "control=['position', 'depth']" in found["best"]["python"]
    assert found["controls"] == ["position", "depth"]
    assert ask(ds, "rank", target="depth", layers="u", control=" ; ")["controls"] == []


def test_a_column_with_too_many_or_too_few_classes_offers_its_values(ds, tokens, monkeypatch):
    monkeypatch.setattr("actstore.queries.analyses.rank_targets.MAX_CLASSES", 20)
    monkeypatch.setattr(ranking, "MANY_CLASSES", 20)
    found, sizes = ask(ds, "rank", target="word"), tokens.word.value_counts()
    assert column(found["values"], "n") == sizes[: ranking.COMMONEST].tolist()
    assert found["values"]["rows"][0]["total"] == len(sizes)
    assert ask(ds, "rank", target=found["conditions"][0])["best"]["rows"]
    assert ask(ds, "rank", target="word", where="token_id = 4")["conditions"] == ["word = 'it''s'"]
    assert reply(ds, "rank", target="phrase", layers="none").status == 400


@pytest.mark.parametrize(
    ("where", "fits"),
    [
        ("", lambda t: t.token_id >= 0),
        ("pos <> 'DT' OR word = '\\' -- a note", lambda t: t.pos != "DT"),
        ("lag(pos) OVER (ORDER BY token_id) = 'DT'", lambda t: t.pos.shift() == "DT"),
    ],
)
def test_a_unit(ds, tokens, where, fits):
    asked = {"layer": "c", "unit": COUNTER, "where": where}
    kept = tokens[fits(tokens) & tokens.value.notna()]
    found, (counts, edges) = ask(ds, "histogram", **asked), np.histogram(kept.value, units.BINS)
    assert column(found["bins"], "n") == counts.tolist()
    assert column(found["bins"], "low") == pytest.approx(edges[:-1])
    assert column(found["bins"], "high") == pytest.approx(edges[1:])
    assert column(found["bins"], "share") == pytest.approx(counts / len(kept))
    statistics = kept.value.agg(["count", "mean", "std", "min", "max"]).tolist()
    assert [*found["bins"]["rows"][0].values()][-5:] == pytest.approx(statistics)

    groups = ask(ds, "profile", **asked, by="pos")["groups"]
    means = dict(zip(column(groups, "pos"), column(groups, "mean"), strict=True))
    assert means == pytest.approx(kept.groupby("pos").value.mean().to_dict())

    found = ask(ds, "extremes", **asked)
    (summary,) = found["extremes"]["rows"]
    assert summary["highest"] == kept.nlargest(10, "value").token_id.tolist()
    assert summary["lowest"] == kept.nsmallest(10, "value").token_id.tolist()
    near = tokens.loc[column(found["contexts"], "token_id")]
    assert column(found["contexts"], "word") == near.word.tolist()

    types = kept.groupby("word").value.agg(["mean", "size"]).query("size >= 2")["mean"]
    shown = ask(ds, "types", **asked, count=2)["types"]
    assert set(column(shown, "word")) == {*types.nlargest(10).index, *types.nsmallest(10).index}
    assert column(shown, "mean") == pytest.approx(types[column(shown, "word")].tolist())


@pytest.mark.parametrize("values", [[7, 7], [0, 1, 2, 3, 4, np.nan], [-1e30, 0.5, 1], [np.nan]])
def test_a_histogram_has_every_value_once(tmp_path, values):
    x = np.array(values, np.float32)
    found = ask(own_store(tmp_path / "s", {}, x=x[:, None]), "histogram", layer="x")
    counts, _ = np.histogram(x[~np.isnan(x)].astype(float), units.BINS)
    assert column(found["bins"], "n") == counts.tolist()


def test_the_bins_around_a_huge_constant_have_a_width(tmp_path):
    x = np.full((2, 1), np.finfo(np.float32).min)
    rows = ask(own_store(tmp_path / "s", {}, x=x), "histogram", layer="x")["bins"]["rows"]
    (full,) = (row for row in rows if row["n"])
    assert full["n"] == 2 and full["low"] <= float(x[0, 0]) < full["high"]


def test_the_preview_of_a_remote_unit_reads_no_tile(web, tmp_path, monkeypatch):
    tiles.use(tiles.TINY, monkeypatch)
    tiles.change(monkeypatch, extremes_share=1, fewest_extremes=2)
    monkeypatch.setattr(overview, "SMALL_LAYER_BYTES", 0)
    x = np.random.default_rng(0).normal(size=(40, 7)).astype(np.float32)
    local = own_store(tmp_path / "s", {"word": list("abcd") * 10}, x=x)
    ds, asked = actstore.open(f"{web.url}/s"), {"layer": "x", "unit": 4, "by": "word"}
    assert (ask(ds, "store")["large"], ask(local, "store")["large"]) == (["x"], [])

    found, order = ask(ds, "preview", **asked), np.argsort(x[:, 4])
    ends = {"highest": order[:-11:-1], "lowest": order[:10]}
    ends |= {"maxima": x[ends["highest"], 4], "minima": x[ends["lowest"], 4]}
    assert found["extremes"]["rows"] == [{name: own.tolist() for name, own in ends.items()}]
    assert ask(ds, "preview", **asked, where="word = 'a'") == {"bytes": found["bytes"]}
    assert web.sent("/x/c/") == web.sent("/x/c/extremes") > 0

    assert found["bytes"] == 40 * 3 * 4  # a column of tiles, which are 3 units wide
    assert ask(ds, "preview", **asked | {"by": "x[0] > 0"})["bytes"] == 2 * found["bytes"]
    (tmp_path / "s/layers.zarr/x/c/extremes").unlink()
    assert ask(local, "preview", **asked) == {"bytes": found["bytes"]}


def test_of_many_groups_the_commonest_are_shown(ds, tokens, monkeypatch):
    monkeypatch.setattr(units, "GROUPS", 3)
    found, sizes = ask(ds, "profile", layer="u", by="word"), tokens.word.value_counts()
    assert found["count"] == len(sizes)
    assert sorted(column(found["groups"], "n")) == sorted(sizes[:3])


def test_bins_and_repeated_sentence_ids_are_owned_up_to(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "GROUPS", 3)
    columns = {"sentence_id": [0, 0, 1] * 3, "n": range(9), "a half": [0.5, 1, 1.5] * 3}
    ds = own_store(tmp_path / "s", columns, x=numbers(9))
    found = ask(ds, "profile", layer="x", by="n")  # the bins' means are whole numbers
    assert column(found["groups"], found["key"]) == [1, 4, 7]
    assert found["ranges"]["rows"] == [{"low": n, "high": n + 2} for n in (0, 3, 6)]
    by = "CASE WHEN n > 1 THEN greatest(n, 5) END"  # with ties
    ranges = ask(ds, "profile", layer="x", by=by)["ranges"]
    assert ranges["rows"] == [{"low": low, "high": high} for low, high in [(5, 5), (6, 6), (7, 8)]]
    assert not ask(ds, "profile", layer="x", by="a half")["ranges"]
    assert not ask(ds, "profile", layer="x", by="n / 2 AS half", where="n < 3")["ranges"]
    found = ask(ds, "search", where="n % 3 = 0")
    assert (found["noun"], column(found["hits"], "token_id")) == ("token", [0, 3, 6])


def test_a_sentence(ds, tokens):
    curve = "lead(depth) OVER (ORDER BY token_id)"
    found = ask(ds, "sentence", token=MISSING, units=f"c[{COUNTER}], u[0]", curve=curve)
    assert column(found["tokens"], "word") == explored.AWKWARD[1]
    assert column(found["tokens"], f"c[{COUNTER}]") == [tokens.value[3], None, tokens.value[5]]
    assert column(found["tokens"], "curve") == tokens.depth[4:7].tolist()
    spans = {
        (row["label"], row["first_token"], row["last_token"]) for row in found["spans"]["rows"]
    }
    assert spans == {("S", 3, 5), ("NP", 3, 3), ("VP", 4, 5), ("NP", 5, 5)}


def test_a_long_sentence_comes_in_parts_that_cover_it(tmp_path, monkeypatch):
    monkeypatch.setattr(sentences, "PART", 4)
    keys = {"document_id": [0] * 2 + [1] * 9 + [2] * 3, "sentence_id": [0] * 14}
    ds, parts = own_store(tmp_path / "s", keys), []
    while (token := sum(map(len, parts))) < 14:
        found = ask(ds, "sentence", token=token)
        parts.append(column(found["tokens"], "token_id"))
        assert found["whole"] == (token in (0, 11))
    assert parts == [[0, 1], [2, 3], [4, 5, 6, 7], [8, 9, 10], [11, 12, 13]]


def test_searching(ds, tokens):
    assert column(ask(ds, "search", word="IT'S")["hits"], "token_id") == [4]
    assert ask(ds, "search", word="it's", where="position = 0 OR depth < 0")["hits"]["rows"] == []
    firsts = tokens[tokens.depth_vp > 0].groupby("sentence_id").token_id.min().tolist()
    hits = ask(ds, "search", where="depth_vp > 0", page=1)["hits"]
    assert column(hits, "token_id") == firsts[7:17]  # with a neighbour on either side
    assert (hits["rows"][0]["place"], hits["rows"][0]["total"]) == (7, len(firsts))


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    return explored.dependencies(tmp_path_factory.mktemp("parsed"))


@pytest.mark.parametrize(
    ("typed", "places"),
    [
        ("new  YORK", [(0, 4)]),  # and not across the end of a sentence
        ("don't", [(0, 1), (4, 1), (5, 1)]),
        ("do n't like", [(0, 1)]),
        ("cannot", [(2, 1)]),
        ("du pain", [(3, 2)]),
        ("de le", [(3, 2)]),
        ("into", [(4, 4)]),
        ("a part", [(4, 5)]),
        ("(a+b)", [(5, 3)]),
        ("new yor", []),
        ("' \\", []),
    ],
)
def test_searching_for_several_words_and_for_written_forms(parsed, typed, places):
    firsts = [0, *parsed[1].index + 1]
    found = column(ask(parsed[0], "search", word=typed)["hits"], "token_id")
    assert found == [firsts[sentence] + position for sentence, position in places]


@pytest.mark.filterwarnings("ignore:The tokens lie in only about 6 sentences")
def test_a_layer_of_sentences_with_their_columns(parsed):
    ds, values = parsed
    store, topics = ask(ds, "store"), np.array([topic for topic, *_ in explored.WRITTEN])
    topic = next(name for name in store["sources"] if "topic" in name)
    assert store["sources"][topic] == "sentences" and "text" not in store["columns"]
    assert {topic, "order"} <= {*store["targets"]} & {*store["groups"]}
    assert not any("span" in example["title"] for example in store["examples"])
    for table, columns in store["tables"].items():
        ds.sql(f"SELECT {', '.join(own['sql'] for own in columns)} FROM {table} LIMIT 0").to_arrow()

    groups = ask(ds, "profile", layer="s", by=topic)["groups"]
    assert column(groups, "mean") == pytest.approx(values[0].groupby(topics).mean().tolist())
    best = ask(ds, "rank", target=topic, method="pearson")["best"]["rows"]
    expected = values.corrwith(pd.Series(topics == "food", values.index)).to_dict()
    assert {row["unit"]: row["score"] for row in best} == pytest.approx(expected)
    (extremes,) = ask(ds, "extremes", layer="s")["extremes"]["rows"]
    assert extremes["highest"] == values[0].nlargest(6).index.tolist()
    assert sum(column(ask(ds, "histogram", layer="s")["bins"], "n")) == 6
    assert len(ask(ds, "search", word="york", where=f"\"{topic}\" = 'food'")["hits"]["rows"]) == 1
    shown = ask(ds, "sentence", token=8, units="s[1]", curve=topic)["tokens"]
    assert column(shown, "s[1]") == [None, None, values[1][9]]
    assert (column(shown, "head"), column(shown, "curve")) == ([None, 7, 8], ["travel"] * 3)


def test_sql_keeps_every_kind_of_value_apart(ds):
    cells = {
        "9007199254740993": "9007199254740993",
        "1.10::DECIMAL(30, 2)": "1.10",
        "'nan'::DOUBLE": "nan",
        "NULL": None,
        "'NULL'": "NULL",
        "c - c": "[0, 0, 0, 0, ... 8 more]",
        "DATE '2020-02-29'": "2020-02-29",
        "repeat('x', 5000)": "x" * steps.MAX_CHARACTERS + "…",
    }
    query = f"SELECT {', '.join(f'{sql} AS x' for sql in cells)} FROM tokens LIMIT 1"
    found = ask(ds, "sql", query=query)
    assert found["rows"] == [list(cells.values())]
    assert [own["name"] for own in found["columns"]] == ["x"] * len(cells)
    assert eval(found["python"], {"ds": ds}).columns == ["x"] * len(cells)


def test_answers_are_limited_and_say_so(ds, monkeypatch):
    for rows, complete in [(steps.MAX_ROWS, True), (steps.MAX_ROWS + 1, False)]:
        found = ask(ds, "sql", query=f"FROM range({rows})")
        assert (len(found["rows"]), found["complete"]) == (steps.MAX_ROWS, complete)
    wide = reply(ds, "sql", query="SELECT repeat('x', 999) FROM range(9000)").body
    assert len(wide) < 1.1 * queries.MAX_TEXT
    assert not json.loads(wide)["complete"]
    monkeypatch.setattr(queries, "MAX_VALUES", 120 * 12)
    assert len(ask(ds, "sql", query="SELECT c FROM tokens")["rows"]) == 120 < len(ds)
    monkeypatch.setattr(queries, "MAX_DOWNLOAD_BYTES", 1000)
    for format in queries.FORMATS:
        refused = reply(ds, "download", query="FROM range(9000)", format=format)
        assert (refused.status, b"actstore sql" in refused.body) == (400, True)


@pytest.mark.parametrize("format", ["csv", "json"])
def test_a_download_that_will_be_too_large_is_refused_early(ds, format, monkeypatch):
    asked = {"query": "SELECT u FROM tokens, range(4)", "format": format}
    monkeypatch.setattr(queries, "LARGE_BYTES", 2)
    size = len(reply(ds, "download", **asked).body)
    monkeypatch.setattr(queries, "MAX_DOWNLOAD_BYTES", size)
    assert len(reply(ds, "download", **asked).body) == size
    monkeypatch.setattr(queries, "MAX_DOWNLOAD_BYTES", int(0.7 * size))
    monkeypatch.setattr(queries, "write", lambda result, file, *_, **__: file.write(b"start"))
    assert b"would be over" in reply(ds, "download", **asked).body


def test_a_download_has_all_rows(made):
    ds, layers = made
    body = reply(ds, "download", query="SELECT u FROM tokens, range(100)", format="parquet").body
    vectors = np.stack(pd.read_parquet(io.BytesIO(body))["u"])
    assert len(vectors) == 100 * len(ds) > steps.MAX_ROWS
    np.testing.assert_array_equal(np.unique(vectors, axis=0), np.unique(layers["u"], axis=0))


@pytest.mark.parametrize(
    ("name", "asked", "message"),
    [
        ("rank", {}, "Give a target"),
        ("rank", {"target": "depht"}, "Did you mean 'depth'"),
        ("histogram", {"layer": "d"}, "Choose from: c, u"),
        ("extremes", {"layer": "c", "unit": 12}, "from 0 to 11"),
        ("extremes", {"layer": "c", "unit": "-1"}, "whole number"),
        ("sentence", {"token": 10**6}, "no token 1,000,000"),
        ("rank", {"target": "pos", "method": "f1", "threshold": "high"}, "Give a number"),
        ("catalogue", {"order": "label"}, "Choose an order"),
        ("sentence", {"units": "c3"}, "as in c[17]"),
        ("sentence", {"units": ",".join(f"c[{n}]" for n in range(9))}, "up to 8"),
        ("sentence", {"curve": "c"}, "one plain value"),
        ("sql", {"query": "SELECT 'infinity'::DATE"}, "Cast it to VARCHAR"),
        ("download", {"query": "SELECT 1", "format": "table"}, "csv, json, parquet"),
    ],
)
def test_mistakes(ds, name, asked, message):
    refused = reply(ds, name, **asked)
    assert (refused.status, message in refused.body.decode()) == (400, True), refused.body


def numbers(rows):
    return np.random.default_rng(0).normal(size=(rows, 2))


def plain_text(path):
    (path / "t.txt").write_text("The cat sat here .\nA dog ran off .\n" * 15)
    ds = actstore.from_corpus(path / "t.txt", path / "s", progress=False)
    ds.add_layer("x", numbers(len(ds)), progress=False)
    return ds


STORES = {
    "tree view": lambda path: explored.treebank(path, "tag+w")[0],
    "no layers": lambda path: explored.treebank(path, layers=False)[0],
    "no columns": lambda path: own_store(path / "s", {}, x=numbers(50)),
    "plain text": plain_text,
    "odd names": lambda path: own_store(
        path / "s",
        {"Word": list("abcde") * 6, 'a "b"': np.arange(30.0), "order": list("xy") * 15},
        Layer_1=numbers(30),
    ),
}


@pytest.mark.parametrize("kind", STORES)
def test_every_view_starts_well_on_any_store(kind, tmp_path):
    ds = STORES[kind](tmp_path)
    store = ask(ds, "store")
    for example in store["examples"]:
        assert ask(ds, "sql", query=example["query"])["rows"]
    unit = {"layer": next(iter(ds.layers), "")}
    shown = ask(ds, "sentence", curve=store["curve"] or "")["tokens"]
    assert None not in column(shown, "word")
    assert ask(ds, "search", where="token_id > 3")["hits"]["rows"][0]["token_id"] == 4
    if ds.layers:
        assert all(ask(ds, "rank", target=own)["best"]["rows"] for own in store["targets"][:1])
        assert all(ask(ds, "profile", **unit, by=own)["count"] for own in store["groups"])
        assert len(ask(ds, "extremes", **unit)["extremes"]["rows"][0]["highest"]) == 10
        assert (reply(ds, "types", **unit).status == 200) == bool(store["text"])


def test_pos_is_suggested_only_where_it_has_tags(tmp_path):
    (tmp_path / "t.conll").write_text("The DT\ncat NN\nsat VBD\n\nA DT\ndog NN\nran VBD\n")
    chat = {"messages": [{"role": "user", "content": "The cat sat."}]}
    for name, corpus in {
        "tagged": tmp_path / "t.conll",
        "tagged records": [{"tokens": ["A", "dog"], "pos": ["DT", "NN"]}],
        "texts": ["A dog"],
        "chat": [chat],
    }.items():
        store = ask(actstore.from_corpus(corpus, tmp_path / name, progress=False), "store")
        assert ("pos" in store["groups"] + store["targets"]) == name.startswith("tagged")


@pytest.mark.parametrize("name", ["profile", "extremes", "types", "search"])
def test_a_filter_may_have_where_a_semicolon_and_a_comment(ds, name):
    plain, typed = (
        ask(ds, name, layer="c", unit=COUNTER, by="depth_vp", count=1, where=where)
        for where in ("pos = 'NN'", "WHERE pos = 'NN'; -- nouns")
    )
    tables = [key for key, own in plain.items() if isinstance(own, dict) and "rows" in own]
    assert any(plain[key]["rows"] for key in tables)
    assert [typed[key]["rows"] for key in tables] == [plain[key]["rows"] for key in tables]


def test_intervals_in_the_sql_view(ds):
    assert "1 day" in reply(ds, "sql", query="SELECT INTERVAL 1 DAY").body.decode()


def test_controls_are_cut_only_at_semicolons_outside_text(ds):
    found = ask(ds, "rank", layers="u", target="depth_vp", control="position; word = ';'; -- two")
    assert repr(["position", "word = ';'"]) in found["best"]["python"]


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    """A store with a sparse layer, and its tokens with the units that are in use."""
    ds = explored.treebank(tmp_path_factory.mktemp("features"), layers=False)[0]
    tokens = ds.sql("FROM tokens").to_pandas()
    return ds, tokens.join(explored.add_features(ds))


@pytest.mark.parametrize("where", ["", "lag(pos) OVER (ORDER BY token_id) <> 'VB'"])
def test_a_feature(features, where):
    ds, kept = features
    kept = kept[kept.pos.shift(fill_value="VB") != "VB"] if where else kept
    asked, values = {"layer": "f", "unit": FEATURE, "where": where}, kept[FEATURE].dropna()
    fired = values[values > 0].astype(float).sort_values()

    found = ask(ds, "density", **asked)
    assert found["counts"]["rows"] == [{"n": len(values), "density": (values != 0).mean()}]
    assert column(found["bins"], "n") == np.histogram(values[values != 0], units.BINS)[0].tolist()

    top, *quantiles = ask(ds, "examples", **asked)["quantiles"]["rows"]
    assert (top["n"], top["tokens"]) == (len(fired), fired.nlargest(10).index.tolist())
    for row, ids in zip(quantiles[::-1], np.array_split(fired.index, 5), strict=True):
        assert [row["min"], row["max"]] == fired[ids[[0, -1]]].tolist()
        assert len({*row["tokens"]} & {*ids}) == 4

    others = kept[[0, 1, 2, 500]] > 0
    both, fires = others.loc[fired.index].sum(), kept[FEATURE] > 0
    jaccard = (both / others.apply(lambda other: (other | fires).sum()))[both > 0].nlargest(10)
    shown = ask(ds, "together", **asked)["units"]
    assert column(shown, "unit") == jaccard.index.tolist()
    assert column(shown, "jaccard") == pytest.approx(jaccard.tolist())

    if not where:
        groups = ask(ds, "profile", **asked, by="pos", fires=1)["groups"]
        assert column(groups, "mean") == pytest.approx(fired.groupby(kept.pos).mean().tolist())
        assert ask(ds, "predictors", **asked)["labels"]["rows"][0]["label"] == "NN"


def test_totals_that_are_remembered_follow_the_unit_and_the_store(tmp_path):
    ds = explored.treebank(tmp_path, layers=False)[0]
    fires = (used := explored.add_features(ds, least=0)) > 0
    shown = ask(ds, "together", layer="f", unit=FEATURE)["units"]
    assert "FROM units" in shown["sql"]
    assert column(shown, "other") == fires.sum()[column(shown, "unit")].tolist()
    for unit, tokens in used[[0, FEATURE, 1]].count().items():
        if unit == 1:
            ds.annotate({"fires": fires[1].to_numpy()}, progress=False)
        best = ds.rank_labels("f", unit).to_pandas().iloc[0]
        assert best.n / best.baseline == pytest.approx(tokens)
    assert (best.source, best.label, best.f1) == ("fires", "true", 1)


def test_a_feature_that_never_fires(features):
    asked = {"layer": "f", "unit": explored.DEAD}
    assert "bins" not in ask(features[0], "density", **asked)
    assert column(ask(features[0], "examples", **asked)["quantiles"], "n") == [0]
    assert ask(features[0], "together", **asked)["units"]["rows"] == []
    assert ask(features[0], "profile", **asked, by="pos", fires=1) == {}


def test_finding_features(features, monkeypatch):
    ds, tokens = features
    used = tokens[[0, 1, 2, 500, FEATURE]]
    assert column(ask(ds, "catalogue", label="NOUN")["units"], "unit") == [0, FEATURE]
    assert column(ask(ds, "catalogue", label="'s 100%", layer="f")["units"], "unit") == [0]
    monkeypatch.setattr(catalogue, "PAGE", 2)
    found = ask(ds, "catalogue", condition="density > 0 -- alive", order="-max", page=1)
    assert column(found["units"], "unit") == used.max().nlargest(4).index[2:].tolist()
    assert found["total"]["rows"] == [{"n": 5}]

    monkeypatch.setattr(ranking, "MOST_UNITS", 100)
    found = ask(ds, "rank", target="pos = 'NN'", method="f1", threshold="0.5")
    assert (found["cut"], found["best"]["rows"][0]["unit"]) == (True, FEATURE)
    assert "threshold=0.5" in found["best"]["python"]
    for example in ask(ds, "store")["examples"]:
        found = ask(ds, "sql", query=example["query"])
        assert found["rows"] and {"name": "f", "numeric": False} not in found["columns"]
    at_first = used.iloc[0][used.iloc[0] > 0].nlargest(10)
    assert column(ask(ds, "active", token=0)["units"], "unit") == at_first.index.tolist()
