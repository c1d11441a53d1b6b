"""The options of a capture. docs/models.md describes each."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from actstore.common.arrays import Array
from actstore.common.errors import ActstoreError, positive, unknown, whole_number
from actstore.store.layers.layer_group import storage_dtype

POOLS = ("last", "first", "mean", "none")
TEMPLATE_POOLS = ("header_end", "turn_end", "prompt_end")  # one piece of a chat's template
SENTENCE_POOLS = ("last", "first", "mean", "max", *TEMPLATE_POOLS)
CONTEXTS = ("sentence", "document")
MASKING = ("pll", "pll_word_l2r")  # options with which the model reads masked copies of the text
# Options, and the columns that they add. None may end in another, as a prefix can precede it.
FROM_OUTPUT = ("surprisal", "surprisal_corrected", "prediction", *MASKING)
LENS_TAP = "logit lens"  # in provenance
ALIGNMENT_COLUMNS = ("n_pieces", "alignment")
TEXT_OPTIONS = ("special_tokens", "normalise_spaces", "generation_prompt")  # how text is cut
PRUNING_OPTIONS = ("attention_top_k", "attention_threshold")
DROPPED_WEIGHT = "dropped_weight"  # in provenance: the mean share that those left out
EDITS = ("patch", "ablate", "steer")
EDIT_OPTIONS = (*EDITS, "ablate_to", "patch_from", "edit_where")  # as provenance records them
EDITED, EDIT_SAES = "edit_crc32c", "edit_saes"  # in provenance: a checksum, and the SAEs edited
COMPUTE_DTYPES = ("float32", "bfloat16", "float16", "float64")

# From a store and a capture's `where` to the ascending ids that fit. The app knows SQL.
# Given more SQL and a number for its NULLs, it gives that SQL's value for each of those tokens.
Select = Callable[..., Array]
Layers = str | Sequence[str] | Mapping[str, str] | None


@dataclass(kw_only=True)
class Options:
    layers: Layers = None
    prefix: str = ""
    dtype: Any = "float32"
    pool: str | None = None
    where: str | None = None
    per: str | None = None
    context: str = "sentence"
    window: int | None = None
    bos: bool | int = False
    eos: bool | int = False
    special_tokens: bool = False
    normalise_spaces: bool = False
    chat_template: Any = None
    generation_prompt: bool = False
    surprisal: bool = False
    surprisal_corrected: bool = False
    pll: bool = False
    pll_word_l2r: bool = False
    lens: bool | str = False  # or the name of its layer
    prediction: bool = False
    sae: Mapping[str, Any] | None = None
    top_tokens: int = 10
    attention: Layers = None
    attention_top_k: int | None = None
    attention_threshold: float | None = None
    ablate: Mapping[str, Any] | None = None
    ablate_to: Any = "zero"
    steer: Mapping[str, Any] | None = None
    steer_by: float = 1.0
    patch: Mapping[str, Any] | None = None
    patch_from: str | None = None
    edit_where: str | None = None
    untrained: bool = False
    seed: int = 0
    device: Any = None
    compute_dtype: Any = None
    batch_tokens: int | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    allow_pickle: bool = False
    tokenizer: Any = None
    forward: Callable[..., Any] | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        known = [field.name for field in dataclasses.fields(cls)]
        for name in given.keys() - known:
            raise unknown("option", name, known)
        return cls(**given)

    def given(self) -> list[str]:
        """The options that differ from their defaults."""
        return [name for name, value in vars(Options()).items() if getattr(self, name) != value]

    def token_options(self) -> dict[str, Any]:
        """Those of `where` and `per` that are set, as provenance records them."""
        return {key: vars(self)[key] for key in ("where", "per") if vars(self)[key] is not None}

    def masking(self) -> list[str]:
        """The options in MASKING that are set."""
        return [name for name in MASKING if getattr(self, name)]

    def text_options(self) -> dict[str, bool]:
        """The text options that are set, as provenance records them."""
        return {name: True for name in TEXT_OPTIONS if getattr(self, name)}

    def attention_options(self) -> dict[str, Any]:
        """As provenance records them. `attention` marks all that its kernel computed."""
        pruning = {key: vars(self)[key] for key in PRUNING_OPTIONS if vars(self)[key] is not None}
        return {} if self.attention is None else {"attention": True, **pruning}

    def _check_attention(self) -> None:
        if isinstance(self.attention, bool):
            self.attention = "block*" if self.attention else None
        if self.attention_top_k is not None:
            self.attention_top_k = whole_number("attention_top_k", self.attention_top_k, 1)
        if self.attention_threshold is not None:
            self.attention_threshold = positive("attention_threshold", self.attention_threshold)
            if self.attention_threshold >= 1:
                raise ActstoreError("A head's weights add up to 1. Give a threshold below that.")
        if self.attention is None and (self.attention_top_k or self.attention_threshold):
            raise ActstoreError("Name the blocks whose attention is stored: --attention 'block*'.")
        if self.attention and self.per:
            raise ActstoreError("Attention is stored for tokens. Capture it without --per.")

    def _check_edits(self) -> None:
        for name in (*EDITS, "ablate_to"):
            if isinstance(given := getattr(self, name), Mapping):
                setattr(self, name, {key: _plain(key, value) for key, value in given.items()})
            elif name != "ablate_to" and given is not None:
                raise ActstoreError(f"`{name}` needs a dict by layer, as in {{'block3': ...}}.")
        if isinstance(self.ablate_to, Mapping):
            for layer in self.ablate_to.keys() - (self.ablate or {}).keys():
                raise unknown("layer in `ablate_to`", layer, self.ablate or ())
        elif not isinstance(self.ablate_to, str) or self.ablate_to not in ("zero", "mean"):
            raise unknown("value of `ablate_to`", self.ablate_to, ["zero", "mean"])
        if not (isinstance(self.steer_by, Real) and math.isfinite(self.steer_by)):
            raise ActstoreError(f"steer_by is {self.steer_by!r:.60}. Give a number.")
        needs = {"ablate_to": EDITS[1:2], "steer_by": EDITS[2:], "patch_from": EDITS[:1]}
        for name, edits in (needs | {"edit_where": EDITS}).items():
            is_given = getattr(self, name) != getattr(Options, name)
            if is_given and not any(getattr(self, edit) for edit in edits):
                flags = " or ".join(f"--{edit}" for edit in edits)
                raise ActstoreError(f"--{name.replace('_', '-')} is for {flags}. Give that too.")

    def __post_init__(self) -> None:
        self._check_edits()
        self._check_attention()
        self.dtype = storage_dtype(self.dtype)
        self.prefix = f"{str(self.prefix).removesuffix('_')}_" if self.prefix else ""
        self.seed = whole_number("seed", self.seed, 0, 2**63)
        self.top_tokens = whole_number("top_tokens", self.top_tokens, 0, 1000)
        if not isinstance(self.sae, Mapping | None):
            raise ActstoreError("`sae` needs a name for each layer, as in sae={'f': 'folder'}.")
        if self.per not in (None, "sentence"):
            raise unknown("value of `per`", self.per, ["sentence"])
        if self.per and self.pool not in (None, *SENTENCE_POOLS):
            raise unknown("pool of a sentence", self.pool, SENTENCE_POOLS)
        if not self.per and self.pool in {*SENTENCE_POOLS} - {*POOLS}:
            raise ActstoreError(
                f"Unknown pool {self.pool} for words. It is for a capture with --per sentence."
            )
        if not self.per and self.pool not in (None, *POOLS):
            raise unknown("pool", self.pool, POOLS)
        if self.lens and self.per:
            raise ActstoreError("The lens is for tokens. Leave --per out, and sum it in SQL.")
        if self.masking() and (self.layers or self.sae or self.attention or self.token_options()):
            raise ActstoreError(
                "For pseudo-log-likelihood the model reads masked copies of all the text. Capture "
                "layers, attention or a choice of tokens in another call."
            )
        if self.prediction and self.token_options():
            raise ActstoreError(
                "A prediction is stored for every token. Capture it alone, without --per or a "
                "choice of tokens."
            )
        if self.prediction and self.pool in ("first", "mean"):
            raise ActstoreError(
                "A prediction is made after a word's last piece. Capture it with --pool last."
            )
        if isinstance(self.chat_template, bool):
            self.chat_template = None if self.chat_template else "none"
        if self.context not in CONTEXTS:
            raise unknown("context", self.context, CONTEXTS)
        if self.window is not None:
            self.window = whole_number("window", self.window, 2)
        if self.batch_tokens is not None:
            self.batch_tokens = whole_number("batch_tokens", self.batch_tokens, 1)
        if self.compute_dtype is not None:
            self.compute_dtype = str(self.compute_dtype).removeprefix("torch.")
            if self.compute_dtype not in COMPUTE_DTYPES:
                raise unknown("compute dtype", self.compute_dtype, COMPUTE_DTYPES)


def _plain(layer: str, value: Any) -> Any:
    """An edit's units or numbers as Python's own lists and dicts. A probe gives its direction."""
    value = value.direction(layer) if hasattr(type(value), "direction") else value
    if hasattr(value, "iloc") and value.ndim == 1 and value.index.name == "unit":
        value = value.to_dict()
    if isinstance(value, Mapping):
        return {key: _plain(layer, item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | range):
        return [_plain(layer, item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
