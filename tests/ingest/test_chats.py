"""Conversations, against `apply_chat_template` and a plain forward pass."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore.ingest.capture import alignment
from actstore.ingest.corpus import corpus
from helpers.chats import TEMPLATES, chat, chat_tokenizer
from helpers.corpora import column, rows
from helpers.models import assert_close, layer

CHATS = [
    chat("Is it so?", "It is so.", "Is it so?", "It is so."),  # as is ChatML's default prompt
    chat("user", "assistant", "model"),
    chat("\n  It is\tso \n", " 1 is\n\nso. "),
    chat("", "It is.", " \n", ""),
    chat("It <|im_end|>\n<|eot_id|> </s> [/INST] <end_of_turn>\nso", "<s>"),
]
WITH_SYSTEM = [chat("Is it?", "So.", system="It is. "), chat("", system="It is.")]


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=320, n_embd=8, n_layer=1, n_head=2, n_positions=160)
    model = transformers.GPT2LMHeadModel(config).eval()
    for weight in model.parameters():  # the default's are too small for context to matter
        torch.nn.init.normal_(weight, std=0.5)
    return model


@pytest.fixture
def ingest(tmp_path, monkeypatch):
    """Conversations cross the edges of blocks and of the tokenizer's batches."""
    monkeypatch.setattr(corpus, "BLOCK_WORDS", 40)
    monkeypatch.setattr(alignment, "SENTENCES_AT_ONCE", 3)
    paths = (tmp_path / str(number) for number in itertools.count())
    return lambda data, **options: actstore.from_corpus(data, next(paths), **options)


@torch.no_grad()
def plain(model, ids):
    """The last hidden states, and the surprisal of each piece."""
    out = model(torch.tensor([ids]), output_hidden_states=True)
    losses = torch.nn.functional.cross_entropy(
        out.logits[0, :-1], torch.tensor(ids[1:]), reduction="none"
    )
    return out.hidden_states[-1][0].numpy(), np.append(np.nan, losses)


def template_ids(tokenizer, messages, prompt=False):
    prompt = prompt and messages[-1]["role"] != "assistant"
    return tokenizer.apply_chat_template(messages, add_generation_prompt=prompt)["input_ids"]


def parts(dataset, document):
    """The text of each run of pieces that have one turn and one part of the template."""
    found = rows(
        dataset,
        "SELECT turn, template_part, piece FROM tokens t JOIN sentences USING (sentence_id) "
        f"WHERE t.document_id = {document} ORDER BY token_id",
    )
    spaces = str.maketrans("\u0120\u2581\u010a", "  \n")
    runs = itertools.groupby(found, lambda row: row[:2])
    return [(*key, "".join(row[2] for row in run).translate(spaces)) for key, run in runs]


def test_a_conversation_is_a_document_with_a_sentence_for_each_message(ingest, tmp_path):
    records = [
        {"messages": chat("Is it?", None, system=" Be\nso "), "label": 1, "split": "test"},
        {"messages": chat([{"type": "text", "text": "It "}, "is"]), "role": "x", "split": "val"},
    ]
    records[0]["messages"][1]["weight"] = 0.5
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    pd.DataFrame(records).to_csv(tmp_path / "a.csv", index=False)
    query = "SELECT document_id, turn, role, text, label, split, corpus_role, message_weight"
    for data in (records, tmp_path / "in", tmp_path / "a.csv"):
        assert rows(ingest(data), f"{query} FROM sentences") == [
            (0, 0, "system", " Be\nso ", 1, "test", None, None),
            (0, 1, "user", "Is it?", 1, "test", None, 0.5),
            (0, 2, "assistant", "", 1, "test", None, None),
            (1, 0, "user", "It is", None, "dev", "x", None),
        ]


