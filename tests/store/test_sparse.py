"""A sparse layer holds what the dense array with the same zeros holds."""

import json
import pickle

import numpy as np
import pytest
import torch
from scipy import sparse

import actstore
from actstore.store.io import locate
from actstore.store.reader import Store
from helpers import faults
from helpers.models import layer as stored
from helpers.sparse_store import VALUES, dense, write

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")  # torch calls some formats beta
ROWS, UNITS = VALUES.shape


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sparse") / "s")


def version(path):
    return json.loads((path / "manifest.json").read_text())["version"]


def stored_from(folder, *batches, dtype="float32"):
    with actstore.create(folder / "s", dtype=dtype, overwrite=True) as writer:
        for batch in batches:
            writer.append(layers={"f": batch})
    return Store(folder / "s").layer("f")


def test_every_way_of_reading(path):
    layer, random = pickle.loads(pickle.dumps(Store(path).layer("f"))), np.random.default_rng(0)
    for count, width in [(0, 3), (3, 0), (1, 1), (200, 1), (200, 3), (30, 12), (200, 99)]:
        rows, units = random.integers(ROWS, size=count), random.integers(UNITS, size=width)
        np.testing.assert_array_equal(layer.read(rows, units), VALUES[rows][:, units])
        np.testing.assert_array_equal(dense(layer.read_sparse(rows)), VALUES[rows])
        units = random.integers(np.clip(width, 1, UNITS), size=count)
        np.testing.assert_array_equal(layer.elements(rows, units), VALUES[rows, units])
    bands = np.arange(-(-ROWS // 8))
    np.testing.assert_array_equal(np.vstack([*map(dense, layer.sparse_tiles(bands))]), VALUES)
    np.testing.assert_array_equal(np.vstack([*layer.tiles(bands, 0)])[:ROWS], VALUES)
    is_missing = np.isnan(VALUES).all(axis=1)
    for first, stop in [(0, ROWS), (5, 50), (24, 48), (30, 30), (60, 999)]:
        inside = (first <= np.arange(ROWS)) & (np.arange(ROWS) < stop)
        assert layer.missing_rows(first, stop).tolist() == [*np.flatnonzero(is_missing & inside)]
        for unit in range(UNITS):
            rows, values = layer.column(unit, first, stop)
            assert rows.tolist() == [*np.flatnonzero((VALUES[:, unit] != 0) & inside & ~is_missing)]
            np.testing.assert_array_equal(values, VALUES[rows, unit])
    assert layer.spec.nonzeros == np.count_nonzero(VALUES[~is_missing])
    for rows, units in [([ROWS], [0]), ([-1], [0]), ([0], [UNITS])]:
        with pytest.raises(IndexError):
            layer.read(np.array(rows), np.array(units))


def test_entries_are_summed_sorted_and_rounded(tmp_path):
    """Row 0 has a repeat, a repeat that cancels, an explicit zero, and one lost in float16."""
    units, values = [5, 1, 5, 2, 2, 0, 3, 4], [1, 2, 0.5, 3, -3, -0.0, 1e-9, np.nan]
    given = sparse.csr_array((values, units, [0, 7, 7, 8]), (3, 6))
    rows = [0] * 7 + [2]
    tensor = torch.sparse_coo_tensor([rows, units], values, (3, 6), check_invariants=True)
    others = [given.tocsc(), given.tocoo(), sparse.csr_matrix(given)]
    tensors = [tensor, tensor.to_sparse_csr(), tensor.to_sparse_csc(), tensor.bfloat16()]
    for batch in [given, *others, *tensors]:
        tile = stored_from(tmp_path, batch, dtype="float16").read_sparse(np.arange(3))
        assert (tile.starts.tolist(), tile.units.tolist()) == ([0, 2, 2, 3], [1, 5, 4])
        np.testing.assert_array_equal(tile.values, [2, 1.5, np.nan])
    assert given.indices.tolist() == units  # the caller's array is left as it was


@pytest.mark.parametrize("first", [sparse.coo_array, np.asarray])
def test_the_first_batch_fixes_the_kind(tmp_path, first):
    batches = first(VALUES[:5]), VALUES[5:40], sparse.dok_array(VALUES[40:])
    layer = stored_from(tmp_path, *batches)
    assert layer.is_sparse == (first is not np.asarray)
    np.testing.assert_array_equal(layer.read(np.arange(ROWS), np.arange(UNITS)), VALUES)


def test_a_million_units_and_no_entries(tmp_path):
    units = [0, 65_536, 999_999]
    layer = stored_from(tmp_path, sparse.csr_array(([1, 2, 3], ([0, 2, 2], units)), (30, 10**6)))
    assert layer.read(np.arange(3), np.array(units)).tolist() == [[1, 0, 0], [0, 0, 0], [0, 2, 3]]
    assert [found.tolist() for found in layer.column(999_999)] == [[2], [3]]
    assert actstore.verify(tmp_path / "s", progress=False)


def test_bad_batches_are_refused_and_change_nothing(tmp_path):
    def csr(values, units, starts=(0, 0, 1)):
        return sparse.csr_array((values, units, starts), (2, UNITS))

    with actstore.create(tmp_path / "s", dtype="float16") as writer:
        writer.append(layers={"f": sparse.csr_array(VALUES[:3])})
        for batch, message in [
            (csr([np.inf], [7]), "inf at token 4, unit 7"),
            (csr([4e4, 4e4], [7, 7], [0, 2, 2]), "token 3, unit 7. That overflows float16"),
            (csr([1], [UNITS]), "not a valid sparse array"),
            (csr([1], [-1]), "not a valid sparse array"),
            (csr([1, 1], [0, 1], [0, 9, 2]), "not a valid sparse array"),
            (csr([1j], [0]), "complex"),
            (torch.ones(2, UNITS).to_sparse(1), "only one of its dimensions"),
            (torch.ones(2, 2, UNITS).to_sparse(), r"must be \[rows, units\]"),
            (sparse.csr_array((2, 3)), "3 units in this batch"),
            (sparse.csr_array((2, 10**9)), "the most is 4,194,304"),
        ]:
            with pytest.raises(actstore.ActstoreError, match=message):
                writer.append(layers={"f": batch})
    assert len(actstore.open(tmp_path / "s")) == 3


def test_a_reader_keeps_its_rows_while_more_are_appended(tmp_path, web):
    write(tmp_path / "s", VALUES[:35])
    layers = [Store(locate(at)).layer("f") for at in (tmp_path / "s", web.url + "/s")]
    layers[1].missing_rows()  # which opens the shards
    write(tmp_path / "s", VALUES[35:], append=True)
    for layer in layers:
        np.testing.assert_array_equal(layer.column(0)[1], VALUES[layer.column(0)[0], 0])
        assert layer.column(0)[0][-1] == 34
        np.testing.assert_array_equal(dense(layer.read_sparse(np.arange(35))), VALUES[:35])
    np.testing.assert_array_equal(stored(actstore.open(tmp_path / "s"), "f"), VALUES)
    assert actstore.verify(tmp_path / "s", progress=False)


def test_the_version_is_2_only_while_a_sparse_layer_is_there(tmp_path):
    with actstore.create(path := tmp_path / "s") as writer:
        writer.append(layers={"x": VALUES})
    assert version(path) == 1
    batches = [sparse.csr_array(VALUES[:9]), sparse.csc_array(VALUES[9:])]
    dataset = actstore.open(path).add_layer("f", batches, progress=False).rename("f", "g")
    assert version(path) == 2
    np.testing.assert_array_equal(stored(dataset, "g"), VALUES)
    faults.assert_tidy(path)
    dataset.drop("g", progress=False)
    assert version(path) == 1
    faults.assert_tidy(path)
