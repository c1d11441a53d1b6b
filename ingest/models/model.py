"""A model of any origin, as the capture pipeline sees it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from actstore.common.arrays import Array
from actstore.ingest.models.precision import full_precision
from actstore.ingest.models.taps import Tap, first_tensor
from actstore.ingest.models.tokenisers import TextTokeniser, Tokeniser


class Feeding(NamedTuple):
    """How a batch is laid out. Without padding, its sequences all have one length."""

    padded: bool
    batch_first: bool = True
    alone: bool = False  # one sequence, with no batch axis


UNPADDED = Feeding(False), Feeding(False, batch_first=False), Feeding(False, alone=True)


@dataclass(kw_only=True)
class Model:
    name: str
    module: nn.Module
    tokeniser: Tokeniser
    call: Callable[[nn.Module, Tensor, Tensor], Any] = lambda module, ids, mask: module(ids)
    feedings: Sequence[Feeding] = UNPADDED  # the layouts that may work, the fastest first
    sample_ids: Sequence[int]  # some ids that it is sure to accept
    named: dict[str, Tap] = field(default_factory=dict)  # layers besides the dotted paths
    default_layers: Sequence[str] = ()
    path_prefix: str = ""  # users may write it before a path, or leave it out
    max_length: int | None = None
    predicts: bool = True  # its output may be the logits of the next piece, or of a masked one
    vocabularies: Sequence[int] = ()  # if any, logits must have one of these widths
    outputs: Sequence[Any] | None = None  # what its logits stand for, if not the pieces
    view: str | None = None  # the only one that it can read, with one piece for each row
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return input_device(self.module)

    @property
    def is_half_precision(self) -> bool:
        return any(p.is_floating_point() and p.element_size() < 4 for p in self.module.parameters())

    def with_special_ids(self, prefix: list[int], suffix: list[int]) -> "Model":
        """The same model, which reads these ids around each window."""
        tokeniser = copy.copy(self.tokeniser)
        tokeniser.prefix, tokeniser.suffix = prefix, suffix
        return replace(self, tokeniser=tokeniser)

    def name_outputs(self, ids: Array) -> pa.Array:
        """The symbols or classes that output ids stand for, or else the ids. -1 becomes NULL."""
        known = pa.array(ids, mask=ids < 0)
        if self.outputs is not None:
            return pa.array(self.outputs).take(known)
        if not isinstance(self.tokeniser, TextTokeniser):
            return known
        return pa.array(self.tokeniser.spell(np.maximum(ids, 0)), pa.string(), mask=ids < 0)

    def run(self, sequences: Sequence[Array], feeding: Feeding) -> Tensor | None:
        """Run the model on a batch, padded on the right, and return its first output."""
        lengths = np.array([len(ids) for ids in sequences])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self.tokeniser.padding, np.int64)
        ids[mask] = np.concatenate(sequences)
        arrays = (array if feeding.batch_first else array.T.copy() for array in (ids, mask))
        arrays = (array[0] if feeding.alone else array for array in arrays)
        device = self.device
        tensors = (torch.from_numpy(array).to(device, torch.long) for array in arrays)
        with full_precision(device):
            return first_tensor(self.call(self.module, *tensors))


def input_device(root: nn.Module) -> torch.device:
    """Where a module computes first.

    Weights that accelerate has offloaded are on `meta`, and its hooks say where they are used.
    """
    hooked = None
    for module in root.modules():
        hook = getattr(module, "_hf_hook", None)
        for part in getattr(hook, "hooks", [hook]):
            if (device := getattr(part, "execution_device", None)) is not None:
                hooked = torch.device(device)
        weight = next(module.parameters(recurse=False), None)
        if weight is not None and (hooked or not weight.is_meta):
            return hooked or weight.device
    return torch.device("cpu")
