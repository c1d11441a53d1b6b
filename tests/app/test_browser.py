"""The explorer's page, in headless Chromium."""

import shutil
import urllib.parse

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import actstore
from actstore._explorer import pool
from helpers import explored
from helpers.explored import CHINESE, COUNTER, FEATURE, HEBREW, IMAGE, SCRIPT

CHROMIUM = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), ""
)
FLAGS = ["--disable-gpu", "--disable-quic"]
UNIT = f"c[{COUNTER}]"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the browser tests need chromium on PATH")


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return explored.treebank(tmp_path_factory.mktemp("browsed"))[0]


@pytest.fixture(scope="module")
def url(ds):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "WORKERS", 1)
        with actstore.explore(ds.path, browser=False, timeout=600) as explorer:
            yield explorer.url


@pytest.fixture(scope="module")
def window():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        expect.set_options(timeout=120_000)  # the first query may compile kernels
        window = browser.new_page(viewport={"width": 1280, "height": 900})
        window.set_default_timeout(120_000)
        yield window


@pytest.fixture
def page(window, url):
    """No script may fail or be refused, and nothing may be asked of any other address."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda note: "status of 400" in note.text or faults.append(note.text),
        "request": lambda request: request.url.startswith(url) or faults.append(request.url),
    }
    for event, listener in listeners.items():
        window.on(event, listener)
    window.goto(url)
    yield window
    for event, listener in listeners.items():
        window.remove_listener(event, listener)
    assert not faults


def visit(page, view, **params):
    page.goto(f"{page.url.partition('#')[0]}#{view}?{urllib.parse.urlencode(params)}")
    expect(page.locator("main")).to_have_attribute("data-view", view)


def texts(page, selector):
    page.locator(selector).first.wait_for(state="attached")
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
    ranking = ds.rank("*", "depth_vp").to_pandas()
    names = [f"{row.layer}[{row.unit}]" for row in ranking.itertuples()]
    assert texts(page, "td a.unit") == names[:15]
    assert_shows(page, "td:nth-child(3)", ranking.score[:15])
    assert_shows(page, ".chart text.name[text-anchor=end]", ranking.groupby("layer").score.first())
    page.keyboard.press("]")
    expect(page.locator("td a.unit")).to_have_text(names[15:])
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
    page.get_by_text("Code").click()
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


def test_blanks_brackets_infinities_and_scrolled_labels(page):
    curve = "CASE WHEN token_id = 1 THEN 'inf'::DOUBLE ELSE token_id END"
    visit(page, "sentence", token=1, curve=curve)
    expect(page.locator(".tread")).to_have_count(2)
    assert texts(page, "output")[-1] == "inf"
    assert texts(page, "header .note") == ["in document 0, tokens 0 to 2"]

    script = """async (words) => {
      const { running } = await import("./parts/tokens.js");
      const { tracksChart } = await import("./charts/tracks.js");
      const tokens = words.map((word, token_id) => ({ word, token_id }));
      const chosen = words.length - 1;
      const spans = [{ label: "S", first_token: 0, last_token: chosen }];
      const texts = [{ name: "word", key: "word" }];
      const tracks = tracksChart({ tokens, traces: [], texts, spans, chosen, oncursor() {} });
      document.querySelector("main").replaceChildren(running(tokens, 0, null), tracks.element);
    }"""
    for word, way in [("dog", "ltr"), (HEBREW[0], "rtl")]:
        page.evaluate(script, ["(", " the", "\u200b", *[word] * 60])
        for selector in (".token", ".track.words text"):
            assert texts(page, selector)[:3] == ["(", "␣the", "\\u200b"]
            expect(page.locator(selector).first).to_have_css("direction", way)
        expect(page.locator(".track.words text").first).not_to_be_in_viewport()
        expect(page.locator(".span text")).to_be_in_viewport()


def test_sql_pages_downloads_and_cancels(page, ds):
    page.locator("h1").wait_for()
    page.keyboard.press("5")
    run(page, query := "SELECT token_id, u[1] AS x FROM tokens ORDER BY x")
    rows = ds.sql(query).to_pandas()
    assert_shows(page, "td:nth-child(2)", rows.x[:20])
    page.get_by_label("Next page").click()
    assert_shows(page, "td:nth-child(2)", rows.x[20:40])
    with page.expect_download() as download:
        page.get_by_role("button", name="CSV").click()
    pd.testing.assert_frame_equal(pd.read_csv(download.value.path()), rows, check_dtype=False)

    run(page, "SELECT sum(hash(range)) FROM range(1000000000000000)")
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".state strong")).to_have_text("Cancelled")
    run(page, "SELECT 1 WHERE false")  # the one worker is free only if that query was stopped
    expect(page.locator(".state strong")).to_have_text("No rows")


def test_themes_and_narrow_windows(page):
    colour = "getComputedStyle(document.body).backgroundColor"
    page.locator("h1").wait_for()
    light = page.evaluate(colour)
    page.keyboard.press("t")
    page.reload()
    page.locator("h1").wait_for()
    assert page.evaluate(colour) != light
    page.set_viewport_size({"width": 380, "height": 700})
    asked = {"target": "depth", "query": "FROM tokens LIMIT 3", "word": "the"}
    for view in ("overview", "find", "unit", "sentence", "sql"):
        visit(page, view, **asked)
        expect(page.locator("[aria-busy=true], .failure")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.set_viewport_size({"width": 1280, "height": 900})


@pytest.fixture
def features(ds):
    yield explored.add_features(ds)
    ds.drop("f")


def test_from_a_label_to_a_feature_to_a_sentence(features, page, ds):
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
