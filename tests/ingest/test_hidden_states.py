"""Importing a safetensors file for each request."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tokenizers import decoders

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import main
from actstore.ingest import hidden_states
from helpers.chats import chat_tokenizer
from helpers.corpora import column, rows
from helpers.models import layer

STATES = torch.randn(30, 3, 5, generator=torch.Generator().manual_seed(0)) * 100


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "states").mkdir()
    return tmp_path / "states"


def save(folder, name, states=STATES[:4], ids=None, **others):
    ids = torch.arange(len(states)) if ids is None else torch.tensor(ids)
    tensors = {"hidden_states": states.contiguous(), "token_ids": ids} | others
    save_file({k: v for k, v in tensors.items() if v is not None}, folder / f"{name}.safetensors")


def load(folder, **options):
    return actstore.from_safetensors(folder, folder.parent / "s", progress=False, **options)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_values_are_exact_and_files_go_by_their_numbers(folder, monkeypatch, dtype):
    monkeypatch.setattr(hidden_states, "CHUNK_VALUES", 100)
    for name, part in {"2-ff": slice(0, 3), "9-0a": slice(3, 29), "10-a1": slice(29, 30)}.items():
        save(folder, name, STATES[part].to(dtype))
    for stray in ("2-ff.safetensors.lock", "._2-ff.safetensors"):
        (folder / stray).write_text("x")
    dataset = load(folder, layers=[0, 1, 12])
    for number, name in enumerate(["embed", "block0", "block11"]):
        np.testing.assert_array_equal(layer(dataset, name), STATES[:, number].to(dtype).float())
    found = rows(dataset, "SELECT request, first_token, last_token FROM sentences")
    assert [*map(tuple, found)] == [("2-ff", 0, 2), ("9-0a", 3, 28), ("10-a1", 29, 29)]
    assert column(dataset, "piece_id") == column(dataset, "position") == [0, 1, 2, *range(26), 0]


def test_a_tokenizer_spells_the_pieces(folder):
    tokenizer = chat_tokenizer("chatml")
    tokenizer.backend_tokenizer.decoder = decoders.ByteLevel()
    save(folder, "0", STATES[:5], tokenizer("It is so.")["input_ids"])
    dataset = load(folder, tokenizer=tokenizer)
    assert list(dataset.layers) == ["hidden0", "hidden1", "hidden2"]
    assert column(dataset, "word") == ["<s>", "It", "is", "so", "."]
    assert column(dataset, "piece")[2] == "\u0120is"
    assert column(dataset, "text", "sentences") == ["<s>It is so."]
    save(folder, "1", STATES[:1], [len(tokenizer)])
    with pytest.raises(ActstoreError, match=r"1\.safetensors has the token id .* has only"):
        load(folder, tokenizer=tokenizer, overwrite=True)


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        ({"token_ids": None}, {}, r"b.safetensors: it lacks token_ids \(it has hidden_states"),
        ({"states": STATES[:4, 0]}, {}, r"shape \[4, 5\], and token_ids \[4\]"),
        ({"states": STATES[:4].swapaxes(0, 1), "ids": [1] * 4}, {}, r"shape \[3, 4, 5\], and"),
        ({"ids": [[1, 2, 3, 4]]}, {}, r"token_ids \[1, 4\]"),
        ({"ids": [1, 2, 3, -100]}, {}, "whole numbers from 0"),
        ({"states": STATES[:0]}, {}, "is empty"),
        ({"states": STATES[:4].to(torch.int8)}, {}, "is I8"),
        ({"states": STATES[:4, :, :4]}, {}, "3 layers of 4 units, and a.safetensors has 3 of 5"),
        ({"states": STATES[:4, :2]}, {}, "2 layers of 5 units"),
        ({"states": STATES.bfloat16() * 1e4}, {"dtype": "float16"}, "b.safe.*overflows float16"),
        ({}, {"layers": "a,b"}, "names 2 layers, and .* has 3"),
        ({}, {"layers": "4,2,8"}, "ascending order.*2,4,8"),
        ({}, {"layers": "a,b,a"}, "'a'"),
    ],
)
def test_bad_input_leaves_nothing(folder, bad, options, message):
    save(folder, "a")
    save(folder, "b", **bad)
    with pytest.raises(ActstoreError, match=message):
        load(folder, **options)
    assert not (folder.parent / "s").exists()


def test_the_command(folder, capsys):
    command = ["import", str(folder), "--out", str(folder.parent / "s"), "--layers", "a,b,c"]
    assert main(command) == 1
    assert "holds no .safetensors file" in capsys.readouterr().err
    save(folder, "a", STATES[:4] * torch.nan)
    (folder / "b.safetensors").write_bytes((folder / "a.safetensors").read_bytes()[:-1])
    assert main(command) == 1
    assert "b.safetensors: it is cut short" in capsys.readouterr().err
    save(folder, "b")
    assert main(command) == 0
    with pytest.warns(ActstoreWarning, match="NaN is stored as NULL. 1 files"):
        assert list(load(folder, overwrite=True).layers) == ["hidden0", "hidden1", "hidden2"]
