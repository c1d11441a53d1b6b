"""Seeded random queries, against plain DuckDB, with pushdown on and off."""

import random

import pytest

from helpers.oracle import WIDTHS

TARGETS = ["depth", "score", "position % 2", "1", "(pos = 'NN')::INT", "h[1]", "nullif(depth, 2)"]
KEYS = ["word", "pos", "split", "depth > 1", "lower(word)", "score > 0", "c[4]", "token_id // 70"]
FILTERS = [
    *("pos = 'NN'", "word IS NULL", "depth > 9", "score < 0", "token_id BETWEEN 20 AND 30"),
    *("word LIKE '%t%' OR pos = 'DT'", "u[0] > 0", "NOT split = 'test'", "token_id = 13"),
]
JOINS = [
    "",
    "",
    "JOIN (SELECT sentence_id, good FROM sentences) USING (sentence_id)",
    "JOIN (SELECT first_token a, last_token z FROM spans) ON token_id BETWEEN a AND z",
    "LEFT JOIN (SELECT last_token FROM spans) ON token_id = last_token",
]
CELLS = ["", "layer = 'c'", "layer IN ('c', 'u') AND unit > 1", "unit IN (2, 5, 6)", "unit = 4"]
UNARY = "count sum avg min max var_pop var_samp stddev stddev_pop median"
BINARY = "corr covar_pop covar_samp regr_slope regr_intercept regr_r2 regr_count regr_sxx regr_avgy"


def choose(rng, options, on_activations):
    """`activations` has no vector columns."""
    return rng.choice([option for option in options if not (on_activations and "[" in option)])


def aggregate(rng, on_activations):
    """A call with {x} in place of the activation."""
    x = rng.choice(["{x}"] * 4 + ["abs({x})", "({x} > 0.1)::INT", "({x} <= 1)::INT", "{x} * 2"])
    target = choose(rng, TARGETS, on_activations)
    call = rng.choice(
        [
            f"{rng.choice(UNARY.split())}({x})",
            f"{rng.choice(UNARY.split())}({x})",
            f"{rng.choice(BINARY.split())}({x}, {target})",
            f"{rng.choice(BINARY.split())}({target}, {x})",
            f"quantile_{rng.choice(['cont', 'disc'])}({x}, 0.{rng.randrange(10)})",
            f"{rng.choice(['min', 'max'])}({x}, {rng.randint(1, 4)})",
        ]
    )
    return call + (f" FILTER ({choose(rng, FILTERS, on_activations)})" * (rng.random() < 0.3))


def generate(rng):
    """Our query and DuckDB's."""
    long = rng.random() < 0.4
    keys = list({choose(rng, KEYS, long): None for _ in range(rng.randint(0, 2))})
    conditions = [f"({choose(rng, FILTERS, long)})" for _ in range(rng.randint(0, 2))]
    ours, theirs = [], []
    for _ in range(rng.randint(1, 3)):
        call, layer = aggregate(rng, long), rng.choice("ccchu")
        if long or rng.random() < 0.5:
            ours.append(
                call.format(x="value" if long else f"{layer}[{rng.randrange(WIDTHS[layer])}]")
            )
            theirs.append(ours[-1])
        else:
            ours.append(call.format(x=layer))
            theirs.append(f"EACH({WIDTHS[layer]}: {call.format(x=f'{layer}[#]')} :)")
    if long:
        keys += rng.choice([["layer", "unit"], ["layer", "unit"], ["unit"]])
        conditions += filter(None, [rng.choice(CELLS)])
    extra = rng.choice([[], ["count(*)"], ["avg(score)", "count(DISTINCT word)"]])
    rest = f"FROM {'activations' if long else 'tokens'} {rng.choice(JOINS)}"
    rest += f" WHERE {' AND '.join(conditions)}" * bool(conditions)
    rest += f" GROUP BY {', '.join(keys)}" * bool(keys)
    rest += " HAVING count(*) > 3" * (rng.random() < 0.2)
    return (f"SELECT {', '.join(keys + calls + extra)} {rest}" for calls in (ours, theirs))


@pytest.mark.parametrize("seed", range(120))
def test_aggregates(data, half_data, seed):
    (half_data if seed % 3 == 0 else data).check(*generate(random.Random(seed)))


@pytest.mark.parametrize("seed", range(4))
def test_aggregates_of_sparse_layers(sparse_data, large_tasks, seed):
    sparse_data.check(*generate(random.Random(seed)))


@pytest.mark.parametrize("seed", range(24))
def test_top_k_per_unit(data, half_data, seed):
    rng = random.Random(seed)
    function, ties = rng.choice(
        [("rank", ""), ("row_number", ", token_id"), ("row_number", ", word, token_id DESC")]
    )
    (half_data if seed % 2 else data).check(
        f"""SELECT layer, unit, token_id, value FROM activations
        WHERE {choose(rng, FILTERS, True).join("()")} AND {rng.choice(CELLS) or "true"}
        QUALIFY {function}() OVER (
            PARTITION BY layer, unit ORDER BY value {rng.choice(["ASC", "DESC"])}{ties}
        ) <= {rng.randint(1, 12)}"""
    )
