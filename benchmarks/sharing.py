"""What queries on a URL transfer and take, and the speed of verify, copy and export.

The server is on loopback, in this process, and waits before each reply as a distant one would.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import seconds

import actstore
from actstore.store.io.cache import cache

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.servers import http_server

QUERIES = {
    "one unit": "SELECT corr(c[17], depth) FROM tokens",
    "one unit, streamed": "SELECT max(c[17] * depth) FROM tokens",
    "one token": "SELECT c FROM tokens WHERE token_id = 5000",
    "all units": "SELECT avg(c) FROM tokens",
    "all units, streamed": "SELECT max(list_sum(c)) FROM tokens",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--delay", type=float, default=0.03, help="of each reply, in seconds")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    values = rng.standard_normal((options.rows, 768), np.float32)
    print(f"{options.rows:,} x 768 float32, {values.nbytes / 1e6:,.0f} MB")
    with tempfile.TemporaryDirectory() as folder, http_server(folder) as server:
        path, url = Path(folder, "s"), f"{server.url}/s"
        with actstore.create(path) as writer:
            writer.append({"depth": rng.integers(0, 8, options.rows)}, {"c": values})
        server.fault = lambda request, reply: time.sleep(options.delay) or reply
        for name, query in QUERIES.items():
            expected = actstore.open(path).sql(query).to_arrow()
            cache.reset()
            server.log.clear()
            remote = actstore.open(url)
            first = seconds(remote.sql, query)
            cost = (
                f"{server.sent() / values.nbytes:6.1%} of the layer, {len(server.log):3} requests"
            )
            print(f"{name:<22}{first:5.2f} s, again {seconds(remote.sql, query):5.2f} s, {cost}")
            assert remote.sql(query).to_arrow().equals(expected)
        cache.reset()
        for name, work, arguments, more in [
            ("verify", actstore.verify, [path], {}),
            ("download", actstore.copy, [url, f"{path}1"], {}),
            ("copy", actstore.copy, [path, f"{path}2"], {}),
            ("copy as float16", actstore.copy, [path, f"{path}3"], {"dtype": "float16"}),
            ("copy compressed", actstore.copy, [path, f"{path}4"], {"compress": True}),
            ("export .npy", actstore.export, [path, f"{path}.npy"], {}),
            ("export .parquet", actstore.export, [path, f"{path}.parquet"], {}),
        ]:
            print(f"{name:<22}{seconds(work, *arguments, **more, progress=False):5.2f} s")


if __name__ == "__main__":
    main()
