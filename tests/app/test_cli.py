import csv
import io
import json
import os
import pty
import select
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow.parquet as pq
import pytest

import actstore
from actstore._cli import main
from actstore._demo import grammar

WORDS = ["=SUM(A1)", "a,b", "\x1b[31m", "猫", None]


@pytest.fixture
def run(capfdbinary, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with actstore.create("s") as writer:
        values = np.array([[0.5, 1], [2, np.nan], [3, 4], [5, 6], [np.nan, np.nan]])
        writer.append({"word": WORDS}, {"x": values})

    def call(*arguments, code=0):
        assert main(arguments) == code
        out, call.err = capfdbinary.readouterr()
        call.err = call.err.decode()
        return out if "parquet" in arguments else out.decode()

    return call


def test_train_ingest_capture_query(run, tmp_path):
    (tmp_path / "t.mrg").write_text("".join(grammar.generate(30, 0)) + "(S (NN")
    assert run("train", "t.mrg", "--out", "m", code=1) == ""
    assert "t.mrg:31" in run.err
    run(
        "train",
        "t.mrg",
        "--out",
        "m",
        "--view",
        "pos",
        "--units",
        "4",
        "--steps",
        "2",
        "--skip-bad",
    )
    assert "Warning: Skipped 1 malformed tree" in run.err
    assert (
        run("ingest", "t.mrg", "--out", "t", "--model", "m", "--layers", "c,u", "--skip-bad") == ""
    )
    run("capture", "t", "--model", "m", "--layers", "h", "--dtype", "float16")
    assert "pos view" in run("info", "t")
    layers = json.loads(run("info", "t", "--format", "json"))["layers"]
    assert {name: layer["dtype"] for name, layer in layers.items()} == {
        "c": "float32",
        "u": "float32",
        "h": "float16",
    }
    query = "SELECT corr(c[1], depth_vp) AS r FROM tokens"
    arrays = actstore.open("t").to_xarray()
    assert json.loads(run("sql", "t", query, "--format", "json")) == [
        {"r": pytest.approx(np.corrcoef(arrays["c"][:, 1], arrays["depth_vp"])[0, 1])}
    ]


def test_table_format(run):
    assert run("sql", "s", "SELECT word, x[0], x FROM tokens").splitlines() == [
        "word      x[0]  x",
        "--------  ----  ---------",
        "=SUM(A1)   0.5  [0.5, 1]",
        "a,b          2  [2, NULL]",
        "\\x1b[31m     3  [3, 4]",
        "猫           5  [5, 6]",
        "NULL      NULL  NULL",
    ]
    assert run("sql", "s", "FROM tokens", "--max-rows", "2").endswith("(first 2 of 5 rows)\n")


def test_csv_guards_formulas_unless_raw(run):
    query = 'SELECT word AS "@w", -token_id AS n, x FROM tokens LIMIT 2'
    assert list(csv.reader(io.StringIO(run("sql", "s", query, "--format", "csv")))) == [
        ["'@w", "n", "x"],
        ["'=SUM(A1)", "0", "[0.5, 1.0]"],
        ["a,b", "-1", "[2.0, null]"],
    ]
    assert "--raw" in run.err
    assert run("sql", "s", query, "--format", "csv", "--raw").startswith("@w,n,x\r\n=SUM(A1),")


def test_json_and_parquet(run, tmp_path):
    query = "SELECT word, x, sum(1) OVER () AS n FROM tokens"
    vectors = [[0.5, 1], [2, None], [3, 4], [5, 6], None]
    expected = [{"word": w, "x": x, "n": 5} for w, x in zip(WORDS, vectors, strict=True)]
    assert json.loads(run("sql", "s", query, "--format", "json")) == expected
    lines = run("sql", "s", query, "--format", "jsonl").splitlines()
    assert list(map(json.loads, lines)) == expected
    (tmp_path / "out.parquet").write_bytes(run("sql", "s", query, "--format", "parquet"))
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == expected
    again = run("sql", "s", "SELECT max(x[0]) m FROM t", "--table=t=out.parquet", "--format=json")
    assert json.loads(again) == [{"m": 5}]
    assert run("sql", "s", "SELECT 1 WHERE false", "--format", "json") == "[]\n"
    assert run("sql", "s", "SELECT 1 / 0 AS a", "--format", "jsonl") == '{"a": null}\n'


def test_queries_from_a_file_or_a_pipe(run, tmp_path, monkeypatch):
    query = "-- count\r\nSELECT count(*) AS n FROM tokens WHERE word = $w AND x[$unit] > 1;\r\n"
    options = "--format=jsonl", "--param", "w=猫", "--param", "unit=1"
    (tmp_path / "q.sql").write_text(query, "utf-16")
    monkeypatch.setattr(sys, "stdin", io.StringIO(query))
    for source in (["--file", "q.sql"], ["q.sql"], []):
        assert run("sql", "s", *source, *options) == '{"n": 1}\n'


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("word,n\nNA,1.5\nnull,NA\n007,+2\n", [("NA", 1.5), ("null", None), ("007", 2)]),
        ('\ufeffword , n\r\n\r\n"a,b", 1\r\n,\r\n', [("a,b", 1)]),
        ("sep=;\nword;n\na;9,5\nb;10\n", [("a", 9.5), ("b", 10)]),
        ('word\tn\n"\t5\nthe\t3\n"\t2\n', [('"', 5), ("the", 3), ('"', 2)]),
        ('word\tn\n""""\tTRUE\n', [('"', True)]),
        ('word\nthe\n,\n"\n', [("the",), (",",), ('"',)]),
        ("word;p\na;9,5e-3\nb;1,5e-1\n", [("a", 0.0095), ("b", 0.15)]),
        ("word,f\na,10.5\nb,-inf\n", [("a", 10.5), ("b", None)]),  # JSON has no infinity
        (",word,\n0,a,\n", [(0, "a")]),
    ],
)
def test_reading_csv(run, tmp_path, content, rows):
    (tmp_path / "t.csv").write_bytes(content.encode())
    found = json.loads(run("sql", "s", "FROM t", "--table", "t=t.csv", "--format", "json"))
    assert [tuple(row.values()) for row in found] == rows
    assert not run.err


