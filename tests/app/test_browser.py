"""The explorer's page, in headless Chromium.

All tests share one store, which is remote, and one explorer, reached through a forwarded port.
"""

import re
import shutil
import signal
import urllib.parse
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import actstore
from actstore._explorer import pool
from actstore._explorer.handlers import overview, units
from actstore._explorer.worker import answer
from helpers import explored, servers, tiles
from helpers.explored import CHINESE, COUNTER, FEATURE, HEBREW, IMAGE, SCRIPT

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), ""
)
FLAGS = ["--disable-gpu", "--disable-quic"]
UNIT = f"c[{COUNTER}]"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the browser tests need chromium on PATH")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Each word hangs on the first of its sentence, and the layer v is only for verbs."""
    ds = explored.treebank(tmp_path_factory.mktemp("browsed"))[0]
    features = explored.add_features(ds)
    heads = {"head": "nullif(token_id - position, token_id)", "deprel": "lower(pos)"}
    ds.annotate(heads, progress=False)
    verbs = ds.sql("SELECT token_id, u FROM tokens WHERE pos LIKE 'VB%'").to_pandas()
    return ds.add_layer("v", verbs, progress=False), features


@pytest.fixture(scope="module")
def ds(made):
    return made[0]


@pytest.fixture(scope="module")
def explorer(ds):
    with pytest.MonkeyPatch.context() as patch, servers.http_server(Path(ds.path).parent) as web:
        patch.setattr(pool, "WORKERS", 1)
        with actstore.explore(f"{web.url}/t.acts", browser=False, timeout=600) as explorer:
            yield explorer


@pytest.fixture(scope="module")
def url(explorer):
    address = urllib.parse.urlsplit(explorer.url)
    with explored.forwarded(address.port) as port:
        yield f"http://127.0.0.1:{port}{address.path}"


@pytest.fixture(scope="module")
def window():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        expect.set_options(timeout=120_000)  # the first query may compile kernels
        window = browser.new_page(viewport={"width": 1280, "height": 900}, reduced_motion="reduce")
        window.set_default_timeout(120_000)
        yield window


@pytest.fixture
def page(window, url, request):
    """No script may fail or be refused, and nothing may be asked of any other address."""
    faults, origin = [], urllib.parse.urljoin(url, "/")
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda note: (
            re.search("status of 40[03]", note.text) or faults.append(note.text)
        ),
        "request": lambda sent: sent.url.startswith(origin) or faults.append(sent.url),
    }
    for event, listener in listeners.items():
        window.on(event, listener)
    window.goto(f"{url}#overview?{id(request.node)}")  # this draws again, and loads only once
    window.locator("main[data-view=overview] h1").wait_for()
    yield window
    window.evaluate("sessionStorage.clear()")
    window.set_viewport_size({"width": 1280, "height": 900})
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    assert not faults


VISIT = """(address) => new Promise((drawn) => {
  addEventListener("hashchange", () => drawn(), { once: true }); // after the page's own listener
  location.hash = address;
})"""


def visit(page, view, **params):
    page.evaluate(VISIT, f"#{view}?{urllib.parse.urlencode(params)}")
    expect(page.locator("main")).to_have_attribute("data-view", view)


def state(address):
    return dict(urllib.parse.parse_qsl(address.partition("?")[2], keep_blank_values=True))


def texts(page, selector):
    """Panels load in any order, and one may fill in another's figures, so wait for them all."""
    page.locator(selector).first.wait_for(state="attached")
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    return page.locator(selector).all_text_contents()


def assert_shows(page, selector, expected):
    """The page has four significant digits."""
    shown = [float(own.replace(",", "")) for own in texts(page, selector)]
    np.testing.assert_allclose(shown, np.array(expected, float), rtol=5.1e-4)


def run(page, query):
    page.get_by_label("Query").fill(query)
    page.keyboard.press("Control+Enter")


