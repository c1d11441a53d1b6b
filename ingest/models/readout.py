"""The logits that a transformer would give if its last block ended in some other state.

What follows the blocks differs from family to family: a norm, a projection, the output matrix, a
scale, a soft cap. Some of that is no module, so the model's own `forward` is run, with blocks that
do nothing but return the states.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from torch import Tensor, nn

from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.taps import Tap, evaluating


class Readout:
    def __init__(self, model: Model, feeding: Feeding, blocks: Sequence[Tap]) -> None:
        self._model, self._feeding = model, feeding
        self._blocks = [model.module.get_submodule(tap.path) for tap in blocks]
        self._piece = np.array(model.sample_ids[:1])
        outputs: list[Any] = []
        with self._blocks[-1].register_forward_hook(lambda _, args, output: outputs.append(output)):
            self._run(1)
        self._usual = outputs[-1]  # a tensor, or a tuple or list that starts with one

    def __call__(self, states: Tensor) -> Tensor:
        """[row, vocabulary], given states [row, unit]. Each is read as a text of one piece."""
        is_bare = isinstance(self._usual, Tensor)
        like = self._usual if is_bare else self._usual[0]

        def forward(*args: Any, **kwargs: Any) -> Any:
            stream = states.to(like, copy=True)[:, None]  # the model may change it in place
            return stream if is_bare else (stream, *self._usual[1:])

        with ExitStack() as undo:
            for block in self._blocks:
                _replace_forward(block, forward, undo)
            return self._run(len(states)).reshape(len(states), -1)

    def _run(self, count: int) -> Tensor:
        with evaluating(self._model.module):
            logits = self._model.run([self._piece] * count, self._feeding)
        assert logits is not None
        return logits


def _replace_forward(module: nn.Module, forward: Callable[..., Any], undo: ExitStack) -> None:
    own = vars(module)
    if "forward" in own:  # as accelerate gives it
        undo.callback(own.update, forward=own["forward"])
    else:
        undo.callback(own.pop, "forward")
    own["forward"] = forward
