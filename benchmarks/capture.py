"""Capture against bare forward passes, also with an SAE, and its memory as the corpus grows.

Usage: python benchmarks/capture.py CORPUS [--model NAME] [--features N] [--only PART]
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


def speed(corpus, name, folder, rounds):
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    dataset = actstore.from_corpus(corpus, folder / "speed", progress=False)
    texts = dataset.sql("SELECT text FROM sentences").to_pandas().text.tolist()
    sample = texts[:: max(len(texts) // 300, 1)]
    batched(model, tokenizer, sample, BUDGETS[0])  # to warm up
    budget = min(BUDGETS, key=lambda size: seconds(batched, model, tokenizer, sample, size))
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
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    dataset = actstore.from_corpus(corpus, folder / "features", progress=False)
    texts = dataset.sql("SELECT text FROM sentences").to_pandas().text.tolist()
    weights = random_sae(folder / "sae", model.config.hidden_size, features)
    sae = actstore.load_sae(folder / "sae", hook=f"block{model.config.num_hidden_layers - 1}")

    def encoded(attention_mask, **inputs):
        states = model.base_model(attention_mask=attention_mask, **inputs).last_hidden_state
        x = states[attention_mask.bool()] - weights["b_dec"]
        before = torch.nn.functional.linear(x, weights["encoder.weight"], weights["encoder.bias"])
        return before.topk(ACTIVE, sorted=False)

    sample = texts[:: max(len(texts) // 100, 1)]
    batched(encoded, tokenizer, sample, BUDGETS[0])  # to warm up
    budget = min(BUDGETS, key=lambda size: seconds(batched, encoded, tokenizer, sample, size))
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
    parser.add_argument("--only", choices=["memory", "speed", "sae"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", actstore.ActstoreWarning)
    with tempfile.TemporaryDirectory() as scratch:
        given = options.corpus, options.model, Path(scratch)
        if options.only in (None, "memory"):
            memory(*given)
        if options.only in (None, "speed"):
            speed(*given, options.rounds)
        if options.only in (None, "sae"):
            sae_speed(*given, options.rounds, options.features)
