"""Captures of some tokens and of whole sentences, against a plain forward pass."""

import itertools
import json

import distributed
import numpy as np
import pytest
import torch
import transformers

import actstore
from actstore import ActstoreError
from actstore._cli import main
from actstore.ingest.capture import jobs
from actstore.ingest.capture.forward import Forward
from actstore.ingest.capture.passes import Passes
from actstore.store.write import segments
from helpers.chats import chat, chat_tokenizer
from helpers.faults import files
from helpers.models import assert_close, column, layer
from helpers.saes import jumprelu, random_weights, save

pytestmark = pytest.mark.filterwarnings("ignore:The features in . are probably wrong")

# A word is its pieces, and "-" has none. One sentence covers several segments.
_random = np.random.default_rng(0)
SENTENCES = [
    ["".join(_random.choice([*"23456789"], _random.integers(1, 4))) for _ in range(length)]
    for length in [4, 1, 52, *_random.integers(1, 5, 22)]
]
SENTENCES[0][-1] = SENTENCES[1][0] = "-"
DOCUMENTS = [number // 9 for number in range(len(SENTENCES))]
WORDS = [word for words in SENTENCES for word in words]
ENDS = np.cumsum([len(words) for words in SENTENCES])
WHERE = "word LIKE '2%' OR word = '-' OR position = 40"
FITS = [w[0] in "2-" or n == 40 for words in SENTENCES for n, w in enumerate(words)]
POOLS = {"last": lambda x: x[-1], "first": lambda x: x[0]}
POOLS |= {"mean": lambda x: x.mean(0), "max": lambda x: x.max(0)}
WEIGHTS = random_weights(8, 20)


def as_ids(words):
    return [[int(digit) for digit in word.strip("-")] for word in words]


def make(config):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in model.parameters():  # the default's are too small for context to matter
        torch.nn.init.normal_(weight, std=0.5)
    return model


MODEL = make(transformers.GPT2Config(vocab_size=320, n_embd=8, n_layer=1, n_head=2))
OPTIONS = {"model": MODEL, "layers": "final", "tokenizer": as_ids, "bos": 0}


@torch.no_grad()
def states(ids):
    return MODEL.base_model(torch.tensor([ids])).last_hidden_state[0].numpy()


def by_word(texts=SENTENCES, window=1000):
    """For each word, [piece, unit]. Each piece is taken from the first window that has it."""
    words = []
    for text in texts:
        ids, size = [id for ids in as_ids(text) for id in ids], window - 1
        found = states([0, *ids[:size]])[1:]
        for start in range(size // 2, len(ids) - size // 2, size // 2):
            found = np.concatenate([found, states([0, *ids[start:][:size]])[1 + size // 2 :]])
        words += np.split(found, np.cumsum([len(ids) for ids in as_ids(text)])[:-1])
    return words


def per_sentence(words, pool, fits=None):
    expected = np.full((len(words), words[0].shape[1]), np.nan, np.float32)
    for start, end in itertools.pairwise([0, *ENDS]):
        pieces = np.concatenate(
            [words[n][: None if not fits or fits[n] else 0] for n in range(start, end)]
        )
        if len(pieces):
            expected[end - 1] = POOLS[pool](pieces)
    return expected


@pytest.fixture
def dataset(tmp_path):
    with actstore.create(tmp_path / "s") as writer:
        number = np.repeat(np.arange(len(SENTENCES)), np.diff([0, *ENDS]))
        keys = {"document_id": np.take(DOCUMENTS, number), "sentence_id": number}
        position = [n for words in SENTENCES for n in range(len(words))]
        sentences = {"sentence_id": np.arange(len(SENTENCES)), "label": DOCUMENTS}
        writer.append({**keys, "position": position, "word": WORDS}, sentences=sentences)
    return actstore.open(tmp_path / "s")


def held(dataset, name):
    return dataset.info()["layers"][name]["tokens"]


def test_chosen_tokens_have_the_values_of_a_full_capture(dataset, capsys):
    dataset.capture(**OPTIONS, pool="mean", where=WHERE, surprisal=True, dtype="float16")
    assert f"{sum(FITS)} of {len(WORDS)} tokens" in capsys.readouterr().err
    dataset.capture(**OPTIONS, pool="mean", prefix="all", surprisal=True)
    expected = np.where(np.c_[FITS], layer(dataset, "all_final"), np.nan)
    assert_close(layer(dataset, "final"), expected, 1e-3)
    assert held(dataset, "final") == sum(FITS)
    both = (np.array(column(dataset, name), float) for name in ("surprisal", "all_surprisal"))
    np.testing.assert_allclose(*both, atol=1e-4)


def test_only_sentences_with_a_chosen_token_are_read(dataset, monkeypatch):
    read, run = [], Passes.run
    monkeypatch.setattr(Passes, "run", lambda p, ids, *a: read.extend(ids) or run(p, ids, *a))
    dataset.capture(**OPTIONS, where="label = 2 AND position = 0")  # a column of sentences
    assert len(read) == held(dataset, "final") == DOCUMENTS.count(2)
    first = ENDS[DOCUMENTS.index(2) - 1 : -1]
    assert_close(layer(dataset, "final")[first], np.stack([by_word()[n][-1] for n in first]))


@pytest.mark.parametrize("pool", POOLS)
def test_a_sentence_pools_its_pieces_and_their_features(dataset, tmp_path, monkeypatch, pool):
    """Documents are read in windows, so that sentences and windows overlap in every way."""
    monkeypatch.setattr(jobs, "CHUNK_ROWS", 10)
    sae = actstore.load_sae(save(tmp_path / "sae", WEIGHTS), hook="final")
    options = {"per": "sentence", "pool": pool, "context": "document", "window": 17}
    dataset.capture(**OPTIONS, **options, sae={"f": sae}, top_tokens=0)
    documents = [[] for _ in range(3)]
    for document, words in zip(DOCUMENTS, SENTENCES, strict=True):
        documents[document] += words
    words = by_word(documents, 17)
    assert_close(layer(dataset, "final"), per_sentence(words, pool))
    assert_close(layer(dataset, "f"), per_sentence([jumprelu(x, WEIGHTS) for x in words], pool))
    assert held(dataset, "final") == held(dataset, "f") == len(SENTENCES)


@pytest.mark.parametrize("pool", ["last", "max"])
def test_where_chooses_the_pieces_that_a_sentence_pools(dataset, pool):
    dataset.capture(**OPTIONS, per="sentence", pool=pool, where=WHERE, batch_tokens=8)  # in slices
    assert_close(layer(dataset, "final"), per_sentence(by_word(), pool, FITS))
    assert held(dataset, "final") == len({*ENDS.searchsorted(np.flatnonzero(FITS), "right")})


def test_it_resumes_on_a_cluster_and_only_for_the_same_tokens(dataset, monkeypatch):
    options, run = (
        OPTIONS | {"per": "sentence", "pool": "mean", "where": "position < 45"},
        Forward.__call__,
    )
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(segments, "COMMIT_SECONDS", 0)
        patch.setattr(Forward, "__call__", lambda f, *a: 1 / 0 if f._span.start else run(f, *a))
        dataset.capture(**options)
    assert 0 < dataset.info()["unfinished"]["rows_done"] < len(WORDS)
    for cause, change in {
        "--per was sentence": {"per": None},
        r"other tokens \(--where was position < 45": {"where": "sentence_id > 0"},
        "other pieces are read or chosen": {"where": "position < 44"},
    }.items():
        with pytest.raises(ActstoreError, match=cause):
            dataset.capture(**options | change)
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, n_workers=1, scheduler_port=0, **loopback):
        dataset.capture(**options)
    fits = [position < 45 for position in column(dataset, "position")]
    assert_close(layer(dataset, "final"), per_sentence(by_word(), "mean", fits))
    before = files(dataset.path)
    dataset.capture(**options)
    with pytest.raises(ActstoreError, match="already has the layer"):
        dataset.capture(**options | {"where": "position < 44"})
    assert files(dataset.path) == before and actstore.verify(dataset).ok


def test_a_layer_of_sentences_takes_little_more_than_its_values(tmp_path, real_tiles):
    texts = [f"{number % 10} 2 3 4" for number in range(1201)]
    options = {"model": torch.nn.Embedding(10, 200), "tokenizer": as_ids, "layers": {"x": "0"}}
    options["model"] = torch.nn.Sequential(options["model"])
    dataset = actstore.from_corpus(
        texts, tmp_path / "s", per="sentence", dtype="float16", **options
    )
    stored = (path for path in (dataset.path / "layers.zarr").rglob("*") if path.is_file())
    assert 1 < sum(path.stat().st_size for path in stored) / (len(texts) * 200 * 2) < 1.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "word = 'x'"}, "No token of .* fits"),
        ({"where": "pos = 'x'"}, "pos"),
        ({"per": "word"}, "Unknown value of `per`"),
        ({"pool": "max"}, "--per sentence"),
        ({"per": "sentence", "pool": "none"}, "pool of a sentence"),
        ({"per": "sentence", "prediction": True}, "Capture it alone"),
        ({"where": "true", "layers": [], "surprisal": True}, "Name a layer"),
    ],
)
def test_bad_choices_are_refused(dataset, options, message):
    before = files(dataset.path)
    with pytest.raises(ActstoreError, match=message):
        dataset.capture(**OPTIONS | options)
    assert files(dataset.path) == before