def test_sharegpt_pairs_and_splits(ingest):
    turns = [("system", "Be so."), ("Human ", "Is {}?"), ("gpt", "It is.")]
    records = [
        {"conversations": [{"from": who, "value": text.format(n)} for who, text in turns]}
        for n in range(40)
    ]
    dataset = ingest(pd.DataFrame(records))
    assert column(dataset, "role", "sentences") == ["system", "user", "assistant"] * 40
    splits = rows(dataset, "SELECT DISTINCT document_id, split FROM sentences")
    assert len(splits) == 40 and len({split for _, split in splits}) == 3
    records = [{"chosen": chat("Is it?", f"Yes {n}"), "rejected": chat("No")} for n in range(40)]
    pairs = ingest(records, field=["chosen", "rejected"])
    assert rows(pairs, "SELECT document_id, record_id, field, turn FROM sentences LIMIT 4") == [
        (0, 0, "chosen", 0),
        (0, 0, "chosen", 1),
        (1, 0, "rejected", 0),
        (2, 1, "chosen", 0),
    ]
    assert len(rows(pairs, "SELECT DISTINCT record_id, split FROM sentences")) == 40


def test_a_text_comes_before_messages_unless_they_are_named(ingest):
    records = [{"text": "It is so.", "messages": chat("Is it?", "Yes.")}]
    assert column(ingest(records), "text", "sentences") == ["It is so."]
    assert column(ingest(records, field="messages"), "text", "sentences") == ["Is it?", "Yes."]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "holds no messages"),
        ([*chat("It is."), {"content": "So."}], "message 1 has no role"),
        ([{"role": "user", "text": "So."}], "message 0 has no content"),
        (chat("It is.", [{"type": "image"}]), "message 1 holds .*image.*no text"),
    ],
)
def test_a_bad_message_spoils_its_conversation(ingest, messages, cause):
    records = [{"messages": CHATS[1]}, {"messages": messages}]
    with pytest.raises(ActstoreError, match=f"memory:2: .*{cause}"):
        ingest(records)
    with pytest.warns(ActstoreWarning, match="Skipped 1"):
        assert column(ingest(records, skip_bad=True), "turn", "sentences") == [0, 1, 2]


@pytest.mark.parametrize("style", TEMPLATES)
def test_the_model_reads_what_the_template_gives(ingest, model, style):
    tokenizer = chat_tokenizer(style, "<s> $A </s>")
    chats = CHATS + (WITH_SYSTEM if style != "gemma" else [])
    options = {"model": model, "tokenizer": tokenizer, "layers": "final", "surprisal": True}
    pieces = ingest(chats, pool="none", generation_prompt=True, **options)
    ids = [template_ids(tokenizer, messages, True) for messages in chats]
    states, losses = map(np.concatenate, zip(*(plain(model, one) for one in ids), strict=True))
    assert column(pieces, "piece_id") == [id for one in ids for id in one]
    assert_close(layer(pieces, "final"), states)
    np.testing.assert_allclose(np.array(column(pieces, "surprisal"), float), losses, atol=1e-4)

    # Each message's pieces spell it, and each word has the values of its last one.
    table = pieces.sql("SELECT * FROM tokens ORDER BY token_id").to_pandas()
    content = table[table.template_part.isna()]
    for number, message in enumerate(m for messages in chats for m in messages):
        spelt = "".join(content[content.sentence_id == number].piece)
        spelt = spelt.translate(str.maketrans("\u0120\u2581\u010a\u0109", "  \n\t"))
        assert spelt.strip() == message["content"].strip()
    words = ingest(chats, **options)
    found = words.sql("SELECT * FROM tokens ORDER BY token_id").to_pandas()
    expected = np.full((len(found), 8), np.nan, np.float32)
    for word in found[found.word != ""].itertuples():
        inside = content[content.sentence_id == word.sentence_id]
        if word.alignment != "trailing":
            inside = inside[inside.char_start < word.char_end]
        expected[word.token_id] = states[inside.token_id.max()]
    assert_close(layer(words, "final"), expected)
    by_message = (t.groupby("sentence_id").surprisal.sum() for t in (found, content))
    np.testing.assert_allclose(
        pd.concat(by_message, axis=1).fillna(0).diff(axis=1).iloc[:, 1], 0, atol=1e-3
    )


