"""Capture against bare forward passes, and its memory as the corpus grows.

Usage: python benchmarks/capture.py CORPUS [--model NAME]
"""

import argparse
import multiprocessing
import resource
import shutil
import tempfile
import warnings
from pathlib import Path
from statistics import median

import torch
import transformers
from measuring import seconds

import actstore

BUDGETS = (512, 1024, 2048, 4096)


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
    options = parser.parse_args()
    warnings.simplefilter("ignore", actstore.ActstoreWarning)
    with tempfile.TemporaryDirectory() as scratch:
        memory(options.corpus, options.model, Path(scratch))
        speed(options.corpus, options.model, Path(scratch), options.rounds)
