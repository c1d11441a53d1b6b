"""A plan is a value: making it reads nothing, and its steps give what plain DuckDB gives."""

import pytest

from actstore import ActstoreError, ActstoreWarning
from actstore.common.resources import Resources
from actstore.queries.sql.run.query import make_plan
from actstore.queries.sql.session import Session
from actstore.store.reader import Store
from actstore.store.tables.table import Table

BEST = "SELECT unit FROM activations WHERE layer = 'h' GROUP BY unit ORDER BY avg(value) LIMIT 2"
TOP = "QUALIFY row_number() OVER (PARTITION BY unit ORDER BY value DESC, token_id) <= 2"
PLANS = {
    "SELECT count(*) FROM tokens": "",
    "DESCRIBE SELECT avg(c) FROM tokens": "",
    "SELECT pos, count(*), avg(c[0]), max(h[1]) FROM tokens GROUP BY pos": "Pass",
    "SELECT avg(c[0]) FROM tokens WHERE h[0] > (SELECT avg(h[0]) FROM tokens)": "Pass Pass",
    "SELECT list_distance(h, (SELECT h FROM tokens WHERE token_id = 5)) FROM tokens": "Constant",
    f"SELECT unit, word FROM activations WHERE layer = 'u' {TOP}": "TopK",
    f"SELECT value FROM activations WHERE layer = 'c' AND unit IN ({BEST})": "Pass UnitFilter",
    f"""SELECT unit, pos, sum(value) FROM activations
        WHERE layer = 'c' AND unit IN ({BEST}) GROUP BY ALL""": "Pass UnitFilter Pass",
    f"""SELECT unit, word FROM activations
        WHERE layer = 'c' AND unit IN ({BEST}) {TOP}""": "Pass UnitFilter TopK",
    """SELECT unit, avg(value) FROM activations
        WHERE layer = (SELECT 'u') GROUP BY unit""": "UnitFilter Pass",
    """SELECT unit, avg(value) FROM activations
        WHERE layer IN (SELECT 'u' UNION SELECT 'c') GROUP BY unit""": "UnitFilter",
    """SELECT unit, avg(value) FROM activations a
        WHERE layer = (SELECT a.layer) GROUP BY unit""": "UnitFilter",
    # The first attempt to push the outer aggregate down plans the subquery too, and is given up.
    """SELECT avg(c[0]), avg(h[0] + (SELECT max(u[0]) FROM tokens)) FROM tokens
        GROUP BY ROLLUP (pos)""": "Pass",
}


@pytest.mark.parametrize("query", PLANS)
def test_planning_reads_nothing(data, tiles_read, monkeypatch, query):
    monkeypatch.delattr(Table, "batches")
    plan = make_plan(Session(Store(data.dataset.path), Resources.parse(None), {}), query)
    assert [type(step).__name__ for step in plan.steps] == PLANS[query].split()
    assert not tiles_read


@pytest.mark.parametrize("query", [query for query in PLANS if "DESCRIBE" not in query])
def test_the_steps_give_duckdbs_answer(data, query):
    data.check(query)


def test_only_the_units_that_a_subquery_chooses_are_read(data, tiles_read):
    query = "SELECT layer, unit, avg(value) FROM activations WHERE unit IN (SELECT 6) GROUP BY ALL"
    plan = data.dataset.sql(f"EXPLAIN {query}").to_pandas()
    assert set(plan.step) == {"pushed down"} and not plan.exact.any()
    data.dataset.sql(query)
    assert {(layer, strip) for layer, _, strip in tiles_read} == {("c", 2), ("h", 2)}


@pytest.mark.parametrize(
    "rest",
    [
        "count(value), avg(value) FROM {}",
        "unit, avg(value) FROM {} GROUP BY unit",
        "pos, avg(value) FROM {} GROUP BY pos",
        "unit, word FROM {} " + TOP,
    ],
)
def test_a_subquery_may_choose_no_unit(data, rest):
    with pytest.warns(ActstoreWarning, match="No unit fits"):
        data.check("SELECT " + rest.format("activations WHERE layer = 'c' AND unit = (SELECT 9)"))


def test_a_pivot_of_a_pass_has_its_columns_while_planning(data):
    data.check("""
        WITH means AS (SELECT split, pos, avg(c[0]) AS mean FROM tokens GROUP BY ALL),
        gaps AS (SELECT split, NN - DT AS gap FROM (PIVOT means ON pos USING first(mean)))
        SELECT split, gap FROM gaps""")


def test_explain_knows_the_columns_of_a_pivot_from_the_keys(data, tiles_read):
    means = "SELECT split, pos, avg(c[0]) AS mean FROM tokens GROUP BY ALL"
    query = f"EXPLAIN SELECT NN - DT FROM (PIVOT ({means}) ON pos USING first(mean))"
    assert data.dataset.sql(query).to_arrow()["step"].to_pylist() == ["pushed down"]
    with pytest.raises(ActstoreError, match='"XX" not found'):
        data.dataset.sql(query.replace("DT", "XX"))
    with pytest.raises(ActstoreError, match="this PIVOT depend on them"):
        data.dataset.sql(query.replace("ALL", "ALL HAVING mean > 0"))
    assert not tiles_read


@pytest.mark.parametrize(
    "rest", ["WINDOW w AS (ORDER BY c[3])", "GROUP BY pos WINDOW w AS (ORDER BY avg(c[3]))"]
)
def test_a_column_over_a_named_window_is_named_as_written(data, rest):
    found = data.dataset.sql(f"SELECT rank() OVER w, count(*) OVER w AS n FROM tokens {rest}")
    assert found.to_arrow().column_names == ["rank() OVER w", "n"]


def test_explain_shows_what_duckdb_aggregates_beside_a_pass(data):
    plan = data.dataset.sql("EXPLAIN SELECT pos, avg(c), mad(u) FROM tokens GROUP BY pos")
    rows = plan.to_pandas()[["step", "layer", "exact"]].to_numpy().tolist()
    assert rows == [["pushed down", "c", True], ["streamed", "u", False]]


def test_a_selection_takes_one_value_for_each_token(data):
    with pytest.raises(ActstoreError, match="several expressions"):
        data.dataset.dead_units("u", where="COLUMNS('^(word|pos)$') <> 'over'")
    with pytest.raises(ActstoreError, match="Use no unnest"):
        data.dataset.neighbours("u", 1, by="unnest([1, 2])")
    with pytest.raises(ActstoreError, match="No token fits"):
        data.dataset.neighbours("u", "the", where="false")


@pytest.mark.parametrize(
    ("query", "operator"),
    [
        ("FROM tokens JOIN spans ON token_id BETWEEN first_token AND last_token", "IE_JOIN"),
        ("FROM tokens, spans WHERE first_token <= token_id AND token_id < last_token", "IE_JOIN"),
        # This one keeps the tokens in their order.
        ("FROM tokens WHERE depth > (SELECT avg(depth) FROM tokens)", "NESTED_LOOP_JOIN"),
    ],
)
def test_a_join_on_a_range_is_not_quadratic(data, query, operator):
    session = Session(Store(data.dataset.path), Resources.parse(None), {})
    sql = make_plan(session, query).sql
    assert operator in session.execute(f"EXPLAIN (FORMAT JSON) {sql}").fetchall()[0][1]
    data.check(query.replace("FROM tokens", "SELECT token_id FROM tokens", 1))