def test_from_a_ranking_to_a_unit_to_a_sentence(page, ds):
    assert texts(page, ".figures dd")[0] == f"{len(ds):,}"
    page.get_by_role("link", name="depth_vp").click()
    ranking = ds.rank("*", "depth_vp").to_pandas().dropna(subset="score")
    names = [f"{row.layer}[{row.unit}]" for row in ranking.itertuples()]
    assert texts(page, "td a.unit") == names[:15]
    assert_shows(page, "td:nth-child(3)", ranking.score[:15])
    best = ranking.groupby("layer").score.first()[list(ds.layers)]
    assert_shows(page, ".chart text.name[text-anchor=end]", best)
    page.keyboard.press("]")
    expect(page.locator("td a.unit")).to_have_text(names[15:30])
    page.get_by_label("Previous page").press("Enter")
    expect(page.locator("td a.unit")).to_have_text(names[:15])

    page.get_by_role("link", name=UNIT, exact=True).click()
    top = ds.top_tokens("c", COUNTER).to_pandas()
    assert_shows(page, ".highest b", top.value)
    assert texts(page, ".highest .chosen") == top.word.tolist()
    values = ds.sql(f"SELECT {UNIT} AS v FROM tokens").to_pandas().v
    assert_shows(page, ".figures dd", values.agg(["count", "mean", "std", "min", "max"]))
    page.get_by_text("Numbers").click()
    assert texts(page, "[data-panel=profile] .note")[0].endswith(f"of {values.count()} tokens")
    means = ds.profile(UNIT, "depth_vp").to_pandas()["mean"]
    assert_shows(page, "[data-panel=profile] td:nth-child(3)", means)
    counts = ds.histogram("c", COUNTER, bins=40).to_pandas().n
    expect(page.locator(".bar")).to_have_count(40)
    heights = page.locator(".bar").evaluate_all("all => all.map(bar => bar.getBBox().height)")
    np.testing.assert_allclose(np.array(heights) / max(heights), counts / counts.max(), atol=1e-4)

    page.locator(".highest a").first.click()
    sentence = ds.trace([UNIT, "depth_vp"], where=f"token_id = {top.token_id[0]}").to_pandas()
    assert texts(page, ".track.words text") == texts(page, ".token") == sentence.word.tolist()
    assert_shows(page, "output", sentence.set_index("token_id").loc[top.token_id[0]][-2:])
    page.locator("#tracks").press("Home")
    page.locator("h1").click()  # the arrows work from anywhere
    for row in sentence[[UNIT, "depth_vp"]][:4].to_numpy():
        assert_shows(page, "output", row)
        page.keyboard.press("ArrowRight")
    dots = page.locator("#tracks .dot").evaluate_all("all => all.map(dot => dot.cy.baseVal.value)")
    assert np.corrcoef(dots, sentence[UNIT])[0, 1] == pytest.approx(-1)
    spans = ds.sql("SELECT label FROM spans WHERE sentence_id = ?", [sentence.sentence_id[0]])
    assert sorted(texts(page, ".span text")) == sorted(spans.to_pandas().label)

    page.reload()
    assert texts(page, ".token") == sentence.word.tolist()
    page.locator("[data-panel=sentence]").get_by_text("Code").click()
    printed = []
    exec(texts(page, "pre.code")[0], {"print": printed.append})
    assert printed[0].to_pandas()[UNIT].tolist() == sentence[UNIT].tolist()


def test_markup_in_a_corpus_stays_text(page):
    visit(page, "unit", layer="c", unit=COUNTER, by="word", count=1, where="token_id < 6")
    assert texts(page, ".lowest li:first-child .token") == [SCRIPT, IMAGE, "</script>"]
    assert SCRIPT in texts(page, "[data-panel=profile] svg text")
    page.locator("[data-panel=types]").get_by_role("link", name=SCRIPT).first.click()
    assert texts(page, ".reading .token") == [SCRIPT, IMAGE, "</script>"]
    page.locator(".reading .token").nth(1).click()
    expect(page.locator(".reading .chosen")).to_have_text(IMAGE)
    expect(page.locator("#tip bdi")).to_have_text(IMAGE)
    visit(page, "sql", query=f'SELECT word AS "{IMAGE}" FROM tokens LIMIT 2')
    assert texts(page, ".answer :is(th, td)") == [IMAGE, SCRIPT, IMAGE]
    run(page, f'FROM "{IMAGE}"')
    expect(page.get_by_role("alert")).to_contain_text(IMAGE)
    assert page.locator("body script, main img").count() == 0
    assert page.title() == "SQL · t.acts"


@pytest.mark.parametrize(("words", "sign"), [(HEBREW, -1), (CHINESE, 1)])
def test_words_run_the_way_of_their_script(page, words, sign):
    visit(page, "sentence")
    page.keyboard.press("/")
    page.keyboard.insert_text(words[1])
    page.keyboard.press("Enter")
    for selector in (".reading .token", ".track.words text"):
        expect(page.locator(selector)).to_have_text(words)
        lefts = [own.bounding_box()["x"] for own in page.locator(selector).all()]
        assert (np.sign(np.diff(lefts)) == sign).all()


