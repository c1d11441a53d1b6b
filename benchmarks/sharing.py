"""What queries on a URL transfer and take, and the speed of verify, copy and export.

The server is on loopback, in this process, and waits before each reply as a distant one would.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import seconds

import actstore
from actstore._explorer.handlers import HANDLERS
from actstore._explorer.worker import answer
from actstore.store.io.cache import cache

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.servers import http_server

QUERIES = {
    "one unit": "SELECT corr(c[17], depth) FROM tokens",
    "one unit, streamed": "SELECT max(c[17] * depth) FROM tokens",
    "a unit's top tokens": "SELECT token_id, c[17] FROM tokens ORDER BY c[17] DESC LIMIT 20",
    "a unit over a bar": "SELECT depth, c[17] FROM tokens WHERE c[17] > $bar ORDER BY token_id",
    "a unit's extremes": "SELECT min(c[17]), arg_max(token_id, c[17], 10) FROM tokens",
    "one token": "SELECT c FROM tokens WHERE token_id = 5000",
    "all units": "SELECT avg(c) FROM tokens",
    "all units, streamed": "SELECT max(list_sum(c)) FROM tokens",
}
UNIT_PAGE = {
    "a unit's page": ["preview"],
    "  after its click": ["extremes", "profile", "histogram", "types"],
}


def unit_page(url: str, server, values: np.ndarray) -> None:
    """What the explorer downloads for a unit: at first, and then in all after the click."""
    cache.reset()
    server.log.clear()
    remote, asked = actstore.open(url), {"layer": "c", "unit": "17", "by": "depth"}
    for title, names in UNIT_PAGE.items():
        start = time.perf_counter()
        replies = [answer(HANDLERS[name], remote, asked) for name in names]
        print(f"{title:<22}{time.perf_counter() - start:5.2f} s, {transfer(server, values)}")
        assert all(reply.status == 200 for reply in replies)
        (shown,) = json.loads(replies[0].body)["extremes"]["rows"]
        assert shown["highest"] == np.argsort(-values[:, 17], kind="stable")[:10].tolist()


def transfer(server, values: np.ndarray) -> str:
    return f"{server.sent() / values.nbytes:7.2%} of the layer, {len(server.log):3} requests"


def size_and_error(path: Path, values: np.ndarray) -> None:
    """Errors are in standard deviations of each unit, among the tokens that are no outliers."""
    dataset = actstore.open(path)
    layer, peaks = dataset.info()["layers"]["c"], np.abs(values).max(axis=1)
    errors = dataset.to_xarray("c").c.to_numpy() - values
    is_usual = peaks < 5 * np.nanmedian(peaks)
    relative = np.sqrt(np.square(errors[is_usual]).mean(axis=0)) / values[is_usual].std(axis=0)
    index = sum(file.stat().st_size for file in path.glob("layers.zarr/c/c/extremes"))
    print(
        f"{layer['dtype']:<10}{layer['bytes'] / values.nbytes:6.1%} of float32, and an index of "
        f"{index / layer['bytes']:.1%}; error {np.median(relative):.2%} in the median unit, "
        f"{relative.max():.2%} in the worst"
    )
    if recorded := layer["rounding"]:
        np.testing.assert_allclose(recorded["largest"], np.nanmax(np.abs(errors)), rtol=1e-5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--delay", type=float, default=0.03, help="of each reply, in seconds")
    parser.add_argument(
        "--real", nargs=2, metavar=("STORE", "LAYER"), help="take its values and tokens"
    )
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    if options.real:
        store, name = actstore.open(options.real[0]), options.real[1]
        values = store.to_xarray(name)[name][: options.rows].to_numpy()
        layers = ", ".join(f'"{layer}"' for layer in store.layers)
        query = f"SELECT * EXCLUDE (token_id, {layers}) FROM tokens LIMIT {options.rows}"
        tokens = store.sql(query).to_arrow().to_pydict()  # which a unit's page downloads
    else:
        values = rng.standard_normal((options.rows, 768), np.float32)
        tokens = {"word": np.char.add("w", rng.integers(0, 20_000, options.rows).astype(str))}
    rows, units = values.shape
    print(f"{rows:,} x {units} float32, {values.nbytes / 1e6:,.0f} MB")
    bar = np.nanquantile(values[:, 17], 0.999)
    with tempfile.TemporaryDirectory() as folder, http_server(folder) as server:
        path, url = Path(folder, "s"), f"{server.url}/s"
        with actstore.create(path) as writer:
            writer.append(tokens | {"depth": rng.integers(0, 8, rows)}, {"c": values})
        server.fault = lambda request, reply: time.sleep(options.delay) or reply
        for name, template in QUERIES.items():
            query = template.replace("$bar", str(bar))
            expected = actstore.open(path).sql(query).to_arrow()
            cache.reset()
            server.log.clear()
            remote = actstore.open(url)
            first = seconds(remote.sql, query)
            cost = transfer(server, values)
            print(f"{name:<22}{first:5.2f} s, again {seconds(remote.sql, query):5.2f} s, {cost}")
            assert remote.sql(query).to_arrow().equals(expected)
        unit_page(url, server, values)
        cache.reset()
        for name, work, arguments, more in [
            ("verify", actstore.verify, [path], {}),
            ("download", actstore.copy, [url, f"{path}1"], {}),
            ("copy", actstore.copy, [path, f"{path}2"], {}),
            ("copy as float16", actstore.copy, [path, f"{path}3"], {"dtype": "float16"}),
            ("copy as bfloat16", actstore.copy, [path, f"{path}5"], {"dtype": "bfloat16"}),
            ("copy as int8", actstore.copy, [path, f"{path}6"], {"dtype": "int8"}),
            ("index", actstore.open(path).index, [], {}),
            ("copy compressed", actstore.copy, [path, f"{path}4"], {"compress": True}),
            ("export .npy", actstore.export, [path, f"{path}.npy"], {}),
            ("export .parquet", actstore.export, [path, f"{path}.parquet"], {}),
        ]:
            print(f"{name:<22}{seconds(work, *arguments, **more, progress=False):5.2f} s")
        for stored in (path, *(Path(f"{path}{number}") for number in (3, 5, 6))):
            size_and_error(stored, values)


if __name__ == "__main__":
    main()
