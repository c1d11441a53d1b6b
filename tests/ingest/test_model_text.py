"""White space and special tokens in the text that a model reads, against a plain forward pass."""

import itertools
import json
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import cli, main
from actstore.ingest.capture import jobs, reading, summary
from actstore.ingest.capture.alignment import align
from actstore.ingest.models.options import Options
from actstore.ingest.models.sentences import Sentence, in_context
from actstore.ingest.models.tokenisers import TextTokeniser
from helpers.models import assert_close, column, layer, pieces_of, pooled, spans_in, store_of

TEXTS = ["The answer is\n", "\n It is. \n\n", " So it is ", "The end\n"]
CHAT = "<s><|im_start|>user\nIs it?<|im_end|>\n[INST] so</s>"


def make_tokenizer(kind="bytes", template=None, **named):
    """Its vocabulary has pieces of several blanks, and <s> and </s> are 0 and 1."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if kind == "metaspace":
        core.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "</s>", "<|im_start|>", "<|im_end|>", "[INST]"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([*TEXTS, " ".join(TEXTS)], trainer)
    if kind == "trimmed":
        core.post_processor = processors.ByteLevel(trim_offsets=True)
    if template:
        specials = [("<s>", 0), ("</s>", 1)]
        core.post_processor = processors.TemplateProcessing(template, special_tokens=specials)
    named = {"bos_token": "<s>", "eos_token": "</s>", **named}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **named)


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=320, n_embd=8, n_layer=1, n_head=2, n_positions=99)
    model = transformers.GPT2LMHeadModel(config).eval()
    for weight in model.parameters():  # the default's are too small for context to matter
        torch.nn.init.normal_(weight, std=0.5)
    return model


@torch.no_grad()
def plain(model, ids):
    """The last hidden states, and the loss summed over the pieces."""
    ids = torch.tensor([ids])
    out = model(ids, labels=ids, output_hidden_states=True)
    return out.hidden_states[-1][0], out.loss.item() * (ids.shape[1] - 1)


def total_surprisal(dataset):
    return sum(filter(None, column(dataset, "surprisal")))


def written(path, texts):
    return store_of(path, [text.split() for text in texts], texts)


def ingested(folder, texts, **options):
    (folder / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return actstore.from_corpus(folder / "a.jsonl", folder / "s", layers="final", **options)


@contextmanager
def stopped_after_one_segment():
    run = jobs.Runner.run
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(jobs.Runner, "run", lambda *args: 1 / 0 if args[2].number else run(*args))
        yield


@contextmanager
def first_release():
    """Its checksums and provenance: it counted nothing that follows a sentence's last word."""

    def old_align(sentence, *others):
        return align(sentence._replace(text=sentence.text.rstrip()), *others)._replace(unclaimed=0)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "align", old_align)
        patch.setattr(reading, "has_trailing_space", lambda store: False)
        yield


@pytest.mark.parametrize("pool", ["last", "first", "mean"])
def test_the_last_word_holds_trailing_white_space(tmp_path, model, tokenizer, pool):
    options = {"tokenizer": tokenizer, "pool": pool, "bos": True, "surprisal": True}
    dataset = written(tmp_path / "s", TEXTS).capture(model, "final", **options)
    rows, loss = [], 0
    for text in TEXTS:
        encoded = tokenizer(text, return_offsets_mapping=True)
        states, text_loss = plain(model, [0, *encoded["input_ids"]])
        *spans, (start, _) = spans_in(text, text.split())
        pieces = pieces_of(encoded["offset_mapping"], [*spans, (start, len(text))])
        rows.append(pooled(states[1:], pieces, pool))
        loss += text_loss
    assert_close(layer(dataset, "final"), np.concatenate(rows))
    assert total_surprisal(dataset) == pytest.approx(loss, rel=1e-5)
    assert column(dataset, "alignment")[:3] == ["exact", "exact", "trailing"]
    assert column(dataset, "n_pieces")[:3] == [1, 1, 2]