EXPECTED_PARTS = {
    "chatml": "0 header <|im_start|>system\nIt is so.<|im_end|>\n<|im_start|>user;0 header_end \n;"
    "0 None Is it? ;0 turn_end <|im_end|>;0 footer \n;1 header <|im_start|>assistant;"
    "1 header_end \n;1 turn_end <|im_end|>;1 footer \n;2 header <|im_start|>user;2 header_end \n;"
    "2 None user;2 turn_end <|im_end|>;2 footer \n;2 prompt <|im_start|>assistant;2 prompt_end \n",
    "llama3": "0 header <s><|start_header_id|>user<|end_header_id|>\n;0 header_end \n;"
    "0 None Is it?;0 turn_end <|eot_id|>;1 header <|start_header_id|>assistant<|end_header_id|>;"
    "1 header_end \n\n;1 turn_end <|eot_id|>;2 header <|start_header_id|>user<|end_header_id|>"
    "\n;2 header_end \n;2 None user;2 turn_end <|eot_id|>;"
    "2 prompt <|start_header_id|>assistant<|end_header_id|>;2 prompt_end \n\n",
    "llama2": "0 header <s>[INST;0 header_end ];0 None  Is it?;0 footer  [/INST;0 turn_end ];"
    "1 header  ;1 header_end  ;1 turn_end </s>;2 header <s>[INST;2 header_end ];2 None  user;"
    "2 footer  [/INST;2 turn_end ]",
    "gemma": "0 header <s><start_of_turn>user;0 header_end \n;0 None Is it?;"
    "0 turn_end <end_of_turn>;0 footer \n;1 header <start_of_turn>model;1 header_end \n;"
    "1 turn_end <end_of_turn>;1 footer \n;2 header <start_of_turn>user;2 header_end \n;2 None user;"
    "2 turn_end <end_of_turn>;2 footer \n;2 prompt <start_of_turn>model;2 prompt_end \n",
}


@pytest.mark.parametrize("style", TEMPLATES)
def test_the_templates_pieces_are_named(ingest, model, style):
    options = {"tokenizer": chat_tokenizer(style), "pool": "none", "generation_prompt": True}
    dataset = ingest([chat("Is it? ", "", "user")], model=model, layers=[], **options)
    assert not dataset.layers
    assert ";".join(" ".join(map(str, run)) for run in parts(dataset, 0)) == EXPECTED_PARTS[style]


@pytest.mark.parametrize(
    ("style", "part"),
    [("llama3", "header_end"), ("gemma", "turn_end"), ("chatml", "prompt_end")],
)
def test_a_message_can_hold_one_piece_of_the_template(ingest, model, style, part):
    options = {"model": model, "tokenizer": chat_tokenizer(style), "layers": "final"}
    options |= {"window": 30} if style == "llama3" else {}
    chats = [*CHATS, chat("So?")]
    pieces = ingest(chats, pool="none", generation_prompt=True, **options)
    fits = f"template_part = '{part}' AND document_id > 0"
    expected = rows(pieces, f"SELECT sentence_id, final FROM tokens WHERE {fits}")
    options |= {"per": "sentence", "pool": part, "capture_where": "document_id > 0"}
    words = ingest(chats[:2], **options)
    actstore.from_corpus(chats[2:], words.path, append=True, **options)
    query = (
        "SELECT sentence_id, final FROM tokens WHERE token_id = last_token AND final IS NOT NULL"
    )
    found = rows(words, query)
    assert [id for id, _ in found] == [id for id, _ in expected]
    assert_close(np.array([v for _, v in found]), np.array([v for _, v in expected]))
    assert words._store().layers["final"].stored.spec.rows == len(expected)


def test_a_piece_of_the_template_needs_a_chat_and_a_vector_for_each_message(ingest, model):
    options = {"model": model, "tokenizer": chat_tokenizer("chatml"), "pool": "turn_end"}
    with pytest.raises(ActstoreError, match="--pool turn_end is for conversations"):
        ingest(["It is."], per="sentence", **options)
    with pytest.raises(ActstoreError, match=r"turn_end for words.*--per sentence"):
        ingest(CHATS, **options)
    with pytest.raises(ActstoreError, match="--per sentence --pool prompt_end"):
        ingest(CHATS, per="sentence", generation_prompt=True, **options)
    with pytest.raises(ActstoreError, match="None of the chosen messages has a prompt_end"):
        ingest(CHATS[:1], per="sentence", **options | {"pool": "prompt_end"})


