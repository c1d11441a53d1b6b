"""Rotary position embeddings whose frequencies depend on the length of the input.

LongRoPE changes them for a whole batch if one sequence is longer than those of pretraining.
Dynamic NTK scaling does so beyond the model's limit, and keeps them until it reads a short input.
"""

import math
from collections.abc import Iterator
from typing import Any

from torch import nn


def rescaling_length(root: nn.Module) -> float:
    """The length from which the frequencies may change. Infinity if they never do."""
    configs = {id(m.config): m.config for m in root.modules() if hasattr(m, "config")}
    return min((n for config in configs.values() for n in _limits(config)), default=math.inf)


def _limits(config: Any) -> Iterator[int]:
    parameters = getattr(config, "rope_parameters", None)
    if not isinstance(parameters, dict):
        return
    # A model with several types of layer has parameters for each type.
    for rope in (parameters, *(p for p in parameters.values() if isinstance(p, dict))):
        kind = str(rope.get("rope_type"))
        if kind in ("longrope", "su"):  # "su" is its name in Phi-3's own code
            name = "original_max_position_embeddings"
            yield rope.get(name) or getattr(config, name, 0)
        elif "dynamic" in kind:
            yield config.max_position_embeddings
