"""The cases in cases/*.sql, separated by blank lines.

A case is a query that plain DuckDB must agree with. After `==` comes DuckDB's spelling, where it
differs by more than subscripts. After `!!` comes part of the error that the query must raise.
"""

import re
from pathlib import Path

import pytest

from actstore import ActstoreError, ActstoreWarning


def cases(name):
    text = (Path(__file__).parent / "cases" / f"{name}.sql").read_text()
    text = re.sub(r"(?m)^--.*\n", "", text)
    return [
        pytest.param(case, id=" ".join(case.split())[:90]) for case in text.strip().split("\n\n")
    ]


def steps(data, query):
    return set(data.dataset.sql(f"EXPLAIN {query}").to_arrow()["step"].to_pylist())


def check(data, case):
    query, _, oracle = case.partition("\n==")
    data.check(query, oracle, same_names=not oracle and not re.search(r"\[\d", query))
    return query


@pytest.mark.parametrize("case", cases("pushed"))
def test_pushed_down(data, case):
    assert "pushed down" in steps(data, check(data, case))


@pytest.mark.parametrize("case", cases("streamed"))
def test_streamed(data, case):
    assert "streamed" in steps(data, check(data, case))


@pytest.mark.parametrize("case", cases("sparse"))
def test_sparse(sparse_data, large_tasks, case):
    case, expected = case.split("\n~~ ")
    step, how = expected.split(": ")
    plan = sparse_data.ours(f"EXPLAIN {check(sparse_data, case)}").to_pylist()
    found = [row["detail"] for row in plan if row["step"] == step and row["layer"] != "h"]
    assert found and all(how in detail for detail in found)


@pytest.mark.parametrize("case", cases("metadata"))
def test_metadata_only(data, case, tiles_read):
    assert steps(data, check(data, case)) == {"metadata only"}
    assert not tiles_read


@pytest.mark.parametrize("case", cases("refused"))
def test_refused(data, case):
    query, message = case.split("\n!! ")
    for pushdown in (True, False):
        with pytest.raises(ActstoreError, match=re.escape(message)) as raised:
            data.ours(query, pushdown)
        assert "__" in query or "__" not in str(raised.value)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT unit, avg(value) FROM activations WHERE unit > 99 GROUP BY unit",
        "SELECT count(value), avg(value) FROM activations WHERE layer = 'c' AND unit = 7",
    ],
)
def test_no_unit_fits(data, query):
    with pytest.warns(ActstoreWarning, match="Units count from 0, and c has 7"):
        data.check(query)
