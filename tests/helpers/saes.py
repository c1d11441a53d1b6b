"""Writing the files of autoencoders, and their formulas in NumPy."""

import json

import numpy as np
import safetensors.numpy


def random_weights(width, features, seed=0):
    draw = np.random.default_rng(seed).standard_normal
    shapes = {"W_enc": (width, features), "W_dec": (features, width), "b_dec": width}
    shapes |= {"b_enc": features, "threshold": features}
    return {name: draw(shape, np.float32) for name, shape in shapes.items()}


def save(folder, weights, **settings):
    """In the format of SAELens, by default as a JumpReLU that does not subtract b_dec."""
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(weights, folder / "sae_weights.safetensors")
    width, features = weights["W_enc"].shape
    defaults = {"architecture": "jumprelu", "d_in": width, "d_sae": features}
    defaults |= {"apply_b_dec_to_input": False}
    (folder / "cfg.json").write_text(json.dumps(defaults | settings))
    return folder


def jumprelu(x, weights):
    before = x.astype(np.float64) @ weights["W_enc"] + weights["b_enc"]
    return np.maximum(before, 0) * (before > weights["threshold"])
