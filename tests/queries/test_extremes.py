"""The index of a dense layer's extremes, against NumPy and against the same store without it."""

import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import actstore
from actstore._cli.options import cli
from actstore.store.reader import Store
from helpers import tiles
from helpers.servers import Reply
from helpers.stores import flip

ROWS, LENGTH = 100, 12
INDEX = "layers.zarr/x/c/extremes"


def values(rows=ROWS, seed=0):
    x = np.random.default_rng(seed).standard_normal((rows, 7)).astype(np.float32)
    x[:, 1] = np.round(x[:, 1])  # ties, and zeros of both signs
    x[:, 2] = np.maximum(x[:, 2] - 1.5, 0)
    x[:, 3] = np.arange(rows) / 10 + seed  # each row beats all before it
    x[3:, 4] = x[:, 5] = x[7] = np.nan
    return x


X = values()


@pytest.fixture(autouse=True, scope="module")
def small_indexes(tiny_tiles):
    with pytest.MonkeyPatch.context() as patch:
        tiles.change(patch, extremes_share=1, fewest_extremes=2, most_extremes=LENGTH)
        yield


def write(path, x=X, **options):
    with actstore.create(path, **options) as writer:
        words = [*(f"w{row}" for row in range(len(x) - 1)), None]
        writer.append({"a": np.arange(len(x)) % 3, "word": words}, {"x": x})
    return actstore.open(path)


@pytest.fixture(scope="module")
def indexed(tmp_path_factory, small_indexes):
    return write(tmp_path_factory.mktemp("extremes") / "s")


@pytest.fixture(scope="module")
def unindexed(indexed):
    path = shutil.copytree(indexed.path, indexed.path.with_name("plain"))
    (path / INDEX).unlink()
    return actstore.open(path)


@pytest.fixture
def dataset(indexed, tmp_path):
    return actstore.open(shutil.copytree(indexed.path, tmp_path / "s"))


def best(column, k, largest=True):
    order = np.argsort(-column if largest else column, kind="stable")
    return order[~np.isnan(column[order])][:k]


def listed(dataset, name="x"):
    layer = Store(dataset.path).layer(name)
    return list(layer.extremes(np.arange(layer.spec.units)))


def check_lists(dataset, x, name="x", least=LENGTH):
    found = listed(dataset, name)
    assert len(found) == x.shape[1] and len(found[0].highest.rows) >= least
    for column, extremes in zip(x.T, found, strict=True):
        for largest, (rows, stored) in zip((True, False), extremes, strict=True):
            np.testing.assert_array_equal(rows, best(column, max(len(rows), 1), largest))
            assert stored.tobytes() == column[rows].astype(np.float32).tobytes()


def top(dataset):
    return dataset.top_tokens("x", 0, k=5).to_arrow()["token_id"].to_pylist()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_new_layer_lists_its_extremes_and_stays_format_1(tmp_path, dtype):
    dataset = write(tmp_path / "s", dtype=dtype)
    check_lists(dataset, X.astype(dtype))
    assert dataset.info()["format_version"] == 1


