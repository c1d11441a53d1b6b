"""Appending a corpus, against one ingest of both corpora together."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import actstore
from actstore import ActstoreError, ActstoreWarning
from actstore._cli import main
from actstore.ingest.capture.capture import ALIGNMENT_COLUMNS
from actstore.ingest.capture.jobs import Runner
from actstore.ingest.corpus.tables import layout
from actstore.store.reader import Store
from actstore.store.write import segments
from helpers import faults
from helpers.chats import chat, chat_tokenizer
from helpers.corpora import column
from helpers.models import layer
from helpers.saes import random_weights, save

pytestmark = pytest.mark.filterwarnings("ignore:The features in .* are probably wrong")

OLD = ["It is so.", "Is it so?", "So it is, user.", "It is."]
NEW = ["Is it the model?", "It is so, and so it is.", "So. "]
TOKENIZER = chat_tokenizer("chatml")
NET = torch.nn.Sequential(torch.nn.Embedding.from_pretrained(torch.arange(20.0).reshape(10, 2)))
DIGITS = {"model": NET, "tokenizer": lambda words: map(int, words)}


def network(seed=0):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(vocab_size=320, n_embd=8, n_layer=1, n_head=2, n_positions=160)
    model = transformers.GPT2LMHeadModel(config).eval()
    for weight in model.parameters():  # the default's are too small for context to matter
        torch.nn.init.normal_(weight, std=0.5)
    return model


GPT2 = {"model": network(), "tokenizer": TOKENIZER}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def ingest(corpus, out="s", **options):
    return actstore.from_corpus(corpus, out, progress=False, **options)


def append(corpus, **options):
    return ingest(corpus, append=True, **options)


def write(folder, **texts):
    for name, text in texts.items():
        (folder / name).write_text(text)
    return list(texts)


def assert_same(grown, whole, but=()):
    ours, theirs = grown._store(), whole._store()
    assert ours.manifest.tables.keys() == theirs.manifest.tables.keys()
    for name in theirs.manifest.tables:
        found, expected = (
            store.table(name).read([c for c in sorted(store.schema(name).names) if c not in but])
            for store in (ours, theirs)
        )
        assert found.schema == expected.schema
        for key, values in expected.to_pydict().items():
            close = pytest.approx(values, abs=1e-4) if "surprisal" in key else values
            assert found[key].to_pylist() == close, key
    assert ours.layers.keys() == theirs.layers.keys()
    for name, expected in theirs.manifest.layers.items():
        spec = ours.manifest.layers[name]
        assert (spec.kind, spec.dtype, spec.held) == (expected.kind, expected.dtype, expected.held)
        assert spec.provenance.get("input_crc32c") == expected.provenance.get("input_crc32c")
        np.testing.assert_allclose(layer(grown, name), layer(whole, name), 2e-3, 1e-4, err_msg=name)
    assert not grown.info()["stale"]
    assert not (ours.root / ".more").exists()
    assert actstore.verify(ours.root, progress=False).ok


TREES = "(S (NP (PRP It)) (VP (VBZ is) (ADVP (RB so))))\n", "(S (PP (IN To) (NP (PRP it))))\n"
RECORD = '{"good": "It is.", "bad": "Is it is.", "n": 1}\n'
CORPORA = {
    "trees": (TREES[0] * 3, TREES[1] * 2, {"view": "paren"}),
    "heads": (
        "1\tIt\tit\tPRON\t_\t_\t2\tnsubj\t_\t_\n2\tis\tbe\tVERB\t_\t_\t0\troot\t_\t_\n\n" * 5,
        "1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_\n2\ton\ton\tADP\t_\t_\t1\tprt\t_\t_\n\n" * 2,
        {},
    ),
    "entities": ("Ann B-PER\nLee I-PER\nis O\n\n" * 3, "In O\nRome B-LOC\n\n" * 3, {}),
    "pairs": (RECORD * 2, RECORD.replace("1", "1.5"), {"field": "good,bad", "format": "jsonl"}),
}


@pytest.mark.parametrize("kind", CORPORA)
def test_ids_go_on(folder, kind):
    old, new, options = CORPORA[kind]
    files = write(folder, a=old, b=new)
    ingest("a", **options)
    grown = append("b", **{key: value for key, value in options.items() if key != "view"})
    assert_same(grown, ingest(files, "whole", **options))


def test_a_rare_label_keeps_its_depth(folder, monkeypatch):
    monkeypatch.setattr(layout, "MAX_DEPTH_COLUMNS", 2)
    write(folder, a="(A (B (X x)))", b="(C (C (D (D (X x)))) (B (X y)))")
    ingest("a", format="brackets")
    grown = append("b", format="brackets")
    assert [column(grown, f"depth_{name}") for name in "ab"] == [[1, 0, 0], [1, 0, 1]]
    assert "depth_c" not in grown.info()["tables"]["tokens"]["columns"]


def test_splits_are_named_as_in_one_ingest(folder):
    files = write(folder, train="a b\n" * 3, dev="c d\n", test="e\n")
    ingest(files[:2], format="text")
    assert_same(append("test", format="text"), ingest(files, "whole", format="text"))
    with pytest.warns(ActstoreWarning, match="named like a dev split"):
        before = column(ingest("dev", "t", format="text"), "split")
    with pytest.warns(ActstoreWarning, match="dev keep the splits that a hash"):
        assert column(append("test", out="t", format="text"), "split") == [*before, "test"]


def test_every_kind_of_capture_is_repeated(folder, monkeypatch):
    sae = save(folder / "saes" / "f", random_weights(8, 20), hook_name="blocks.0.hook_resid_post")

    def filled(dataset):
        def capture(layers, **options):
            dataset.capture(layers=layers, progress=False, **GPT2, **options)

        capture("block0,resid_mid0", surprisal=True, prediction=True, sae={"f": sae})
        dataset.annotate({"late": "surprisal > 3 AND position > 1", "x": "block0[1] > 0"})
        capture({"m": "final"}, per="sentence", pool="mean", dtype="float16", where="position > 0")
        capture({"v": "h.0.mlp"}, where="late", context="document", window=6)
        capture({"u": "embed"}, where="word = 'user'")  # which the new text lacks
        dataset.derive("g", actstore.load_sae(sae), "block0", progress=False)
        return dataset.rename("block0", "renamed").rename("renamed", "block0")

    files = write(folder, **{"a.jsonl": records(OLD), "b.jsonl": records(NEW)})
    whole = filled(ingest(files, "whole"))
    filled(ingest(files[0]))
    read, run = set(), Runner.run
    monkeypatch.setattr(Runner, "run", lambda s, *a: (read.add(s.plan.rows), run(s, *a)))
    old_rows = len(actstore.open("s"))
    assert_same(append(files[1], **GPT2), whole)
    assert read == {len(whole) - old_rows}


def test_captures_as_int8_and_bfloat16_go_on_with_their_rounding(folder):
    files = write(folder, **{"a.jsonl": records(OLD), "b.jsonl": records(NEW)})
    dataset, options = ingest(files[0]), {"progress": False, **GPT2}
    dataset.capture(layers={"exact": "block0"}, **options)
    dataset.capture(layers={"small": "block0"}, dtype="int8", attention="block0", **options)
    dataset.capture(layers={"half": "block0"}, dtype="bfloat16", **options)
    dataset = append(files[1], **GPT2)
    exact, info = layer(dataset, "exact"), dataset.info()
    np.testing.assert_allclose(layer(dataset, "half"), exact, rtol=2**-8, atol=1e-6)
    errors = np.abs(layer(dataset, "small") - exact)
    measured = {"values": errors.size, "rms": np.sqrt(np.mean(errors**2)), "largest": errors.max()}
    assert info["layers"]["small"]["rounding"] == pytest.approx(measured, rel=0.05)
    assert info["attention"]["block0"]["dtype"] == "float32" and not info["stale"]


def records(items, field="text"):
    return "".join(json.dumps({field: item}) + "\n" for item in items)


def test_conversations_by_piece(folder):
    chats = [chat("Is it so?", "It is."), chat("So?")], [chat("It?", "So.", "Is it?")]
    files = write(folder, **{f"{n}.jsonl": records(c, "messages") for n, c in enumerate(chats)})
    options = {"layers": "block0", "pool": "none", "generation_prompt": True, **GPT2}
    ingest(files[0], **options)
    assert_same(append(files[1], **GPT2), ingest(files, "whole", **options))


def test_a_model_is_found_beside_the_store_and_checked(folder):
    files = write(folder, **{"a.jsonl": records(OLD), "b.jsonl": records(NEW)})
    TOKENIZER.save_pretrained("models/tiny")
    network().save_pretrained("models/tiny")
    command = ["ingest", "--out", "s", "--append"]
    assert main([*command, files[0], "--model", "models/tiny", "--layers", "block0"]) == 0
    before = faults.files(folder / "s")
    network(1).save_pretrained("models/tiny")
    with pytest.raises(ActstoreError, match=r"tiny must compute block0.*has other weights"):
        append(files[1])
    shutil.move("models/tiny", "models/moved")
    with pytest.raises(ActstoreError, match=r"tiny must compute block0.*not found.*--model"):
        append(files[1])
    assert faults.files(folder / "s") == before
    network().save_pretrained("models/moved")
    shutil.move("models/moved", "models/tiny")
    assert main([*command, files[1]]) == 0
    assert_same(actstore.open("s"), ingest(files, "whole", layers="block0", **GPT2))


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        (["4 5"], {"view": "pos"}, "has the 'words' view"),
        (["4 5"], {"overwrite": True}, "replaced or appended"),
        (["4 5"], {"pool": "mean"}, "no capture with --pool mean"),
        (["4 5"], {"layers": "y"}, "no capture with --layers y"),
        (["4 5"], {"model": None}, "Sequential must compute x.*not found"),
        (["4 5"], {"tokenizer": lambda words: [1] * len(words)}, "cuts the stored text into other"),
        (["4 5"], {"model": [NET, torch.nn.Embedding(9, 2)]}, "Nothing in .* given as Embedding"),
        ([{"text": "4 5", "n": "one"}], {}, "'n' of `sentences` is int64 in .* and string"),
        ([{"messages": chat("4", "5")}], {}, "holds plain sentences, and the new corpus has conv"),
    ],
)
def test_a_mismatch_is_refused(folder, corpus, options, message):
    ingest([{"text": "1 2 3", "n": 1}], layers={"x": "0"}, **DIGITS)
    before = faults.files(folder / "s")
    with pytest.raises(ActstoreError, match=message):
        append(corpus, **DIGITS | options)
    assert faults.files(folder / "s") == before


def test_other_columns(folder):
    write(folder, a=CORPORA["heads"][0])
    ingest("a", "t")
    with pytest.raises(ActstoreError, match=r"only one of them has the columns .*head"):
        append(["4 5"], out="t")
    ingest([{"text": "1 2", "label": 1}])
    with pytest.warns(ActstoreWarning, match="The new sentences have no label"):
        assert column(append(["3 4"]), "label", "sentences") == [1, None]


def test_a_corpus_is_added_once(folder):
    files = write(folder, **{"a.txt": "1 2\n", "b.txt": "3 4\n5\n", "c.txt": "6 7\n"})
    for name in files[:2]:
        append(name)
    for name in files[:2]:
        with pytest.warns(ActstoreWarning, match="already holds this corpus"):
            assert len(append(name)) == 5
    with pytest.raises(ActstoreError, match=r"2 of these 3 files, such as a\.txt"):
        append(files)
    with pytest.raises(ActstoreError, match=r"b\.txt, .* already holds all"):
        append("b.txt", where="length = 1")
    write(folder, **{"b.txt": "3 4\n5\n8 9\n"})
    with pytest.raises(ActstoreError, match=r"first 2 sentences of b\.txt are those"):
        append("b.txt")


def test_what_cannot_be_continued_is_stale(folder):
    dataset = ingest(["1 2 3", "4 5"])
    sql = {"n": "position * 2", "total": "count(*) OVER ()", "uses": "given + 1"}
    dataset.annotate({"given": range(5)}).annotate(sql).add_layer("h", np.ones((5, 2)))
    last = "token_id = (SELECT max(token_id) FROM tokens)"
    for name, where in {"x": "given > 1", "y": last, "z": None}.items():
        dataset.capture(layers={name: "0"}, where=where, progress=False, **DIGITS)
    manifest = json.loads((folder / "s/manifest.json").read_text())
    manifest["layers"]["z"]["provenance"]["option_of_a_later_version"] = 1
    (folder / "s/manifest.json").write_text(json.dumps(manifest))

    with pytest.warns(ActstoreWarning, match=r"(?s)stale.*given has no values.*otherwise.*later_"):
        grown = append(["6 7"], **DIGITS)
    stale = {name for name in grown.info()["stale"] if not name.endswith(ALIGNMENT_COLUMNS)}
    assert stale == {"given", "total", "uses", "h", "x", "y", "z"}
    assert column(grown, "n") == [0, 2, 4, 0, 2, 0, 2]
    grown.add_layer("fresh", np.ones((7, 1)), progress=False)
    assert len(grown.mean("fresh", by="position").to_arrow()) == 3  # and nothing is warned of
    with pytest.warns(ActstoreWarning, match="'total' is stale"):
        assert column(grown, "total") == [5] * 5 + [None] * 2
    with pytest.warns(ActstoreWarning, match="'h' is stale"):
        assert grown.sql("SELECT count(h[0]) AS n FROM tokens").to_pandas().n[0] == 5
    with pytest.warns(ActstoreWarning, match="is stale") as said:
        actstore.export(grown, "tables.duckdb", progress=False)
    assert any("'given' is stale" in str(warning.message) for warning in said)
    grown.annotate({"total": sql["total"]}, overwrite=True, progress=False)
    assert column(grown, "total") == [7] * 7


def test_the_card_credits_each_corpus(folder):
    write(folder, **{"a.txt": "1 2\n", "b.txt": "3 4\n", "c.txt": "5 6\n"})
    ingest("a.txt", "t", layers={"x": "0"}, **DIGITS)
    actstore.copy("t", "s", progress=False)
    append("b.txt", **DIGITS)
    text = (card := folder / "s/README.md").read_text()
    assert "for 4 tokens" in text and "`a.txt`" in text and "`b.txt`" in text
    card.write_text("Mine.")
    with pytest.warns(ActstoreWarning, match="does not credit the new corpus"):
        append("c.txt", **DIGITS)
    assert card.read_text() == "Mine."


def test_a_stopped_append_resumes(folder, monkeypatch):
    monkeypatch.setattr(segments, "COMMIT_SECONDS", 0)
    files = write(folder, **{"a.txt": "1 2 3\n" * 10, "b.txt": "4 5 6 7\n" * 15})
    options, run, begun = {"layers": {"x": "0"}, **DIGITS}, Runner.run, []

    def stopping(self, model, job, background, *rest):
        background.wait()
        begun.append(job.number)
        if begun[-2:] == [0, 1]:
            raise KeyboardInterrupt
        run(self, model, job, background, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run", stopping)
        for name in files:  # the same command makes the store, and then adds to it
            with pytest.raises(KeyboardInterrupt):
                append(name, **options)
            assert Store(folder / "s").manifest.rows == 30
            grown = append(name, **options)
    assert begun == [0, 1, 1, 0, 1, 1, 2]
    assert_same(grown, ingest(files, "whole", **options))
