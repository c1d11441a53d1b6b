"""Capture against bare forward passes, also by sentence, with an SAE or edits, and its memory.

Usage: python benchmarks/capture.py CORPUS [--model NAME] [--sentences N] [--only PART]
"""

import argparse
import json
import multiprocessing
import resource
import shutil
import tempfile
import warnings
from pathlib import Path
from statistics import median

import safetensors.torch
import torch
import transformers
from measuring import seconds

import actstore

BUDGETS = (512, 1024, 2048, 4096)
ACTIVE = 32


@torch.inference_mode()
def batched(model, tokenizer, texts, budget):
    """Sorted by length over the whole corpus, and nothing is kept."""
    batches = [[]]
    for ids in sorted(tokenizer(texts)["input_ids"], key=len):
        if batches[-1] and (len(batches[-1]) + 1) * len(ids) > budget:
            batches.append([])
        batches[-1].append(ids)
    for batch in batches:
        model(**tokenizer.pad({"input_ids": batch}, return_tensors="pt"), use_cache=False)


@torch.inference_mode()
def one_at_a_time(model, tokenizer, texts):
    for text in texts:
        model(**tokenizer(text, return_tensors="pt"), use_cache=False)


def prepared(kind, name, corpus, out, where=None):
    """A model, its tokenizer, a store without layers, and its texts."""
    model = kind.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    dataset = actstore.from_corpus(corpus, out, where=where, progress=False)
    texts = dataset.sql("SELECT text FROM sentences").to_pandas().text.tolist()
    return model, tokenizer, dataset, texts


