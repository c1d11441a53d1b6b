"""The method of a `Dataset` that runs a model over it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from actstore._dataset.base import Base

if TYPE_CHECKING:
    from actstore.common.arrays import Array
    from actstore.store.reader import Store


def tokens_where(store: "Store", where: str, value: str | None = None, null: int = -1) -> "Array":
    """The ascending ids of the tokens that fit a capture's `where`, or else each one's `value`."""
    from actstore.common.resources import Resources
    from actstore.queries.data import Data

    data = Data(store, Resources.parse(None))
    columns = {"token_id": "token_id"}
    if value is not None:
        columns["__id"] = f"coalesce({data.expression(value, 'patch_from')[1]}::BIGINT, {null})"
    query = data.selection(where, columns, {}).query()
    return data.sql(f"SELECT {[*columns][-1]} FROM ({query}) ORDER BY token_id")[0].to_numpy()


class Capturing(Base):
    def capture(
        self,
        model: Any,
        layers: str | Sequence[str] | Mapping[str, str] | None = None,
        *,
        progress: bool = True,
        **options: Any,
    ) -> Self:
        """Run a model over the store's sentences, add its layers, and return the store.

        `model` is a name on the Hugging Face Hub, a folder or a torch module. `layers` are names,
        dotted module paths or globs (see `list_layers`); a dict says what to store each as.
        If it stops, the same call resumes. Under a dask Client, the workers run the model.
        The store may lie in a folder or on S3.

        `where` is SQL that chooses the tokens to store; the others are NULL. With `per` "sentence",
        a sentence's last token holds the `pool` (last, first, mean or max) of all its pieces.
        For a message, `pool` may also name a piece of the chat template: header_end, turn_end, or
        prompt_end, where the model would begin its answer.

        `attention` names the blocks whose weights fill the table `attention`. `attention_top_k` and
        `attention_threshold` keep only the heaviest.

        Edits are dicts by layer: `ablate` has units, set to "zero" or "mean" by `ablate_to`;
        `steer` a vector, a probe or a dict by unit, added `steer_by` times; `patch` a stored layer,
        read at the token `patch_from`. They apply everywhere, or to the tokens of `edit_where`.

        `surprisal`, `surprisal_corrected` (for word boundaries), `prediction`, and for a masked
        model `pll` and `pll_word_l2r`, each add a column of that name. `lens` adds a layer whose
        unit N is the surprisal as read from block N.

        What is stored: `prefix` for the names, `dtype`, `pool` (last, first or mean of a word's
        pieces), `sae` (a dict from a layer's name to an SAE or its path) and `top_tokens`. What is
        read: `context` (sentence or document), `window`, `bos`, `eos`, `special_tokens`,
        `normalise_spaces`, `tokenizer`. The model: `untrained`, `seed`, `revision`,
        `trust_remote_code`, `allow_pickle`, `forward`. Speed: `device`, `compute_dtype`,
        `batch_tokens`.
        """
        from actstore.ingest.capture.capture import Capture
        from actstore.ingest.growth.sources import stored_in
        from actstore.ingest.models.options import Options

        store = self._writable(on_s3=True).store
        asked = Options.of({"layers": layers, **options})
        Capture(model, asked, tokens_where, progress, stored_in(store)).into(store)
        return self