@pytest.mark.filterwarnings("ignore:Irregular spaces")
@pytest.mark.parametrize("pool", ["last", "none"])
def test_a_document_is_read_as_its_joined_text(tmp_path, model, tokenizer, pool):
    options = {"pool": pool, "context": "document", "surprisal": True}
    dataset = ingested(tmp_path, TEXTS, model=model, tokenizer=tokenizer, **options)
    states, loss = plain(model, tokenizer(" ".join(TEXTS))["input_ids"])
    assert_close(layer(dataset, "final")[-1:], states[-1:].numpy())
    assert total_surprisal(dataset) == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("kind", ["bytes", "trimmed", "metaspace"])
def test_sentences_are_cut_as_their_document_is(kind):
    tokenizer = make_tokenizer(kind)
    tokeniser, nowhere = TextTokeniser(tokenizer, Options()), np.zeros(0, int)
    edges = ["", " ", "\n", " \n\n", "  "]
    for end, start in itertools.product(edges, edges):
        texts = [f"It is{end}", f"{start}The{end}", f"{start}end"]
        sentences = [Sentence(0, 0, [], text, nowhere, nowhere) for text in texts]
        cut = tokeniser.encode([*in_context(sentences, "document")])
        found = np.concatenate([pieces.ids for pieces in cut]).tolist()
        assert found == tokenizer(" ".join(texts))["input_ids"], texts


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.tsv", "a.parquet", "alone.csv"])
def test_records_keep_the_white_space_that_ends_their_text(tmp_path, name):
    texts = ["The answer is\n", "It is. \n\n", "So it is "]
    frame = pd.DataFrame({"text": texts} | ({} if name == "alone.csv" else {"label": 1}))
    path = tmp_path / name
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        frame.to_csv(path, index=False, sep="\t" if path.suffix == ".tsv" else ",")
    dataset = actstore.from_corpus(path, tmp_path / "s")
    assert dataset.sql("SELECT text FROM sentences").to_arrow()[0].to_pylist() == texts


def test_closing_brackets_count_for_surprisal_but_not_for_values(tmp_path, model, tokenizer):
    text = "(define (f x) (g x))"
    (tmp_path / "a.scm").write_text(text)
    options = {"model": model, "tokenizer": tokenizer, "bos": True, "surprisal": True}
    dataset = actstore.from_corpus(tmp_path / "a.scm", tmp_path / "s", **options)
    states, loss = plain(model, [0, *tokenizer(text)["input_ids"]])
    assert_close(layer(dataset, "final")[-1:], states[-3:-2].numpy())
    assert total_surprisal(dataset) == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("template", "pool", "context"),
    [
        (None, "none", "sentence"),
        ("<s> $A </s>", "none", "document"),
        ("<s> $A", "last", "sentence"),
    ],
)
def test_special_tokens_are_read_as_such_and_never_doubled(
    tmp_path, model, template, pool, context
):
    tokenizer = make_tokenizer(template=template)
    options = {"pool": pool, "context": context, "surprisal": True, "special_tokens": True}
    dataset = ingested(tmp_path, [CHAT] * 2, model=model, tokenizer=tokenizer, **options)
    texts = [CHAT] * 2 if context == "sentence" else [f"{CHAT} {CHAT}"]
    encoded = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True)
    states, losses = zip(*(plain(model, ids) for ids in encoded["input_ids"]), strict=True)
    if pool == "none":
        assert column(dataset, "piece_id") == [id for ids in encoded["input_ids"] for id in ids]
        assert_close(layer(dataset, "final"), torch.cat(states).numpy())
    else:
        words = ["<s><|im_start|>user", "Is", "it?<|im_end|>", "[", "INST", "]", "so</s>"]
        assert column(dataset, "word") == words * 2
        pieces = pieces_of(encoded["offset_mapping"][0], spans_in(CHAT, words))
        assert_close(layer(dataset, "final")[7:], pooled(states[1], pieces, pool))
    assert total_surprisal(dataset) == pytest.approx(sum(losses), rel=1e-5)