def best_budget(model, tokenizer, texts, count):
    """The size of batch at which about so many of the texts run fastest."""
    sample = texts[:: max(len(texts) // count, 1)]
    batched(model, tokenizer, sample, BUDGETS[0])  # to warm up
    return min(BUDGETS, key=lambda size: seconds(batched, model, tokenizer, sample, size))


def speed(corpus, name, folder, rounds):
    model, tokenizer, dataset, texts = prepared(transformers.AutoModel, name, corpus, folder / "a")
    budget = best_budget(model, tokenizer, texts, 300)
    print(f"{len(dataset):,} words; the bare pass has batches of {budget} pieces")
    bare, ours = [], []
    for number in range(rounds):
        bare.append(seconds(batched, model, tokenizer, texts, budget))
        options = {"tokenizer": tokenizer, "prefix": f"r{number}", "progress": False}
        ours.append(seconds(dataset.capture, model, **options))
        print(f"bare {bare[-1]:.1f} s, capture {ours[-1]:.1f} s")
    loop = seconds(one_at_a_time, model, tokenizer, texts)
    print(
        f"By medians, capture has {median(bare) / median(ours):.0%} of the bare pass's speed. One "
        f"sentence at a time takes {loop:.1f} s, {loop / median(ours):.2f} times as long."
    )


def sentence_speed(corpus, name, folder, rounds, count):
    """The mean of each sentence at every layer, which is the most work of the four pools."""
    given = transformers.AutoModel, name, corpus, folder / "b", f"sentence_id < {count}"
    model, tokenizer, dataset, texts = prepared(*given)
    budget = best_budget(model, tokenizer, texts, 100)
    print(f"{len(texts):,} sentences; the bare pass has batches of {budget} pieces")
    bare, ours = [], []
    options = {"tokenizer": tokenizer, "per": "sentence", "pool": "mean", "progress": False}
    for number in range(rounds):
        bare.append(seconds(batched, model, tokenizer, texts, budget))
        ours.append(seconds(dataset.capture, model, prefix=f"r{number}", **options))
        print(f"bare {bare[-1]:.1f} s, capture by sentence {ours[-1]:.1f} s")
    files = (path for path in (dataset.path / "layers.zarr").rglob("*") if path.is_file())
    ratio = sum(path.stat().st_size for path in files) / (4 * sum(dataset.layers.values()))
    print(
        f"By sentence, capture has {median(bare) / median(ours):.0%} of the bare pass's speed "
        f"(target: 90%). Its files take {ratio / len(texts):.3f} times sentences x units x 4 "
        "bytes (target: 1.1)."
    )


def random_sae(folder, width, features):
    """A TopK autoencoder in the format of sparsify. Its speed does not depend on its weights."""
    folder.mkdir()
    weights = {name: torch.randn(features, width) for name in ("encoder.weight", "W_dec")}
    weights |= {"encoder.bias": torch.zeros(features), "b_dec": torch.zeros(width)}
    safetensors.torch.save_file(weights, folder / "sae.safetensors")
    (folder / "cfg.json").write_text(
        json.dumps({"d_in": width, "num_latents": features, "k": ACTIVE})
    )
    return weights


def sae_speed(corpus, name, folder, rounds, features):
    """The SAE reads the last block, so that neither side can stop early."""
    kind = transformers.AutoModelForCausalLM
    model, tokenizer, dataset, texts = prepared(kind, name, corpus, folder / "features")
    weights = random_sae(folder / "sae", model.config.hidden_size, features)
    sae = actstore.load_sae(folder / "sae", hook=f"block{model.config.num_hidden_layers - 1}")

    def encoded(attention_mask, **inputs):
        states = model.base_model(attention_mask=attention_mask, **inputs).last_hidden_state
        x = states[attention_mask.bool()] - weights["b_dec"]
        before = torch.nn.functional.linear(x, weights["encoder.weight"], weights["encoder.bias"])
        return before.topk(ACTIVE, sorted=False)

    budget = best_budget(encoded, tokenizer, texts, 100)
    bare, ours = [], []
    options = {"tokenizer": tokenizer, "progress": False}
    for number in range(rounds):
        bare.append(seconds(batched, encoded, tokenizer, texts, budget))
        saes = {f"f{number}": sae}
        ours.append(seconds(dataset.capture, model, sae=saes, top_tokens=0, **options))
        print(f"bare with encode {bare[-1]:.1f} s, capture with an SAE {ours[-1]:.1f} s")
    whole = seconds(dataset.capture, model, sae={"f": sae}, **options)
    print(
        f"With {features:,} features, capture has {median(bare) / median(ours):.0%} of the speed "
        f"of the bare pass and encode (target: 85%). Promoted tokens add {whole - median(ours):.1f}"
        f" s whatever the corpus, which here leaves {median(bare) / whole:.0%}."
    )


def edit_speed(corpus, name, folder, rounds, count):
    """Surprisal with one block ablated and steered, everywhere and at every other word."""
    given = transformers.AutoModelForCausalLM, name, corpus, folder / "c", f"sentence_id < {count}"
    model, tokenizer, dataset, texts = prepared(*given)
    layers = model.config.num_hidden_layers
    blocks = next(
        m for m in model.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == layers
    )
    units, vector = [17, 40], torch.full([model.config.hidden_size], 0.1)

    def edit(module, args, output):
        values = output[0] if isinstance(output, tuple) else output
        values[..., units] = 0
        values += vector

    def scored(input_ids, **inputs):
        with blocks[0].register_forward_hook(edit):
            logits = model(input_ids=input_ids, **inputs).logits.flatten(0, 1)
        targets = input_ids.roll(-1, dims=1).flatten()
        return torch.nn.functional.cross_entropy(logits, targets, reduction="none")

    budget = best_budget(scored, tokenizer, texts, 50)
    options = {"ablate": {"block0": units}, "steer": {"block0": vector}, "surprisal": True}
    options |= {"tokenizer": tokenizer, "progress": False}
    bare, ours = [], {None: [], "position % 2 = 0": []}
    for number in range(rounds):
        bare.append(seconds(batched, scored, tokenizer, texts, budget))
        for letter, (where, times) in zip("ab", ours.items(), strict=True):
            chosen = {"prefix": f"{letter}{number}", "edit_where": where}
            times.append(seconds(dataset.capture, model, [], **chosen, **options))
    everywhere, some = (median(bare) / median(times) for times in ours.values())
    print(
        f"The bare pass with a hook takes {median(bare):.1f} s. With edits, capture has "
        f"{everywhere:.0%} of its speed, and {some:.0%} with a condition (target: 80%)."
    )


def peak_memory(copies, name, out):
    warnings.simplefilter("ignore", actstore.ActstoreWarning)
    dataset = actstore.from_corpus(copies, out, model=name, layers="embed,block0", progress=False)
    print(f"{len(dataset):,} words: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")


def memory(corpus, name, folder):
    copy = shutil.copytree if corpus.is_dir() else shutil.copy
    copies = [copy(corpus, folder / f"{number}{corpus.name}") for number in range(10)]
    for count in (1, 10):
        arguments = copies[:count], name, folder / f"memory{count}"
        # A fork of this process would start with its peak.
        process = multiprocessing.get_context("spawn").Process(target=peak_memory, args=arguments)
        process.start()
        process.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--features", type=int, default=24_576)
    parser.add_argument("--sentences", type=int, default=500, help="by sentence, and with edits")
    parser.add_argument("--only", choices=["memory", "speed", "sentences", "sae", "edits"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", actstore.ActstoreWarning)
    with tempfile.TemporaryDirectory() as scratch:
        given = options.corpus, options.model, Path(scratch)
        if options.only in (None, "memory"):
            memory(*given)
        if options.only in (None, "speed"):
            speed(*given, options.rounds)
        if options.only in (None, "sentences"):
            sentence_speed(*given, options.rounds, options.sentences)
        if options.only in (None, "sae"):
            sae_speed(*given, options.rounds, options.features)
        if options.only in (None, "edits"):
            edit_speed(*given, options.rounds, options.sentences)