def test_the_commands_store_messages_and_the_ends_of_turns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokenizer, messages = chat_tokenizer("chatml"), chat("Is it so?", "It is.", "Is it?")
    for part in (MODEL, tokenizer):
        part.save_pretrained("m")
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": messages}))
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    ends = np.flatnonzero(np.equal(ids, tokenizer.convert_tokens_to_ids("<|im_end|>")))[1:]
    ingest = [
        "ingest",
        "a.jsonl",
        "--model",
        "m",
        "--layers",
        "final",
        "--generation-prompt",
        "--out",
        "s",
    ]
    with pytest.raises(ActstoreError, match="ingest with --pool none"):
        actstore.from_corpus("a.jsonl", "s", model="m", generation_prompt=True)
    assert not (tmp_path / "s").exists()
    main([*ingest, "--pool", "none", "--capture-where", "template_part LIKE '%t_end'"])
    capture = [
        "capture",
        "s",
        "--model",
        "m",
        "--layers",
        "final",
        "--prefix",
        "a",
        "--per",
        "sentence",
        "--where",
    ]
    main([*capture, "template_part = 'turn_end' AND role = 'user'"])
    main(
        [
            "ingest",
            "a.jsonl",
            "--model",
            "m",
            "--layers",
            "final",
            "--per",
            "sentence",
            "--out",
            "w",
        ]
    )

    def vectors(path, name):
        values = layer(actstore.open(path), name)
        return values[~np.isnan(values[:, 0])]

    assert_close(vectors("s", "final"), states(ids)[-1:])
    assert_close(vectors("s", "a_final"), states(ids)[ends[::2]])
    assert_close(vectors("w", "final"), states(ids)[ends - 1])


