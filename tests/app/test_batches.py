import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import actstore


def ids(batches):
    return torch.cat([batch["token_id"] for batch in batches]).tolist()


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 3])
def test_each_row_comes_once_an_epoch_with_its_own_values(planted, monkeypatch, workers):
    monkeypatch.setattr("actstore.queries.export.batches.BUFFER_BYTES", 3000)
    data = planted.ds.batches("a,b", 20, where="pos <> 'NN'")
    _, tokens = planted.whole("a")
    expected = tokens.index[tokens.pos != "NN"].tolist()
    loader = DataLoader(data, batch_size=None, num_workers=workers, persistent_workers=workers > 0)
    first, again = list(loader), list(loader)
    data.set_epoch(1)
    second = list(loader)
    assert ids(first) == ids(again) != ids(second)
    assert sorted(ids(first)) == sorted(ids(second)) == expected
    assert len(first) == len(data) and sum(len(batch["a"]) != 20 for batch in first) <= 1
    for batch in first:
        for name in "ab":
            assert (batch[name].numpy() == planted.layers[name][batch["token_id"].numpy()]).all()


def test_a_batch_draws_on_the_whole_store(tmp_path, real_tiles, monkeypatch):
    monkeypatch.setattr("actstore.queries.export.batches.BUFFER_BYTES", 4 * 20_000)
    with actstore.create(tmp_path / "s") as writer:
        writer.append(layers={"h": np.zeros((100_000, 1))})
    ds = actstore.open(tmp_path / "s")
    batches = list(ds.batches("h", 250))
    assert ids(batches) != ids(ds.batches("h", 250, seed=1))
    order = np.reshape(ids(batches), (-1, 250))
    assert np.abs(order.mean(axis=1) - 50_000).max() < 10_000
    assert np.mean([len(np.unique(batch // 20)) for batch in order]) > 220  # sentences
