"""Train a toy sparse autoencoder on block3 of distilgpt2, to try the examples of the manual.

Usage: python examples/train_sae.py

It reads 1,000 sentences of the English Web Treebank's dev file, and saves a TopK SAE in the folder
sae/h.3, in the format of sparsify. That is far too little text for research.
"""

import itertools
import json
from pathlib import Path

import torch
from safetensors.torch import save_file

import actstore


def train(ds, layer, folder, features=1024, k=16, steps=400):
    batches = ds.batches(layer, 256, seed=0)

    def vectors():
        for epoch in itertools.count():
            batches.set_epoch(epoch)
            yield from (batch[layer] for batch in batches)

    # Each feature starts as the direction of one token from the mean.
    sample = torch.cat([*itertools.islice(vectors(), 16)])
    mean = sample.mean(0)
    decoder = torch.nn.functional.normalize(sample[:features] - mean).requires_grad_()
    encoder = (0.3 * decoder).detach().requires_grad_()
    optimiser = torch.optim.Adam([encoder, decoder], lr=0.002)
    for x in itertools.islice(vectors(), steps):
        found = ((x - mean) @ encoder.T).relu()
        values, units = found.topk(k)
        active = torch.zeros_like(found).scatter(1, units, values)
        optimiser.zero_grad()
        (active @ decoder + mean - x).square().mean().backward()
        optimiser.step()
        decoder.data = torch.nn.functional.normalize(decoder.data)

    folder.mkdir(parents=True, exist_ok=True)
    settings = {"d_in": len(mean), "num_latents": features, "k": k}
    (folder / "cfg.json").write_text(json.dumps(settings))
    weights = {"encoder.weight": encoder.data, "encoder.bias": torch.zeros(features)}
    save_file(weights | {"W_dec": decoder.data, "b_dec": mean}, folder / "sae.safetensors")


if __name__ == "__main__":
    ds = actstore.from_corpus(
        actstore.fetch("ewt"), "sae/training.acts", where="sentence_id < 1000"
    )
    ds.capture("distilbert/distilgpt2", "block3", bos=True)
    train(ds, "block3", Path("sae/h.3"))  # sparsify names the folder after the model's module