@pytest.mark.parametrize(
    ("content", "code", "message"),
    [
        ("a;b\n1,5;1.200\n", 0, "'1.200' is no plain number"),
        ("a;b\nx;1.234\n", 0, "1.234 is read with a decimal point"),
        ("# Title\nword,n\ncat,1\n", 0, "If that first line is a title"),
        ("a,b\n1,2\n3\n", 1, "t.csv:3: it has 1 fields"),
        ("Report,,\na,b,c\n1,2,3\n", 1, "Remove any title"),
        ("", 1, "is empty"),
    ],
)
def test_doubtful_csv(run, tmp_path, content, code, message):
    (tmp_path / "t.csv").write_text(content)
    run("sql", "s", "FROM t", "--table", "t=t.csv", code=code)
    assert message in run.err


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["sql", "typo", "SELECT 1"], 1, "not a store"),
        (["sql", "s", "SELECT wrod FROM tokens"], 1, "Did you mean 'word'"),
        (["sql", "s", "SELECT word::INT FROM tokens WHERE token_id = 2"], 1, "\\x1b[31m"),
        (["sql", "s", "SELECT 1 a, 2 a", "--format", "json"], 1, "Rename one"),
        (["sql", "s", "absent.sql"], 1, "Cannot read"),
        (["sql", "s", "--file", "absent.sql"], 1, "Cannot read"),
        (["sql", "s", "SELECT 1", "--memory-limit", "lots"], 1, "such as '4GB'"),
        (["sql", "s", "SELECT 1", "--table", "t.csv"], 2, "needs a name"),
        (["ingest", "absent", "--out", "t"], 1, "does not exist"),
        (["ingest", "absent", "--out", "s"], 1, "--overwrite"),
        (["demo", "s", "--overwrite"], 1, "already exists"),
    ],
)
def test_mistakes(run, arguments, code, message):
    assert run(*arguments, code=code) == ""
    assert message in run.err