def test_each_window_of_a_chat_has_one_start_token(tmp_path, model):
    tokenizer = make_tokenizer(template="<s> $A </s>")
    options = {"tokenizer": tokenizer, "pool": "none", "special_tokens": True, "window": 6}
    dataset = ingested(tmp_path, ["<s>The answer is The answer is</s>"], model=model, **options)
    ids = tokenizer("The answer is The answer is", add_special_tokens=False)["input_ids"]
    first, second = (plain(model, [0, *part, 1])[0] for part in (ids[:4], ids[2:]))
    assert_close(layer(dataset, "final"), torch.cat([first[:5], second[3:]]).numpy())


def test_odd_text_is_pointed_out_once(tmp_path, model, tokenizer):
    texts = ["It is", "It\u00a0is", "It is<|im_end|>", "So  it\tis <s>", "It\n  is "]
    with pytest.warns(ActstoreWarning) as caught:
        written(tmp_path / "s", texts).capture(model, "final", tokenizer=tokenizer)
    spaces, specials = (str(warning.message) for warning in caught)
    assert "2 sentences; the first starts at token 2 and has 'It\\xa0is'" in spaces
    assert "2 sentences; the first starts at token 4" in specials
    assert "--normalise-spaces" in spaces and "--special-tokens" in specials


def test_spaces_that_the_tokenizer_ignores_give_no_warning(tmp_path, model):
    core = Tokenizer(models.WordLevel({"a": 0, "It": 1, "is": 2}))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    dataset = written(tmp_path / "s", ["It  is\n"]).capture(model, "final", tokenizer=tokenizer)
    assert column(dataset, "alignment") == ["exact", "exact"]


@pytest.mark.parametrize("context", ["sentence", "document"])
def test_normalised_spaces_are_read_as_plain_ones(tmp_path, model, tokenizer, context):
    odd = [" The  answer\u00a0is ", "\u2003It \t is.\n"]
    regular = ["The answer is", "It is.\n"]
    options = {"model": model, "tokenizer": tokenizer, "context": context, "surprisal": True}
    dataset = written(tmp_path / "odd", odd).capture(**options, normalise_spaces=True)
    expected = written(tmp_path / "regular", regular).capture(**options)
    assert_close(layer(dataset, "final"), layer(expected, "final"))
    assert column(dataset, "surprisal") == pytest.approx(column(expected, "surprisal"))
    pieces = ingested(tmp_path, odd, **options, pool="none", normalise_spaces=True)
    assert column(pieces, "word")[:3] == ["The", "answer", "is"]
    assert column(pieces, "[char_start, char_end]")[:3] == [[1, 4], [5, 12], [12, 15]]


def test_a_normalised_space_that_is_a_word_has_no_piece(tmp_path, model, tokenizer):
    dataset = store_of(tmp_path / "s", [["The", "\u00a0", "end"]], ["The\u00a0end"])
    dataset.capture(model, [], tokenizer=tokenizer, normalise_spaces=True, surprisal=True)
    loss = plain(model, tokenizer("The end")["input_ids"])[1]
    assert column(dataset, "alignment")[1] == "missing"
    assert column(dataset, "surprisal") == [None, None, pytest.approx(loss, rel=1e-5)]


@pytest.mark.parametrize("option", ["special_tokens", "normalise_spaces"])
def test_text_options_are_recorded_only_when_set(tmp_path, model, tokenizer, option):
    dataset, flag = written(tmp_path / "s", ["It is"] * 30), f"--{option.replace('_', '-')}"
    dataset.capture(model, "embed", tokenizer=tokenizer)
    with stopped_after_one_segment():
        dataset.capture(model, "final", tokenizer=tokenizer, **{option: True})
    with pytest.raises(ActstoreError, match=f"begun with {flag}"):
        dataset.capture(model, "final", tokenizer=tokenizer)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "m")
    command = ["capture", str(dataset.path), "--model", str(tmp_path / "m"), "--layers", "final"]
    assert main([*command, flag]) == 0
    layers = actstore.open(dataset.path).info()["layers"]
    assert not {option, "trailing_space"} & layers["embed"]["provenance"].keys()
    assert layers["final"]["provenance"][option] is True
    assert layers["final"]["provenance"]["alignment_columns"][0] == "final_n_pieces"
    with pytest.raises(ActstoreError, match=f"{flag} is for a Hugging Face tokenizer"):
        dataset.capture(model, tokenizer=lambda words: [1] * len(words), **{option: True})


