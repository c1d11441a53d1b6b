"""Questions with vector expressions, against NumPy in RAM. The answers are compared.

docs/performance.md has the method and the figures.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import scipy.sparse
from generated import Shape, batches, write_store
from measuring import PAUSE, seconds, target

import actstore

PARTS = "numpy", "types", "spans"
DTYPES = "float32", "float16", "bfloat16", "int8"
SENTENCE = 20
STEPS = "(SELECT *, {} AS x FROM tokens WINDOW w AS (PARTITION BY sentence_id ORDER BY token_id))"
CHANGE = STEPS.format("c - lag(c) OVER w")
OF_UNITS = "FROM activations WHERE layer = 'c'"
BY_UNIT = "GROUP BY unit ORDER BY unit"


class Arrays(NamedTuple):
    c: np.ndarray
    h: np.ndarray
    depth: np.ndarray
    d: np.ndarray  # a direction


def dots(x, y):
    return np.einsum("ru,ru->r", x, y)


def cosines(x, y):
    return dots(x, y) / np.sqrt(dots(x, x) * dots(y, y))


def blocks(function, *arrays):
    """In blocks that stay in the cache, which is faster than one large temporary."""
    for start in range(0, len(arrays[0]), 200):
        yield function(*(array[start : start + 200] for array in arrays))


def total(function, *arrays):
    return sum(block.sum(axis=0).astype(float) for block in blocks(function, *arrays))


def mean(function, *arrays):
    return total(function, *arrays) / len(arrays[0])


def per_token(function, *arrays):
    return np.concatenate(list(blocks(function, *arrays)))


def by(keys, values):
    ones = scipy.sparse.csr_array((np.ones(len(keys), np.float32), (keys, np.arange(len(keys)))))
    return ((ones @ values).T / np.bincount(keys)).T


def r(x, y):
    return np.corrcoef(x, y)[0, 1]


def paired_r(x, y):
    sx, sy, sxx, syy, sxy = (
        sums / len(x)
        for sums in (
            x.sum(0),
            y.sum(0),
            *(np.einsum("ru,ru->u", *p) for p in ((x, x), (y, y), (x, y))),
        )
    )
    return (sxy - sx * sy) / np.sqrt((sxx - sx * sx) * (syy - sy * sy))


def steps(x):
    return np.diff(x.reshape(-1, SENTENCE, x.shape[1]), axis=1).reshape(-1, x.shape[1])


def top(scores, k=10):
    best = np.argpartition(-scores, k)[:k]
    return best[np.argsort(-scores[best])]


def deviation(x, centre):
    return mean(lambda block: np.abs(block - centre), x)


def entropy(x):
    weights = np.exp(x)
    sums = weights.sum(axis=1)
    return np.log(sums) - dots(weights, x) / sums


Question = tuple[str, Callable[[Arrays], object]]
FIRST: dict[str, Question] = {
    "a direction against a target": (
        "SELECT corr(list_dot_product(c, $d), depth) FROM tokens",
        lambda a: r(a.c @ a.d, a.depth),
    ),
    "norm by position": (
        "SELECT avg(sqrt(list_sum(c * c))) FROM tokens GROUP BY position ORDER BY position",
        lambda a: np.sqrt(dots(a.c, a.c)).reshape(-1, SENTENCE).mean(axis=0),
    ),
    "two layers' similarity": (
        "SELECT avg(list_cosine_similarity(c, h)) FROM tokens",
        lambda a: cosines(a.c, a.h).mean(),
    ),
    "what a block adds, by group": (
        "SELECT avg(c - h) FROM tokens GROUP BY depth ORDER BY depth",
        lambda a: by(a.depth, a.c) - by(a.depth, a.h),
    ),
    "the update at each step": (
        f"SELECT avg(x) FROM {CHANGE}",
        lambda a: mean(steps, a.c) * SENTENCE / (SENTENCE - 1),
    ),
    "rectified mean": (
        "SELECT avg(greatest(c, 0)) FROM tokens",
        lambda a: mean(lambda c: np.maximum(c, 0), a.c),
    ),
    "how often each unit fires": (
        f"SELECT count(*) {OF_UNITS} AND value > 0.45 {BY_UNIT}",
        lambda a: total(lambda c: c > 0.45, a.c),
    ),
    "the commonest winning unit": (
        "SELECT mode(top_unit(c)) FROM tokens",
        lambda a: np.bincount(a.c.argmax(axis=1)).argmax(),
    ),
    "unit by unit across layers": ("SELECT corr(c, h) FROM tokens", lambda a: paired_r(a.c, a.h)),
    "nearest tokens to a vector": (
        "SELECT token_id FROM tokens ORDER BY list_cosine_similarity(c, $d) DESC LIMIT 10",
        lambda a: top(a.c @ a.d / np.sqrt(dots(a.c, a.c))),
    ),
    "a mean for each sentence": (
        "SELECT avg(c) FROM tokens GROUP BY sentence_id ORDER BY sentence_id",
        lambda a: a.c.reshape(-1, SENTENCE, a.c.shape[1]).mean(axis=1),
    ),
}
MORE: dict[str, Question] = {
    "active units a token": (
        "SELECT avg(list_sum((c > 0)::INT)) FROM tokens",
        lambda a: np.count_nonzero(a.c > 0) / len(a.c),
    ),
    "L1 norm by group": (
        "SELECT avg(list_sum(abs(c))) FROM tokens GROUP BY depth ORDER BY depth",
        lambda a: by(a.depth, per_token(lambda c: np.abs(c).sum(axis=1), a.c)),
    ),
    "tokens with a huge value": (
        "SELECT count(*) FROM tokens WHERE list_max(abs(c)) > 1.25",
        lambda a: (per_token(lambda c: np.abs(c).max(axis=1), a.c) > 1.25).sum(),
    ),
    "the largest norms": (
        "SELECT token_id FROM tokens ORDER BY list_sum(c * c) DESC LIMIT 10",
        lambda a: top(dots(a.c, a.c)),
    ),
    "distance between layers": (
        "SELECT avg(c <-> h) FROM tokens",
        lambda a: per_token(lambda c, h: np.sqrt(dots(x := c - h, x)), a.c, a.h).mean(),
    ),
    "relative size of an update": (
        "SELECT avg(sqrt(list_sum((c - h) ** 2) / list_sum(h ** 2))) FROM tokens",
        lambda a: per_token(
            lambda c, h: np.sqrt(dots(x := c - h, x) / dots(h, h)), a.c, a.h
        ).mean(),
    ),
    "similarity to the token before": (
        f"SELECT avg(list_cosine_similarity(c, x)) FROM {STEPS.format('lag(c) OVER w')}",
        lambda a: np.delete(cosines(a.c[1:], a.c[:-1]), np.s_[SENTENCE - 1 :: SENTENCE]).mean(),
    ),
    "size of each unit's steps": (
        f"SELECT avg(abs(x)) FROM {CHANGE}",
        lambda a: mean(lambda c: np.abs(steps(c)), a.c) * SENTENCE / (SENTENCE - 1),
    ),
    "anisotropy": (
        "SELECT avg(list_cosine_similarity(c, (SELECT avg(c) FROM tokens))) FROM tokens",
        lambda a: (a.c @ (m := a.c.mean(0)) / np.sqrt(dots(a.c, a.c) * (m @ m))).mean(),
    ),
    "mean absolute deviation": (
        "SELECT avg(abs(c - (SELECT avg(c) FROM tokens))) FROM tokens",
        lambda a: deviation(a.c, a.c.mean(axis=0)),
    ),
    "mean of unit-length vectors": (
        "SELECT avg(c / sqrt(list_sum(c * c))) FROM tokens",
        lambda a: (1 / np.sqrt(dots(a.c, a.c))) @ a.c / len(a.c),
    ),
    "root mean square": (
        "SELECT sqrt(avg(c * c)) FROM tokens",
        lambda a: np.sqrt(mean(np.square, a.c)),
    ),
    "a gate times a value": (
        "SELECT avg(c * h) FROM tokens",
        lambda a: mean(np.multiply, a.c, a.h),
    ),
    "agreement of signs": (
        "SELECT avg((c * h > 0)::INT) FROM tokens",
        lambda a: mean(lambda c, h: c * h > 0, a.c, a.h),
    ),
    "mean when active": (
        f"SELECT avg(value) {OF_UNITS} AND value > 0 {BY_UNIT}",
        lambda a: total(lambda c: np.maximum(c, 0), a.c) / total(lambda c: c > 0, a.c),
    ),
    "depth where a unit fires": (
        f"SELECT avg(depth) {OF_UNITS} AND value > 0.45 {BY_UNIT}",
        lambda a: (
            sum(blocks(lambda c, y: y @ (c > 0.45), a.c, a.depth.astype(np.float32)))
            / total(lambda c: c > 0.45, a.c)
        ),
    ),
    "each unit's part in a direction": (
        "SELECT max(c * $d) FROM tokens",
        lambda a: np.max(list(blocks(lambda c: (c * a.d).max(axis=0), a.c)), axis=0),
    ),
    "spread of a token's units": (
        "SELECT avg(list_stddev_pop(c)) FROM tokens",
        lambda a: np.sqrt(dots(a.c, a.c) / a.c.shape[1] - a.c.mean(axis=1) ** 2).mean(),
    ),
    "an LSTM's output from its cell": (
        "SELECT avg(tanh(c)) FROM tokens",
        lambda a: mean(np.tanh, a.c),
    ),
    "entropy of a softmax": (
        "SELECT avg(ln(list_sum(exp(c))) - list_sum(exp(c) * c) / list_sum(exp(c))) FROM tokens",
        lambda a: per_token(entropy, a.c).mean(),
    ),
}
BY_TYPE = {
    "every unit against a target": "SELECT corr(c, depth) FROM tokens",
    "mean by group": "SELECT avg(c) FROM tokens GROUP BY depth ORDER BY depth",
    "rectified mean": FIRST["rectified mean"][0],
    "the sum of a token's units": "SELECT avg(list_sum(c)) FROM tokens",
    "norm": "SELECT avg(sqrt(list_sum(c * c))) FROM tokens",
    "a direction against a target": FIRST["a direction against a target"][0],
}


def make(path: Path, shape: Shape) -> Arrays:
    c, h = np.empty((2, shape.rows, shape.units), np.float32)
    tables, start = [], 0
    for tokens, values in batches(shape):
        c[start : start + len(values)] = values
        h[start : start + len(values)] = values / 2 + np.roll(values, 1, axis=1)
        tables.append(tokens)
        start += len(values)
    tokens = pa.concat_tables(tables).append_column("position", [np.arange(start) % SENTENCE])
    if not path.exists():
        with actstore.create(path) as writer:
            writer.append(tokens, {"c": c, "h": h})
    direction = np.random.default_rng(1).normal(size=shape.units).astype(np.float32)
    return Arrays(c, h, tokens["depth"].to_numpy(), direction)


def ask(ds: actstore.Dataset, query: str, direction: np.ndarray) -> np.ndarray:
    column = ds.sql(query, {"d": direction} if "$d" in query else None).to_arrow()[0]
    is_vector = pa.types.is_fixed_size_list(column.type)
    return np.concatenate(
        [np.asarray(c.flatten() if is_vector else c, float) for c in column.chunks]
    )


def paused(work: Callable, *arguments: object) -> float:
    time.sleep(PAUSE)
    return seconds(work, *arguments)


def compare(ds: actstore.Dataset, arrays: Arrays, questions: dict, repeats: int) -> list[float]:
    """Print the times, and return their ratios."""
    print(f"\n{'':<34}   first  repeated    NumPy  ratio")
    ratios = []
    for name, (query, in_numpy) in questions.items():
        first = paused(ask, ds, query, arrays.d)
        expected = np.ravel(in_numpy(arrays))
        np.testing.assert_allclose(ask(ds, query, arrays.d), expected, 2e-3, 2e-4, err_msg=name)
        turns = [
            (paused(ask, ds, query, arrays.d), paused(in_numpy, arrays)) for _ in range(repeats)
        ]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        ratios.append(ours / theirs)
        print(f"{name:<34}{first:8.3f}{ours:10.3f}{theirs:9.3f}{ours / theirs:7.2f}", flush=True)
    return ratios


def compare_types(folder: Path, shape: Shape, repeats: int) -> None:
    """The same values in each type of storage, asked the same questions."""
    for dtype in DTYPES:
        write_store(folder / dtype, shape, dtype)
    stores = [actstore.open(folder / dtype) for dtype in DTYPES]
    direction, ratios = np.random.default_rng(1).normal(size=shape.units).astype(np.float32), []
    print(f"\n{'Seconds for each type':<34}" + "".join(f"{dtype:>10}" for dtype in DTYPES))
    for name, query in BY_TYPE.items():
        exact, *rounded = (ask(ds, query, direction) for ds in stores)
        for answer in rounded:
            np.testing.assert_allclose(answer, exact, 5e-3, 1e-3, err_msg=name)
        turns = [[paused(ask, ds, query, direction) for ds in stores] for _ in range(repeats)]
        times = np.median(turns, axis=0)
        ratios.append(times[1:].max() / times[0])
        print(f"{name:<34}" + "".join(f"{each:10.3f}" for each in times), flush=True)
    target("the worst ratio to float32", max(ratios), 1)


def join_spans(path: Path, rows: int) -> None:
    query = """SELECT label, count(*) FROM tokens
        JOIN spans ON token_id BETWEEN first_token AND last_token GROUP BY label"""
    firsts = np.arange(0, rows, 2)
    tokens = pa.table({"sentence_id": np.arange(rows) // SENTENCE})
    spans = pa.table(
        {"label": ["NP"] * len(firsts), "first_token": firsts, "last_token": firsts + 1}
    )
    with actstore.create(path) as writer:
        writer.append(tokens, {}, spans=spans)
    ds, plain = actstore.open(path), duckdb.connect()
    plain.from_arrow(tokens.append_column("token_id", [np.arange(rows)])).create("tokens")
    plain.from_arrow(spans).create("spans")
    assert ds.sql(query).to_arrow().to_pylist() == plain.sql(query).to_arrow_table().to_pylist()
    ours = seconds(ds.sql, query, repeats=3)
    theirs = seconds(lambda: plain.sql(query).fetchall(), repeats=3)
    target(f"{rows:,} tokens joined to their spans: twice DuckDB's time", ours, 2 * theirs)


def against_numpy(path: Path, shape: Shape, repeats: int) -> None:
    arrays, ds = make(path, shape), actstore.open(path)
    ds.sql("SELECT avg(c * 1), max(list_min(h)) FROM tokens")  # loads libraries and checks tiles
    first = compare(ds, arrays, FIRST, repeats)
    target("the worst ratio", max(first), 1.5)
    target("their geometric mean", statistics.geometric_mean(first), 1)
    target("the worst ratio", max(compare(ds, arrays, MORE, repeats)), 3)
    unseen = "SELECT avg(least(abs(c - h) * depth, 2) - floor(h)) FROM tokens WHERE token_id < 9"
    once, again = seconds(ds.sql, unseen), seconds(ds.sql, unseen)
    target("what a new expression adds, in seconds", once - again, 0.3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--rows", type=int, default=Shape().rows)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="keep the store here, and use what is there")
    options = parser.parse_args()
    shape = Shape(options.rows)
    with tempfile.TemporaryDirectory() as temporary:
        if "numpy" in options.only:
            against_numpy(options.keep or Path(temporary, "two.acts"), shape, options.repeats)
        if "types" in options.only:
            compare_types(Path(temporary), shape, options.repeats)
        for rows in (100_000, 1_000_000) if "spans" in options.only else ():
            join_spans(Path(temporary, f"{rows}.acts"), rows)
