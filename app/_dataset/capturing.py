"""The method of a `Dataset` that runs a model over it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from actstore._dataset.base import Base
from actstore.common.docstrings import shared_arguments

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
    @shared_arguments
    def capture(
        self,
        model: Any,
        layers: str | Sequence[str] | Mapping[str, str] | None = None,
        *,
        progress: bool = True,
        **options: Any,
    ) -> Self:
        """Run [a model](models.md) over the store's sentences, and store its activations.

        If a capture stops, the same call [resumes it](durability.md#resuming-a-capture). Under a
        `dask.distributed.Client`, [the cluster's workers](cluster.md) run the model. The store may
        be a folder, or on S3. A *piece*, below, is one of the model's subword tokens.

        Args:
            model: A name on the Hugging Face Hub, a folder from `save_pretrained` or
                [`train`](#train), or a torch module.
            layers: The layers to store: names, dotted module paths or globs, in a list or separated
                by commas. [`list_layers`](#list_layers) shows what a model offers. A dict such as
                `{"name": "path"}` also chooses the stored names, and `[]` stores no layer. For a
                Hugging Face model, the default is `embed`, every block and `final`.
            {progress}
            **options: Any of the options below.

        Options for what is stored:
            prefix: A prefix for the new layers and columns. With `"a"`, `block0` is stored as
                `a_block0`.
            {dtype}
            pool: How [a word's pieces](models.md#alignment) become one vector: `"last"` (the
                default), `"first"` or `"mean"`. In `from_corpus`, `"none"` gives each piece its own
                row.
            where: An SQL condition over `tokens`. [Only the tokens that match
                it](models.md#some-tokens-or-whole-sentences) are stored, and the others are NULL.
            per: With `"sentence"`, store one vector for each sentence, at its last token. `pool`
                then takes the `"last"`, `"first"`, `"mean"` or `"max"` of the sentence's pieces.
                [In a chat](chats.md#one-vector-for-each-conversation-or-message) it can also be
                `"header_end"`, `"turn_end"` or `"prompt_end"`.

        Options for surprisal and predictions:
            surprisal: Add a column with each token's [surprisal](surprisal.md), in nats.
            surprisal_corrected: Add a column of surprisal with [the word-boundary
                correction](surprisal.md#the-word-boundary-correction).
            prediction: Add a column with the model's likeliest guess after each token.
            lens: Add [the logit lens](surprisal.md#the-logit-lens): a layer `lens` whose unit N is
                the surprisal as read from block N. Other layers are then stored only if `layers`
                names them.
            pll: Add a column with a masked model's
                [pseudo-log-likelihood](surprisal.md#masked-models). No layers are stored in the
                same call.
            pll_word_l2r: Add a column of pseudo-log-likelihood for which the rest of each word is
                masked too. No layers are stored in the same call.

        Options for sparse autoencoders and attention:
            sae: Store [an SAE's features](features.md) as a sparse layer, as in `{"f": path}`. In
                place of the path you can give what [`load_sae`](#load_sae) returns, or a dict of
                its arguments. Other layers are then stored only if `layers` names them.
            top_tokens: How many of the [tokens that each feature
                promotes](features.md#promoted-tokens) and suppresses to keep: 10 by default, or 0
                for none.
            attention: The blocks whose weights fill [the table `attention`](attention.md), such as
                `"block*"`. Other layers are then stored only if `layers` names them.
            attention_top_k: [Keep only](attention.md#storing-less) this many of the heaviest
                weights for each token and head.
            attention_threshold: Keep only the attention weights that are at least this large.

        Options for how the text is read:
            context: What the model [reads as one text](models.md#context): each `"sentence"` (the
                default) or each `"document"`.
            window: The most pieces that the model reads at once. By default the model's own limit.
            bos: With True, read the tokenizer's start token first, if it adds none itself. You can
                also give the id of a start token.
            eos: With True, read the tokenizer's end token last, if it adds none itself. For a
                module of your own, give its id.
            special_tokens: Read special tokens that the text spells out as those tokens, as [a
                rendered chat](chats.md#chats-that-are-already-rendered) needs. Only for a Hugging
                Face tokenizer.
            normalise_spaces: Read each run of [spaces](models.md#white-space), including tabs and
                no-break spaces, as one plain space. Only for a Hugging Face tokenizer.
            chat_template: A template for [conversations](chats.md), or its path, to use instead of
                the tokenizer's. With False, each message is read as plain text.
            generation_prompt: Also read the header of an answer, after a conversation that does not
                end with an answer.

        Options for editing the model:
            ablate: [Units to switch off](edits.md), as a dict by layer: `{"block3": [17, 40]}`.
                None in place of the list means the whole layer.
            ablate_to: What ablated units are set to: `"zero"` (the default), the `"mean"` of the
                stored layer, or your own values, as in `{"block3": {17: 0.5}}`.
            steer: What to add to each layer, as in `{"block3": vector}`. In place of a vector you
                can give a probe, or a dict of amounts by unit.
            steer_by: A factor for what `steer` adds. By default 1.
            patch: Stored layers whose values replace the model's own, as in
                `{"block3": "tuned_block3"}`. To patch only some units, give
                `{"layer": name, "units": [17]}` in place of the name.
            patch_from: An SQL expression for the `token_id` whose stored values a token is patched
                with. By default each token gets its own.
            edit_where: An SQL condition over `tokens`. Only the tokens that match it are edited. By
                default every position is.

        Options for loading and running the model:
            untrained: Replace the weights with new random ones, as a baseline.
            seed: The seed of those random weights. By default 0.
            revision: A branch, tag or commit of a model on the Hub.
            tokenizer: The name or folder of a tokenizer, for a model that has none. For [a module
                of your own](modules.md), it can also be a tokenizer object or a function.
            forward: How to call a module of your own, as in `lambda model, ids: model(ids)`.
            trust_remote_code: Allow code that comes with the model to run.
            allow_pickle: Allow pickled weights, which can run code when they are loaded.
            device: Where the model runs, such as `"cpu"`, `"cuda:1"` or `"mps"`. A model that is
                loaded by name runs on CUDA if there is a GPU, and otherwise on the CPU.
            compute_dtype: The type that the model computes in: `"float32"` (the default for a model
                that is loaded by name), `"bfloat16"`, `"float16"` or `"float64"`.
            batch_tokens: The most pieces in a batch. By default 1,024 on a CPU and 16,384 on a GPU,
                or fewer for a very wide layer.

        Returns:
            This same `Dataset`.

        Example:
            ds.capture("distilbert/distilgpt2", "block*", bos=True, surprisal=True)
        """
        from actstore.ingest.capture.capture import Capture
        from actstore.ingest.growth.sources import stored_in
        from actstore.ingest.models.options import Options

        store = self._writable(on_s3=True).store
        asked = Options.of({"layers": layers, **options})
        Capture(model, asked, tokens_where, progress, stored_in(store)).into(store)
        return self