DRAW = """async (words) => {
  const { running } = await import("./parts/tokens.js");
  const { tracksChart } = await import("./charts/tracks.js");
  const tokens = words.map((word, token_id) => ({ word, token_id }));
  const chosen = words.length - 1;
  const spans = [{ label: "S", first_token: 0, last_token: chosen }];
  const texts = [{ name: "word", key: "word" }];
  const tracks = tracksChart({ tokens, traces: [], arcs: [], texts, spans, chosen, oncursor() {} });
  document.querySelector("main").replaceChildren(running(tokens, 0, null), tracks.element);
}"""
LEFTS = "all => all.map((own) => own.getBoundingClientRect().x)"


def test_mixed_scripts_and_missing_words(page):
    for words, from_the_left in [
        ([*HEBREW, "John", "-", "Smith", "2", "."], [7, 3, 4, 5, 6, 2, 1, 0]),
        (["He", "said", *HEBREW[:2], ",", "twice"], [0, 1, 3, 2, 4, 5]),
    ]:
        page.evaluate(DRAW, words)
        for selector in (".token", ".track.words text"):
            assert np.argsort(page.locator(selector).evaluate_all(LEFTS)).tolist() == from_the_left
    page.evaluate(DRAW, [None, "NULL"])
    assert texts(page, ".token") == texts(page, ".track.words text") == ["⟨no word⟩", "NULL"]


def test_blanks_brackets_infinities_and_scrolled_labels(page):
    curve = "CASE WHEN token_id = 1 THEN 'inf'::DOUBLE ELSE token_id END"
    visit(page, "sentence", token=1, curve=curve)
    expect(page.locator(".tread")).to_have_count(2)
    assert texts(page, "output")[-1] == "inf"
    assert texts(page, "[data-panel=sentence] header .note") == ["in document 0, tokens 0 to 2"]

    for word, way in [("dog", "ltr"), (HEBREW[0], "rtl")]:
        page.evaluate(DRAW, ["(", " the", "\u200b", *[word] * 60])
        for selector in (".token", ".track.words text"):
            assert texts(page, selector)[:3] == ["(", "␣the", "\\u200b"]
            expect(page.locator(selector).first).to_have_css("direction", way)
        expect(page.locator(".track.words text").first).not_to_be_in_viewport()
        expect(page.locator(".span text")).to_be_in_viewport()