@pytest.mark.parametrize(
    ("name", "text", "surprisal", "resumes"),
    [
        ("a.jsonl", '{"text": "It is"}', True, True),
        ("a.jsonl", '{"text": "It is\\n"}', False, False),
        ("a.scm", "(f (g x))", False, True),
        ("a.scm", "(f (g x))", True, False),
    ],
)
def test_a_capture_of_the_first_release_goes_on_only_if_it_read_alike(
    tmp_path, model, tokenizer, name, text, surprisal, resumes
):
    (tmp_path / name).write_text(f"{text}\n" * 30)
    dataset = actstore.from_corpus(tmp_path / name, tmp_path / "s")
    options = {"model": model, "tokenizer": tokenizer, "layers": "final", "surprisal": surprisal}
    with first_release(), stopped_after_one_segment():
        dataset.capture(**options)
    if not resumes:
        with pytest.raises(ActstoreError, match="left out what follows a sentence's last word"):
            dataset.capture(**options)
        dataset.drop("final")
    whole = actstore.from_corpus(tmp_path / name, tmp_path / "whole", **options)
    assert_close(layer(dataset.capture(**options), "final"), layer(whole, "final"))


def test_alignment_columns_without_trailing_white_space_are_not_reused(tmp_path, model, tokenizer):
    dataset = written(tmp_path / "s", ["It is\n"])
    with first_release():
        dataset.capture(model, "embed", tokenizer=tokenizer)
    layers = dataset.capture(model, "final", tokenizer=tokenizer).info()["layers"]
    assert column(dataset, "alignment") == ["exact", "exact"]
    assert column(dataset, layers["final"]["provenance"]["alignment_columns"][1])[1] == "trailing"


@pytest.mark.parametrize(
    ("named", "advice", "bos"),
    [
        ({}, "with --bos,", True),
        ({"bos_token": None}, "with bos=1 in Python", 1),
        ({"bos_token": None, "eos_token": None}, "with bos= and the id", 2),
    ],
)
def test_the_advice_on_outliers_suits_the_tokenizer(
    tmp_path, monkeypatch, model, named, advice, bos
):
    monkeypatch.setattr(summary, "OUTLIER_RATIO", 0)
    dataset, tokenizer = written(tmp_path / "s", ["The answer is"]), make_tokenizer(**named)
    with pytest.warns(ActstoreWarning, match=advice):
        dataset.capture(model, "final", tokenizer=tokenizer)
    dataset.capture(model, "final", tokenizer=tokenizer, prefix="b", bos=bos)
    ids = [0 if bos is True else bos, *tokenizer("The answer is")["input_ids"]]
    assert_close(layer(dataset, "b_final"), plain(model, ids)[0][1:].numpy())
    if bos is not True:
        with pytest.raises(ActstoreError, match=advice):
            dataset.capture(model, "embed", tokenizer=tokenizer, bos=True)


def test_the_command_line_can_follow_the_advice_on_outliers(tmp_path, monkeypatch, model):
    monkeypatch.setattr(summary, "OUTLIER_RATIO", 0)
    dataset, tokenizer = written(tmp_path / "s", ["The answer is"]), make_tokenizer(bos_token=None)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "m")
    with pytest.warns(ActstoreWarning, match="--bos-id 1 "):
        dataset.capture(tmp_path / "m", "embed,final", prefix="bare")
    command = ["capture", tmp_path / "s", "--model", tmp_path / "m", "--layers", "final"]
    cli.main([*map(str, command), "--bos-id", "1"], standalone_mode=False)
    ids = [1, *tokenizer("The answer is")["input_ids"]]
    assert_close(layer(actstore.open(tmp_path / "s"), "final"), plain(model, ids)[0][1:].numpy())