ONE = "FROM activations WHERE unit = 0 AND"
UNREAD = [
    "SELECT token_id, x[0] FROM tokens ORDER BY x[0] DESC LIMIT 12",
    "SELECT token_id, x[1] AS v FROM tokens ORDER BY v, token_id LIMIT 4 OFFSET 2",
    "SELECT token_id, x[-1] FROM tokens WHERE x[6] > 1.5 ORDER BY 1",
    "SELECT token_id FROM tokens WHERE -1.5 >= x[0] AND a = 1 ORDER BY 1",
    "SELECT token_id, x[0] FROM tokens WHERE abs(x[0]) > 1.8 OR (x[0] > 1.5) ORDER BY 1",
    "SELECT count(*) FROM tokens WHERE x[2] > 0",
    "SELECT count(*) FROM tokens WHERE x[0] > 99",
    "SELECT token_id FROM tokens WHERE x[3] >= 9.7 ORDER BY 1",  # the literal is cast to FLOAT
    "SELECT token_id FROM tokens WHERE x[3] >= 9.7::DOUBLE ORDER BY 1",
    "SELECT a, token_id, value FROM activations WHERE unit = 0 ORDER BY value DESC LIMIT 3",
    f"SELECT token_id, value {ONE} value > 1.5 ORDER BY 1",
    f"SELECT a, count(*), max(value) {ONE} value < -1.5 GROUP BY a ORDER BY a",
    "SELECT unit, token_id, value FROM activations WHERE unit < 4 QUALIFY row_number() "
    "OVER (PARTITION BY unit ORDER BY value DESC, token_id) <= 3 ORDER BY ALL",
    "SELECT min(x[0]), max(x[6]) - min(x[1]), max(x[2], 12), min(x[4], 3) FROM tokens",
    "SELECT arg_max(token_id, x[1], 9), arg_min(token_id, x[2], 9), arg_max(a, x[1]) FROM tokens",
    "SELECT max(x[:2]), argmin(t.word, t.x[0:3:2]) FROM tokens t HAVING max(x[0]) > 0",
    "SELECT unit, max(value), arg_max(word, value, 2) FROM activations WHERE unit IN (1, 6) "
    "GROUP BY unit ORDER BY unit",
]
READ = [
    "SELECT max(x[0], 13) FROM tokens",
    "SELECT max(x[5]) FROM tokens",
    "SELECT max(x[0]), avg(x[0]) FROM tokens",
    "SELECT max(-x[0]) FROM tokens",
    "SELECT max(x[0]) FROM tokens WHERE a = 1",
    "SELECT max(x[0]) FILTER (a = 1) FROM tokens",
    "SELECT max(x[0]) FROM tokens GROUP BY a ORDER BY a",
    "SELECT max(CASE WHEN a = 1 THEN x END) FROM tokens",
    "SELECT max(x[0]) FROM (FROM tokens LIMIT 9)",
    "SELECT max(x[0]) FROM tokens JOIN range(9) ON range = token_id",
    "SELECT arg_max(word, x[3]) FROM tokens",  # whose word is NULL
    "SELECT arg_max(nullif(a, 0), x[3]) FROM tokens",
    f"SELECT max(value) {ONE} value < 0",
    "SELECT token_id FROM tokens ORDER BY x[0] DESC LIMIT 13",
    "SELECT token_id FROM tokens ORDER BY x[4] DESC, token_id LIMIT 5",
    "SELECT token_id FROM tokens ORDER BY x[1] DESC, token_id DESC LIMIT 5",
    "SELECT token_id FROM tokens WHERE a = 1 ORDER BY x[0] DESC LIMIT 9",
    "SELECT token_id, x[1] FROM tokens WHERE x[0] > 1.5 ORDER BY 1",
    "SELECT count(*) FROM tokens WHERE x[0] > 0",
    "SELECT count(*) FROM tokens WHERE x[1] >= 1",  # more ties than are listed
    "SELECT count(*) FROM tokens WHERE abs(x[0]) < 0.2",
    "SELECT count(*) FROM tokens WHERE 0.2 > abs(x[0])",
    "SELECT count(*) FROM tokens WHERE x[0] > 1.5 OR x[6] > 1.5",
    "SELECT count(*) FROM tokens WHERE x[0] > 1.5 OR a = 1",
    "SELECT count(*) FROM tokens WHERE x[0] > 1.5 OR x[0] IS NULL",
    "SELECT count(*) FROM tokens WHERE x[0] > a * 9 - 9",
    "SELECT count(*) FROM tokens WHERE x[5] > 0",
    "SELECT count(*) FROM activations WHERE value > 2",
    "SELECT b.x[0] FROM tokens t JOIN tokens b ON b.token_id = t.token_id + 1 "
    "WHERE t.x[0] > 1.5 ORDER BY 1",
]


@pytest.mark.parametrize("query", UNREAD + READ)
def test_answers_are_those_of_a_scan(indexed, unindexed, tiles_read, query):
    found = indexed.sql(query).to_arrow()
    assert bool(tiles_read) == (query in READ)
    assert found.equals(unindexed.sql(query).to_arrow())


