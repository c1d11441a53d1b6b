"""What a rewritten query must keep: each random draw, and expressions of any length."""

import itertools

import pytest

from actstore import ActstoreError
from helpers.oracle import rows


@pytest.mark.parametrize("pushdown", [True, False])
@pytest.mark.parametrize("keys", ["1, 2", "a, b", "ALL"])
def test_two_random_keys_are_two_draws(data, keys, pushdown):
    query = f"SELECT random() < 0.5 a, random() < 0.5 b, avg(c[0]) FROM tokens GROUP BY {keys}"
    assert len(data.ours(query, pushdown)) == len(data.expected(query))


@pytest.mark.parametrize("pushdown", [True, False])
def test_two_random_targets_are_two_draws(data, pushdown):
    query = "SELECT regr_avgx(c[0], random()) = regr_avgx(c[1], random()) FROM tokens"
    assert rows(data.ours(query, pushdown)) == rows(data.expected(query)) == [(False,)]


@pytest.mark.parametrize("pushdown", [True, False])
def test_a_sampled_filter_is_drawn_once_for_top_k(data, pushdown):
    query = """WITH s AS (SELECT token_id FROM tokens WHERE u IS NOT NULL ORDER BY random() LIMIT 9)
        SELECT count(*) FROM (
            FROM activations WHERE layer = 'u' AND token_id IN (FROM s)
            QUALIFY row_number() OVER (PARTITION BY unit ORDER BY value DESC) <= 3
        )"""
    assert rows(data.ours(query, pushdown)) == rows(data.expected(query)) == [(12,)]


def chain(term, operators, length):
    """In `term`, # is a unit and @ is the term's number."""
    terms = [term.replace("#", str(n % 4)).replace("@", str(n)) for n in range(length)]
    pairs = zip(itertools.cycle(operators), terms[1:], strict=False)
    return " ".join([terms[0], *itertools.chain(*pairs)])


@pytest.mark.parametrize(
    ("query", "term", "operators"),
    [
        ("SELECT {} FROM tokens", "@e-2 * u[#]", ["+", "-", "-"]),
        ("SELECT u[0] * {} FROM tokens", "(depth + @ + 1e0)", ["/", "*"]),
        ("SELECT avg(u[0]) FROM tokens WHERE {}", "token_id = 2 * @", ["OR"]),
        ("SELECT avg(u[0]) FROM tokens WHERE {}", "token_id != 2 * @", ["AND", "AND", "OR"]),
        ("SELECT unit, max(value) FROM activations WHERE {} GROUP BY 1", "unit != @ + 2", ["AND"]),
        ("SELECT (u[0] > 0)::VARCHAR || {} FROM tokens", "word", ["||"]),
    ],
)
def test_a_long_flat_expression(data, query, term, operators):
    data.check(query.format(chain(term, operators, 260)))


@pytest.mark.parametrize(
    ("term", "operators"), [("V * @e0", ["+", "-"]), ("V > @e-1", ["OR"]), ("V < @e-1", ["AND"])]
)
def test_a_long_flat_expression_of_vectors(data, term, operators):
    long = chain(term, operators, 20)
    data.check(
        f"SELECT {long.replace('V', 'c')} FROM tokens",
        f"SELECT EACH(7: {long.replace('V', 'c[#]')} :) FROM tokens",
    )


def test_beyond_duckdbs_own_depth(data):
    with pytest.raises(ActstoreError, match="DuckDB's limit"):
        data.ours(f"SELECT {chain('u[#]', ['+'], 1100)} FROM tokens")