def test_a_later_capture_reads_the_stored_prompt_and_tool_calls(ingest, model):
    tokenizer = chat_tokenizer("chatml")
    messages = chat("Is it?", None, "So?")
    messages[1]["tool_calls"] = [{"name": "look", "arguments": {"at": 1}}]
    options = {"tokenizer": tokenizer, "pool": "none", "generation_prompt": True}
    dataset = ingest([messages], model=model, layers=[], **options)
    assert (1, "footer", json.dumps(messages[1]["tool_calls"])) in parts(dataset, 0)
    dataset.capture(model, "final", tokenizer=tokenizer)
    messages[1]["content"] = ""
    assert_close(layer(dataset, "final"), plain(model, template_ids(tokenizer, messages, True))[0])


def test_a_long_conversation_is_read_in_windows_with_one_start_token_each(ingest, model):
    tokenizer = chat_tokenizer("llama3")
    options = {"model": model, "tokenizer": tokenizer, "layers": "final", "window": 9}
    pieces, words = ingest(CHATS[:1], pool="none", **options), ingest(CHATS[:1], **options)
    ids = template_ids(tokenizer, CHATS[0])[1:]
    expected = [plain(model, [0, *ids[:8]])[0]]
    expected += [plain(model, [0, *ids[n : n + 8]])[0][5:] for n in range(4, len(ids) - 4, 4)]
    assert_close(layer(pieces, "final"), np.concatenate(expected))
    last = rows(pieces, "SELECT max(token_id) FROM tokens WHERE word_id >= 0 GROUP BY word_id")
    assert_close(layer(words, "final"), np.concatenate(expected)[sorted(row for (row,) in last)])


def test_a_model_without_a_template_needs_one_or_none(ingest, model, tmp_path):
    tokenizer, dataset = chat_tokenizer("llama3"), ingest(CHATS[:1])
    ids, tokenizer.chat_template = template_ids(tokenizer, CHATS[0]), None
    with pytest.raises(ActstoreError, match=r"no default chat template.*--chat-template none"):
        dataset.capture(model, "final", tokenizer=tokenizer)
    (tmp_path / "t.jinja").write_text(TEMPLATES["llama3"] + "\n")
    dataset.capture(model, "final", tokenizer=tokenizer, chat_template=tmp_path / "t.jinja")
    assert_close(layer(dataset, "final")[-1:], plain(model, ids)[0][-2:-1])
    with pytest.raises(ActstoreError, match="final"):  # and not "it is there already"
        dataset.capture(model, "final", tokenizer=tokenizer, chat_template=TEMPLATES["gemma"])
    dataset.capture(model, "final", tokenizer=tokenizer, chat_template=False, prefix="a")
    alone = plain(model, tokenizer("It is so.")["input_ids"])[0]
    assert_close(layer(dataset, "a_final")[-1:], alone[-1:])
    with pytest.raises(ActstoreError, match="--generation-prompt is for conversations"):
        ingest(["It is."], model=model, tokenizer=tokenizer, generation_prompt=True)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% for m in messages %}{{ m.content | upper }}\n{% endfor %}", "rewrites .*message 0"),
        ("{% for m in messages[::-1] %}{{ m.content }}\n{% endfor %}", "moves message 1"),
        ("{% for m in messages[:2] %}user: {{ m.content }}\n{% endfor %}", "leaves out"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", "covers both message 1 and"),
        (TEMPLATES["gemma"], "System role not supported"),
    ],
)
def test_a_template_that_cannot_be_aligned_is_refused(ingest, model, template, cause):
    dataset = ingest([chat("1"), chat("us", "er", system="So\n")])
    with pytest.raises(ActstoreError, match=f"document_id 1 .*{cause}.*--chat-template"):
        dataset.capture(model, tokenizer=chat_tokenizer("chatml"), chat_template=template)
    assert dataset._store().manifest.capture is None


def test_a_conversation_without_some_of_its_messages_is_refused(ingest, model):
    dataset = ingest(CHATS[:1], where="role = 'assistant'")
    with pytest.raises(ActstoreError, match=r"Messages are missing .*document_id 0"):
        dataset.capture(model, tokenizer=chat_tokenizer("chatml"))
