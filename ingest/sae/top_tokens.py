"""The tokens whose logits each decoder direction raises and lowers most."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor, nn

from actstore.common.progress import progress_bar
from actstore.ingest.models.inner_layers import is_norm
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.precision import full_precision
from actstore.ingest.models.taps import Tap, evaluating, listening
from actstore.ingest.models.tokenisers import TextTokeniser

BLOCK_VALUES, FEWEST_ROWS, MOST_ROWS = 1 << 24, 64, 4096  # of the logits held at once


def top_tokens(model: Model, directions: Tensor, count: int, progress: bool) -> pa.Table | None:
    """A row for each direction in the residual stream, or None if the model has no logits.

    A direction goes through the model's last norm and its head, without their biases. A weight is
    a token's logit minus the mean of all logits.
    """
    to_logits = _unembedding(model, directions.shape[1])
    if to_logits is None or not isinstance(model.tokeniser, TextTokeniser):
        return None
    size, blocks = model.tokeniser.size, []
    texts = pa.array(model.tokeniser.texts(np.arange(size)), pa.string())
    with (
        evaluating(model.module),
        full_precision(model.device),
        progress_bar("Top tokens", len(directions), progress) as advance,
    ):
        for block in directions.split(min(max(BLOCK_VALUES // size, FEWEST_ROWS), MOST_ROWS)):
            # At a root mean square of 1, the norm's epsilon does not matter.
            block = nn.functional.normalize(block.float()) * block.shape[1] ** 0.5
            blocks.append(_both_ends(to_logits(block)[:, :size].float(), count, texts))
            advance(len(block))
    return pa.concat_tables(blocks)


def _both_ends(logits: Tensor, count: int, texts: pa.Array) -> pa.Table:
    """The texts and weights of the largest and the smallest logits in each row."""
    mean, k, columns = logits.mean(dim=1, keepdim=True), min(count, logits.shape[1]), {}
    starts = pa.array(np.arange(len(logits) + 1) * k, pa.int32())
    for name, largest in (("promotes", True), ("suppresses", False)):
        values, indices = logits.topk(k, largest=largest)
        ids, weights = (part.flatten().cpu().numpy() for part in (indices, values - mean))
        columns[name] = pa.ListArray.from_arrays(starts, texts.take(ids))
        columns[f"{name}_weights"] = pa.ListArray.from_arrays(starts, pa.array(weights))
    return pa.table(columns)


def _unembedding(model: Model, width: int) -> Callable[[Tensor], Tensor] | None:
    """The model's head after its last norm, if only that norm follows the last block in a trial."""
    head: Any = getattr(model.module, "get_output_embeddings", lambda: None)()
    if not (model.predicts and isinstance(head, nn.Linear) and head.in_features == width):
        return None
    blocks = [tap for name, tap in model.named.items() if name.startswith("block")]
    if not blocks:
        return None
    paths = {module: path for path, module in model.module.named_modules()}
    norms = [module for module in paths if is_norm(module)]
    taps = {
        f"{part} {paths[m]}": Tap(paths[m], part) for m in norms for part in ("input", "output")
    }
    taps |= {"head": Tap(paths[head], "input"), "stream": blocks[-1]}
    heard: dict[str, Any] = {}
    with listening(model.module, taps, heard.__setitem__):
        model.run([np.array(model.sample_ids[:3])], Feeding(padded=False))

    def is_same(a: str, b: str) -> bool:
        return a in heard and b in heard and heard[a].flatten().equal(heard[b].flatten())

    for norm in norms:
        if is_same("stream", f"input {paths[norm]}") and is_same(f"output {paths[norm]}", "head"):
            return partial(_logits, norm, head, heard["stream"])
    return None


def _logits(norm: nn.Module, head: nn.Linear, like: Tensor, directions: Tensor) -> Tensor:
    normalised = norm(nn.functional.pad(directions, (0, 0, 0, 1)).to(like))
    logits = head(normalised - normalised[-1])  # the row of zeros has only the biases
    return logits[:-1] if head.bias is None else logits[:-1] - logits[-1]
