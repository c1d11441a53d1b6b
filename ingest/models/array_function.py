"""A torch module, or one of its methods, as a function of arrays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from actstore.common.arrays import Array
from actstore.ingest.models.model import input_device
from actstore.ingest.models.precision import full_precision
from actstore.ingest.models.taps import evaluating


@contextmanager
def on_arrays(function: Any) -> Iterator[Callable[..., Any]]:
    """Wrap a module or method so that it gets arrays as tensors of its weights' type and device."""
    module = getattr(function, "__self__", function)
    weights = (w for w in (*module.parameters(), *module.buffers()) if w.is_floating_point())
    like = next(weights, torch.empty(0))
    device = input_device(module) if like.is_meta else like.device

    def call(*arrays: Array) -> Any:
        tensors = (torch.from_numpy(array).to(device, like.dtype) for array in arrays)
        with full_precision(device):
            return function(*(tensor.contiguous() for tensor in tensors))

    with evaluating(module):
        yield call