def test_sql_pages_downloads_and_drafts(page, ds):
    page.keyboard.press("5")
    run(page, query := "SELECT token_id, u[1] AS x FROM tokens ORDER BY x")
    rows = ds.sql(query).to_pandas()
    assert_shows(page, "td:nth-child(2)", rows.x[:20])
    page.get_by_label("Next page").click()
    assert_shows(page, "td:nth-child(2)", rows.x[20:40])
    page.locator(".answer a").first.click()
    page.go_back()
    assert_shows(page, ".answer td:nth-child(2)", rows.x[20:40])
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").dblclick()
    pd.testing.assert_frame_equal(pd.read_csv(download.value.path()), rows, check_dtype=False)

    page.get_by_label("Query").fill(draft := "SELECT 7 AS edited")
    page.reload()
    expect(page.locator(".stale")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    assert download.value.path().read_text().split() == ["edited", "7"]
    page.get_by_role("link", name="The commonest words").click()
    expect(page.locator(".answer th")).to_have_text(["word", "n"])
    page.get_by_role("link", name=draft).click()
    expect(page.get_by_label("Query")).to_have_value(draft)
    page.get_by_label("Query").press("End")
    page.get_by_text("tokens", exact=True).click()
    page.get_by_role("button", name="position").click()
    assert state(page.url)["typed.query"] == f'{draft}"position"'


# For each view: a state with every parameter, and what each control of it may change.
STATES = {
    "find": (
        {"target": "phrase", "where": "true", "layers": "[cu]", "method": "f1", "threshold": "0"}
        | {"held_out": "sentence_id > 9", "group": "sentence_id", "class": "phrase = 'VP'"},
        {"list": "list", "field-method": "method", "field-class": "class", "Next-page": "page"},
    ),
    "find, at the start": (
        {"control": "word"},
        {"list": "list", "field-method": "method", "target": "target"},
    ),
    "find, a list": (
        {"list": "1", "label": "", "condition": "true", "layer": "f", "order": "-max", "page": "1"},
        {"list": "list", "field-layer": "layer", "field-order": "order"}
        | dict.fromkeys(["Previous-page", "Next-page"], "page"),
    ),
    "unit": (
        {"layer": "c", "unit": "3", "by": "depth", "where": "true", "count": "20", "fires": "0"},
        {"fires": "fires", "field-layer": "layer", "by": "by", "count": "count"}
        | dict.fromkeys(["Previous-unit", "Next-unit"], "unit"),
    ),
    "sentence": (
        {"where": "true", "units": "c[3]", "curve": "position", "page": "1", "token": "70"},
        {"toggle": "units", "hit": "token"}
        | dict.fromkeys(["Previous-sentence", "Next-sentence"], "token")
        | dict.fromkeys(["Previous-page", "Previous-match", "Next-match"], "page token"),
    ),
}

# Starting each time from the same address, it types in every field and then uses one control.
USE_EACH_CONTROL = """async (start) => {
  const { go } = await import("./parts/route.js");
  const all = (selector) => [...document.querySelectorAll(`main :is(${selector})`)];
  const drawn = () => new Promise((done) => addEventListener("drawn", done, { once: true }));
  const values = () => Object.fromEntries(all("input").map((own) => [own.name, own.value]));
  const view = start.split("?")[0];
  const kind = (control) => control.id.replace(/^(hit|toggle|by|count)-.*/, "$1"); // of a row
  const controls = () => {
    const found = all(`select, a[href^="${view}"]:not([aria-current])`);
    found.push(...all("button.primary"));
    return [...Map.groupBy(found, kind).values()].map(([first]) => first);
  };
  const [uses, { fetch }] = [[], window];
  do {
    go(start);
    while (all("[aria-busy=true]").length) await drawn();
    for (const input of all("input")) {
      input.value = input.type === "number" ? 5 : `${input.value} `;
      input.dispatchEvent(new Event("input"));
    }
    const [control, typed] = [controls()[uses.length], values()];
    window.fetch = () => new Promise(() => {}); // nobody reads the answers to the new question
    if (control.matches("select")) {
      control.selectedIndex = (control.selectedIndex + 1) % control.length;
      control.dispatchEvent(new Event("change"));
    } else control.click();
    window.fetch = fetch;
    uses.push({ id: control.id, typed, address: location.hash, shown: values() });
  } while (!uses.at(-1).id.startsWith("submit"));
  return uses;
}"""


@pytest.mark.parametrize("name", STATES)
def test_every_control_changes_its_own_parameter_and_keeps_the_others(page, name):
    params, changes = STATES[name]
    start = f"#{name.partition(',')[0]}?{urllib.parse.urlencode(params)}"
    unused = set(changes)
    for use in page.evaluate(USE_EACH_CONTROL, start):
        kind = next((kind for kind in changes if use["id"].startswith(kind)), None)
        assert kind or use["id"].startswith("submit"), use["id"]
        unused.discard(kind)
        own, after = set(changes.get(kind, "").split()), state(use["address"])
        typed = {key[6:]: after.pop(key) for key in list(after) if key.startswith("typed.")}
        places = set() if typed else {"page", "token", "class"}  # a new target or search ends them
        for key, value in (params | use["typed"]).items():
            if key not in own | places:
                assert (after | typed)[key] == value == use["shown"].get(key, value), use
    assert not unused


def test_a_ranking_keeps_its_class_and_says_what_it_is(page):
    note = page.locator("[data-panel=rank] header .note")
    visit(page, "find", target="pos", method="auroc", layers="c")
    page.get_by_label("Class against the rest").select_option("pos = 'NN'")
    page.get_by_label("Layers").fill("u")
    expect(page.locator(".pending")).to_be_visible()
    page.get_by_role("button", name="Rank").click()
    expect(note).to_have_text("7 units by AUROC with pos = 'NN'")
    page.get_by_label("Filter").fill("pos <> 'NN'")
    page.keyboard.press("Enter")
    expect(page.locator("main .notice")).to_contain_text("no class pos = 'NN'")
    page.go_back()
    expect(page.get_by_label("Filter")).to_have_value("")

    visit(page, "find", layers="u")
    page.get_by_label("Control for").fill("word = ';'; position")
    page.get_by_role("link", name="depth_vp").click()
    expect(note).to_contain_text("partial correlation with depth_vp, controlling for word = ';';")
    page.get_by_label("Control for").fill(";")
    page.keyboard.press("Enter")
    expect(note).to_have_text("7 units by correlation with depth_vp")


def test_a_unit_of_few_words_a_typed_filter_and_long_labels(page):
    visit(page, "unit", layer="v", count=1, where="token_id < 12")
    words = texts(page, "[data-panel=types] td a")
    assert sorted(words) == sorted(["it's", f"{IMAGE[:31]}…", HEBREW[1], CHINESE[1]])
    page.get_by_label("Filter").fill("pos = 'NN'")
    page.get_by_role("link", name="Read sentences").click()
    expect(page.get_by_label("Filter")).to_have_value("pos = 'NN'")
    expect(page.locator(".reading .chosen")).to_have_class(re.compile("missing"))

    script = """async () => {
      const { profileChart } = await import("./charts/profile.js");
      const group = (x) => ({ x, n: 1, mean: x / 1e5 - 1, q1: -1, median: -1, q3: -1 });
      const ranges = [{ low: -0.99999, high: -0.99992 }, { low: 2, high: 9 }];
      const chart = profileChart([0, 8].map(group), "x", "y", ranges);
      document.querySelector("main").replaceChildren(chart);
    }"""
    page.evaluate(script)
    assert "-0.99992" in texts(page, "svg text")
    assert min(page.locator("svg text").evaluate_all("all => all.map(t => t.getBBox().x)")) >= 0
    page.locator(".target").first.hover(force=True)
    expect(page.locator("#tip bdi")).to_have_text("x = -0.99999 to -0.99992")


def test_a_large_remote_layer_waits_for_a_click(page, ds, monkeypatch):
    monkeypatch.setattr(overview, "SMALL_LAYER_BYTES", 0)
    page.reload()
    visit(page, "unit", layer="c", unit=COUNTER)
    expect(page.locator(".state strong")).to_have_text("These need the download too")
    expect(page.locator("[data-panel]")).to_have_count(1)

    # So small a layer has an index only with these settings, which the worker lacks.
    tiles.change(monkeypatch, extremes_share=1, fewest_extremes=2)
    ds.index("c", progress=False)
    listed = answer(units.preview, ds, {"layer": "c", "unit": "0", "by": "pos"}).body
    headers = {"Actstore-Warnings": "[]"}
    page.route("**/api/preview", lambda sent: sent.fulfill(body=listed, headers=headers), times=1)
    visit(page, "unit", layer="c")
    values = ds.sql("SELECT c[0] AS v FROM tokens").to_pandas().v
    assert_shows(page, ".lowest b", values.nsmallest(10))
    assert_shows(page, ".figures div:nth-last-child(-n + 2) dd", [values.min(), values.max()])
    expect(page.locator(".token.missing")).to_have_count(0)
    page.get_by_role("link", name="Download up to").click()
    expect(page.locator(".bar")).to_have_count(40)
    assert state(page.url)["download"] == "c"
    monkeypatch.undo()
    page.reload()


def test_arcs_and_keys_that_are_pressed_while_loading(page, ds):
    tokens = ds.sql("SELECT token_id, sentence_id, pos, word, deprel FROM tokens").to_pandas()
    matches = tokens[tokens.pos == "NN"].groupby("sentence_id").token_id.min().tolist()
    held = []
    page.route("**/api/search", held.append, times=1)
    with page.expect_request("**/api/search"):
        visit(page, "sentence", where="pos IN ('NN')", units="", token=matches[7])
    for key in ["n", "n", "p", "]", "ArrowRight"]:  # the ninth match is on the next page
        page.keyboard.press(key)
    held[0].continue_()
    sentence = tokens[tokens.sentence_id == tokens.sentence_id[matches[8]] + 1]
    page.wait_for_url(lambda address: state(address).get("token") == str(sentence.index[1]))
    assert state(page.url)["page"] == "1"

    assert texts(page, ".arc text") == sentence.deprel.tolist()
    middles = page.locator(".track.words text").evaluate_all(
        "all => all.map(t => t.x.baseVal[0].value)"
    )
    ends = "all => all.map(p => [0, p.getTotalLength()].map(at => p.getPointAtLength(at).x))"
    starts, arrows = np.array(page.locator(".arc path:not(.arrow)").evaluate_all(ends)).T
    np.testing.assert_allclose(arrows, middles, atol=0.1)
    np.testing.assert_allclose(starts, middles[0], atol=8)


def test_an_address_of_an_earlier_run_leads_back_to_its_view(page, url, explorer):
    view = "#sql?query=SELECT+1"
    earlier = urllib.parse.urljoin(url, f"/earlier/{view}")
    assert page.goto(earlier).status == 403
    assert url.split("/")[3] not in page.content()
    page.get_by_label("Address").fill("http://127.0.0.1:1/wrong/")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("Address").fill(explorer.url)  # as printed, with the far end's port
    page.keyboard.press("Enter")
    expect(page.get_by_label("Query")).to_have_value("SELECT 1")
    assert page.url == url + view
    page.goto(earlier)
    page.goto(url)
    expect(page).to_have_url(url + view)


CONTRASTS = """() => {
  const luminance = (name) => {
    document.body.style.color = `var(${name})`;
    const linear = (v) => (v <= 10 ? v / 3294.6 : ((v / 255 + 0.055) / 1.055) ** 2.4);
    const [r, g, b] = getComputedStyle(document.body).color.match(/\\d+/g).map(linear);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  return ["--above", "--below"].map((name) => luminance(name) / luminance("--ink"));
}"""


def test_themes_and_narrow_windows(page):
    assert min(page.evaluate(CONTRASTS)) >= 4.5
    page.keyboard.press("t")
    page.reload()
    page.locator("h1").wait_for()
    assert max(page.evaluate(CONTRASTS)) <= 1 / 4.5  # now the ink is the lighter
    page.set_viewport_size({"width": 375, "height": 600})
    asked = {"target": "depth", "held_out": "sentence_id > 9", "layers": "u", "word": "the"}
    clicks = {"sentence": ("[id^=hit] >> nth=-1", ".reading"), "sql": ("#example-1", ".editor")}
    for view in ("overview", "find", "unit", "sentence", "sql"):
        visit(page, view, **asked, query="FROM range(20)")
        expect(page.locator("[aria-busy=true], .failure")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        if view == "find":
            box = page.get_by_role("columnheader", name="held out").bounding_box()
            assert box["x"] + box["width"] <= 375
        if view in clicks:
            page.locator(clicks[view][0]).click()
            expect(page.locator(clicks[view][1])).to_be_in_viewport()


def test_from_a_label_to_a_feature_to_a_sentence(page, made):
    ds, features = made
    name, label = f"f[{FEATURE}]", f"nouns {IMAGE}"
    visit(page, "find")
    page.get_by_role("link", name="By label or statistic").click()
    page.get_by_label("Label").fill("nouns")
    page.keyboard.press("Enter")
    expect(page.locator("td .unit-label")).to_have_text([label])
    page.get_by_role("link", name=name).click()
    expect(page.locator(".stack > .unit-label")).to_have_text(label)
    assert_shows(page, ".highest b", features[FEATURE].nlargest(10))
    best = ds.rank_labels("f", FEATURE).to_pandas().iloc[0]
    shown = texts(page, "[data-panel=predictors] tr:first-child td")
    assert shown[:3] == ["posNN", f"{100 * best.precision:#.3g}%", f"{100 * best.recall:#.3g}%"]
    assert texts(page, "[data-panel=decoder] td bdi") == [SCRIPT, "␣cat"]
    expect(page.locator("[data-panel=together]")).to_contain_text("It's 100% Noun")
    expect(page.locator("[aria-busy=true], .failure, body script, main img")).to_have_count(0)

    page.locator(".highest a").first.click()
    expect(page.locator(".reading .unit-label")).to_have_text(label)
    page.locator(".reading .token").nth(2).click()
    active = features.iloc[2][features.iloc[2] > 0].nlargest(10)
    page.reload()  # the token is in the address
    assert texts(page, "[data-panel=active] a.unit") == [f"f[{unit}]" for unit in active.index]
    page.get_by_role("link", name="Hide").click()
    expect(page.locator(".reading a.unit")).to_have_count(0)


def test_cancelling(page, explorer, monkeypatch):
    """It comes last, since it costs the worker that has everything loaded."""
    visit(page, "sql", query="SELECT 1 WHERE false")
    expect(page.locator(".state strong")).to_have_text("No rows")
    monkeypatch.setattr(pool, "GRACE_SECONDS", 0)
    (worker,) = explorer._pool._workers
    run(page, "SELECT sum(hash(range)) FROM range(1000000000000000)")
    while not explorer._pool._idle.empty():
        page.wait_for_timeout(20)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".state strong")).to_have_text("Cancelled")
    assert worker.process.wait(120) == -signal.SIGKILL