def test_top_tokens_parameters_and_explain(indexed, tiles_read):
    assert top(indexed) == best(X[:, 0], 5).tolist()
    found = indexed.sql("SELECT token_id FROM tokens WHERE x[0] > ?", [1.5]).to_arrow()
    assert found[0].to_pylist() == np.flatnonzero(X[:, 0] > 1.5).tolist()
    for query, is_listed in [
        (UNREAD[2], True),
        (UNREAD[9], True),
        (UNREAD[-1], True),
        (READ[0], False),
    ]:
        (step,) = indexed.sql(f"EXPLAIN {query}").to_arrow().to_pylist()
        assert ("index of extremes" in step["detail"]) == is_listed
    assert not tiles_read


def test_extremes_as_aggregates(indexed):
    query = "SELECT min(x[0]), max(x[0]), arg_max(token_id, x[1], 9) FROM tokens"
    found = [column[0].as_py() for column in indexed.sql(query).to_arrow().columns]
    assert found == [np.nanmin(X[:, 0]), np.nanmax(X[:, 0]), best(X[:, 1], 9).tolist()]


def test_a_remote_unit_takes_no_shard(dataset, web):
    assert top(actstore.open(f"{web.url}/s")) == best(X[:, 0], 5).tolist()
    assert {request.path for request, _ in web.log if "/c/" in request.path} == {f"/s/{INDEX}"}
    # A bucket may say this of a file that was deleted since.
    web.fault = lambda request, reply: Reply(403) if INDEX in request.path else reply
    assert top(actstore.open(f"{web.url}/s")) == best(X[:, 0], 5).tolist()


def test_a_download_of_a_store_without_an_index_has_one(dataset, web, tmp_path):
    (dataset.path / INDEX).unlink()
    check_lists(actstore.copy(f"{web.url}/s", tmp_path / "here", progress=False), X)


def test_an_append_reads_only_its_own_rows_again(dataset, tiles_read):
    more = values(30, seed=1) * 2
    write(dataset.path, more, append=True)
    assert min(band for _, band, _ in tiles_read) == ROWS // 8
    check_lists(dataset, np.vstack([X, more]))


def test_added_layers_and_copies_are_indexed(dataset, tmp_path, tiles_read):
    dataset.add_layer("y", -X, progress=False).rename("y", "z")
    check_lists(dataset, -X, "z")
    some = dataset.sql("SELECT token_id, x FROM tokens WHERE a > 0")
    dataset.add_layer("p", some, progress=False)
    check_lists(dataset, np.where(np.arange(ROWS)[:, None] % 3 > 0, X, np.nan), "p")
    whole = actstore.copy(dataset, tmp_path / "whole", progress=False)
    check_lists(whole, -X, "z")
    part = actstore.copy(dataset, tmp_path / "part", where="a = 1", units=[0, 3], progress=False)
    check_lists(part, X[1::3][:, [0, 3]], least=8)
    dataset.drop("z", progress=False)
    assert not (dataset.path / "layers.zarr" / "z").exists()


def test_an_index_of_other_rows_is_ignored_until_it_is_made_anew(dataset, tmp_path):
    """An older actstore appends and leaves the index alone, and files of two copies get mixed."""
    path, fork = dataset.path / INDEX, shutil.copytree(dataset.path, tmp_path / "fork")
    before, more = path.read_bytes(), values(30, seed=1) * 9
    write(dataset.path, more, append=True)
    write(fork, -more, append=True)
    x = np.vstack([X, more])
    write(tmp_path / "other", -x)
    for content in [(tmp_path / name / INDEX).read_bytes() for name in ("fork", "other")] + [
        before
    ]:
        path.write_bytes(content)
        assert not listed(dataset) and top(dataset) == best(x[:, 0], 5).tolist()
        assert actstore.verify(dataset, progress=False)
    path.unlink()
    assert top(dataset) == best(x[:, 0], 5).tolist()
    assert CliRunner().invoke(cli, ["index", str(dataset.path)]).exit_code == 0
    check_lists(dataset, x)


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: flip(path, 9),
        lambda path: flip(path, 44),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
    ],
)
def test_a_damaged_index_is_reported_and_never_used(dataset, tmp_path, harm):
    harm(dataset.path / INDEX)
    assert top(dataset) == best(X[:, 0], 5).tolist()
    (damage,) = actstore.verify(dataset, progress=False).damage
    assert damage.file == INDEX and "actstore index" in damage.problem
    check_lists(actstore.copy(dataset, tmp_path / "copy", progress=False), X)
    assert actstore.verify(dataset.index("x", progress=False), progress=False)