def test_a_control_task_labels_whole_texts_that_end_alike(tmp_path):
    frame = {"text": [" ".join([*words, "9"]) for words in SENTENCES[3:]], "label": [0, 1] * 11}
    dataset = actstore.from_corpus(frame, tmp_path / "a", per="sentence", pool="mean", **OPTIONS)
    options = {"split": "if(sentence_id < 14, 'train', 'test')", "control_task": True}
    own, named = (
        dataset.probe("final", "label", word=word, **options).to_pandas() for word in (None, "text")
    )
    assert own.control[0] == named.control[0] and own.word[0] == own.majority[0]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"bos": False}, "start or end"),
        ({"context": "document"}, "context"),
        ({"pool": "max"}, "pool"),
    ],
)
def test_a_probe_warns_of_a_store_that_was_read_otherwise(tmp_path, other, cause):
    frame = {"text": [" ".join(words) for words in SENTENCES[3:]], "label": [0, 1] * 11}
    options = OPTIONS | {"per": "sentence", "pool": "mean"}
    fitted = actstore.from_corpus(frame, tmp_path / "a", **options)
    probe = fitted.probe("final", "label", split="if(sentence_id < 16, 'train', 'test')")
    with pytest.warns(actstore.ActstoreWarning, match=f"differ in the .?{cause}"):
        probe.score(actstore.from_corpus(frame, tmp_path / "b", **options | other))
