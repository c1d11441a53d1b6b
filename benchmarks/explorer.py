"""How long the explorer's views take in Chromium, from a change of address to the last panel.

Give it a store with words and a layer, or --features for the store of sparse_layers.py.
docs/performance.md has the figures.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import psutil
import sparse_layers
from playwright.sync_api import sync_playwright

import actstore

# It gives the milliseconds until no panel is busy and the next frame is drawn.
VISIT = """async (address) => {
  const next = (event) => new Promise((done) => addEventListener(event, done, { once: true }));
  const start = performance.now();
  location.hash = address;
  await next("hashchange");
  while (document.querySelector("[aria-busy=true]")) await next("drawn");
  await new Promise(requestAnimationFrame);
  const failure = document.querySelector(".failure");
  if (failure) throw new Error(failure.textContent);
  return performance.now() - start;
}"""


def views(store: actstore.Dataset, repeats: int) -> dict[str, list[str]]:
    """No two addresses ask the same, so that the page has no answer kept."""
    rng = np.random.default_rng(0)
    layer, width = next(iter(store.layers.items()))
    units = rng.choice(width, (2, repeats), replace=False).tolist()
    tokens = rng.choice(len(store), repeats, replace=False).tolist()
    common = "SELECT word FROM tokens GROUP BY word ORDER BY count(*) DESC, word LIMIT ?"
    words = store.sql(common, [repeats]).to_pandas()["word"]
    asked = {
        ("unit", "by pos"): [{"layer": layer, "unit": unit, "by": "pos"} for unit in units[0]],
        ("unit", "by depth"): [{"layer": layer, "unit": unit, "by": "depth"} for unit in units[1]],
        ("sentence", "by token"): [
            {"token": token, "units": f"{layer}[{a}],{layer}[{b}]"}
            for token, a, b in zip(tokens, *units, strict=True)
        ],
        ("sentence", "by word"): [
            {"word": word, "units": f"{layer}[{unit}]"}
            for word, unit in zip(words, units[0], strict=True)
        ],
        ("find", "all layers"): [{"target": f"depth + {n}"} for n in range(repeats)],
    }
    return {
        " ".join(name): [f"#{name[0]}?{urlencode(fields)}" for fields in params]
        for name, params in asked.items()
    }


def feature_views(store: actstore.Dataset, repeats: int) -> dict[str, list[str]]:
    """The features of sparse_layers.py: some at random, and the commonest, which take longest."""
    rng = np.random.default_rng(0)
    chosen = {
        "feature": rng.choice(sparse_layers.UNITS, repeats, replace=False),
        "feature, commonest": sparse_layers.BY_RANK[:repeats],
    }
    return {
        **{name: [f"#unit?unit={unit}&by=tag" for unit in units] for name, units in chosen.items()},
        "list by density": [f"#find?list=1&order=-density&page={n}" for n in range(repeats)],
        "sentence": [f"#sentence?token={token}" for token in rng.choice(len(store), repeats)],
        "find by F1": [f"#find?method=f1&target=depth%3E{n % 7}.{n}" for n in range(repeats)],
    }


def processor_seconds() -> np.ndarray:
    """So far, of the workers and of the browser."""
    seconds = np.zeros(2)
    for child in psutil.Process().children(recursive=True):
        seconds[int("python" not in child.name())] += sum(child.cpu_times()[:2])
    return seconds


def measure(store: actstore.Dataset, first: str, addresses: dict[str, list[str]]) -> None:
    visits = next(iter(addresses.values()))
    print(f"{len(store):,} tokens, {store.layers}; seconds over {len(visits)} visits")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        )
        page = browser.new_page()
        start = time.perf_counter()
        with actstore.explore(store, browser=False) as explorer:
            page.goto(explorer.url)
            page.wait_for_selector("h1")
            print(f"  {'the overview':<20}{time.perf_counter() - start:.2f} after the start")
            page.evaluate("(address) => { location.hash = address; }", first)
            page.wait_for_selector(".contexts")
            print(f"  {'the first tokens':<20}{time.perf_counter() - start:.2f} after the start")
            page.wait_for_selector("[aria-busy=true]", state="detached")
            print(f"  {'the first unit':<20}{time.perf_counter() - start:.2f} after the start")
            for name, visits in addresses.items():
                before = processor_seconds()
                seconds = [page.evaluate(VISIT, address) / 1000 for address in visits]
                workers, drawing = (processor_seconds() - before) / len(visits)
                print(
                    f"  {name:<20}median {np.median(seconds):.2f}, slowest {max(seconds):.2f}; "
                    f"processor: workers {workers:.2f}, browser {drawing:.2f}"
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", help="With --features, it is written if not given.")
    parser.add_argument("--features", action="store_true")
    parser.add_argument(
        "--tokens", type=int, default=sparse_layers.TOKENS, help="Of a written store."
    )
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    if not (options.store or options.features):
        parser.error("Give a store, or --features.")
    with tempfile.TemporaryDirectory() as folder:
        if not (path := options.store):
            sparse_layers.write_store(path := Path(folder, "sparse.acts"), options.tokens)
        store = actstore.open(path)
        if options.features:
            measure(store, "#unit?by=tag", feature_views(store, options.repeats))
        else:
            measure(store, "#unit?by=position", views(store, options.repeats))