def test_the_prompt(run, tmp_path):
    """In a real terminal: several lines, an error, Ctrl-C on an endless query, and history."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "actstore", "sql", "s"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env={**os.environ, "XDG_STATE_HOME": str(tmp_path)},
    )

    def exchange(typed, expected):
        os.write(ours, typed.encode())
        seen = b""
        while not all(text.encode() in seen for text in [expected, "actstore> "]):
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)

    try:
        exchange("", "semicolon")
        exchange("SELECT ';' || sum(x[0])\nFROM tokens;\n", ";10.5")
        exchange("SELECT nonsense;\n", "Error")
        os.write(ours, b"SELECT sum(x[range % 2]) FROM tokens, range(10000000000000);\n")
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        exchange("", "Cancelled")
        exchange("SELECT 6 * 7;\n", "42")
        os.write(ours, b"\x04")
        assert process.wait(60) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert "nonsense" in (tmp_path / "actstore" / "history").read_text()


@pytest.mark.parametrize(
    ("arguments", "call"),
    [
        (
            "rank a,b depth position --control word --top 2",
            lambda ds: ds.rank("a,b", ["depth", "position"], control="word", top=2),
        ),
        (
            "probe a pos --alpha 2 --alpha 9 --units 4,5 --no-standardise",
            lambda ds: ds.probe("a", "pos", alpha=[2, 9], units=[4, 5], standardise=False),
        ),
        (
            "probe b depth>4 --alpha auto --fpr 0.2 --score STORE --score-where split='dev'",
            lambda ds: ds.probe("b", "depth>4", alpha="auto", fpr=0.2).score(
                ds, where="split='dev'"
            ),
        ),
        (
            "probe a,b depth --where token_id>300 --compare best",
            lambda ds: ds.probe("a,b", "depth", where="token_id>300").compare(),
        ),
        (
            "rank b pos --by split --per-layer --top 1 --min-count 10 --significance",
            lambda ds: ds.rank(
                "b", "pos", by="split", per_layer=True, top=1, min_count=10, significance=True
            ),
        ),
        ("cka b a --debiased", lambda ds: ds.cka("b", "a", debiased=True)),
        ("svcca b --variance 0.9", lambda ds: ds.svcca("b", variance=0.9)),
        ("match-units b a --one-to-one", lambda ds: ds.match_units("b", "a", one_to_one=True)),
        ("neighbours b $x$ cat -k 2", lambda ds: ds.neighbours("b", ["$x$", "cat"], k=2)),
        ("top-tokens a --units 1 --smallest", lambda ds: ds.top_tokens("a", 1, smallest=True)),
    ],
)
def test_analyses_equal_their_methods(run, planted, tmp_path, large_tasks, arguments, call):
    command, *rest = arguments.replace("STORE", str(planted.ds.path)).split()
    printed = run(command, str(planted.ds.path), *rest, "--format", "json", "--plot", "p.svg")
    assert json.loads(printed) == call(planted.ds).to_arrow().to_pylist()
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_a_probe_prints_its_direction(run, planted, large_tasks):
    arguments = ["b", "pos", "--model", "mean_difference", "--direction", "--format", "json"]
    rows = json.loads(run("probe", str(planted.ds.path), *arguments))
    x, tokens = planted.whole("b", "train")
    means = tokens[["pos"]].assign(last=x[:, 3]).groupby("pos")["last"].mean()
    found = {row["class"]: row["weight"] for row in rows if row["unit"] == 3}
    assert found == pytest.approx((means - means.mean()).to_dict())


def test_layers_lists_names_and_widths(run, tmp_path):
    (tmp_path / "t.mrg").write_text("(S (NN a))")
    run("train", "t.mrg", "--out", "m", "--units", "4", "--steps", "0")
    listed = json.loads(run("layers", "m", "--format", "json"))
    assert listed == actstore.list_layers("m").to_arrow().to_pylist()
    assert {row["layer"]: row["units"] for row in listed}["c"] == 4
