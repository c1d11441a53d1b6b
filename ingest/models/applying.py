"""A torch module, or one of its methods, as a function of arrays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from actstore.ingest.models.taps import evaluating
from actstore.store.layer import Array


@contextmanager
def on_arrays(function: Any) -> Iterator[Callable[..., Any]]:
    """Arrays reach it as tensors of its weights' type, on their device."""
    module = getattr(function, "__self__", function)
    weights = (own for own in (*module.parameters(), *module.buffers()) if own.is_floating_point())
    like = next(weights, torch.empty(0))

    def call(*arrays: Array) -> Any:
        return function(*(torch.from_numpy(array).to(like).contiguous() for array in arrays))

    with evaluating(module):
        yield call
