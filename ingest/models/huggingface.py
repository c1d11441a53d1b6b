"""Models of Hugging Face's transformers, by name, folder or object."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from actstore.common.errors import ActstoreError, warn
from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.taps import Tap
from actstore.ingest.models.tokenisers import Tokeniser

# A block's last projections, by the names that the architectures give them.
_IN_ATTENTION = re.compile(r"attn|attention", re.IGNORECASE)
_ATTENTION_OUT = re.compile(r"\.(c_proj|o_proj|out_proj|out_lin|dense|o|[Ww]o)$")
_MLP_OUT = re.compile(
    r"\.(c_proj|down_proj|fc2|fc_out|ffn_output|lin2|[Ww]o|w2|dense_4h_to_h|output\.dense)$"
)
_OTHER_BRANCH = re.compile(r"cross|encoder_attn|expert|shared_mlp|adapter|lora", re.IGNORECASE)
_LANGUAGE_MODEL = re.compile(r"(ForCausalLM|LMHeadModel)$")
_MULTIMODAL = "ForConditionalGeneration"  # also the ending of encoder-decoder models
_CONTEXT_LENGTHS = (
    "max_position_embeddings",  # transformers maps most other names to this one
    "max_encoder_position_embeddings",
    "max_seq_len",
    "max_seq_length",
    "max_sequence_length",
)


def library() -> Any:
    try:
        import transformers
    except ImportError:
        raise ActstoreError(
            'Hugging Face models need the extra `hf`. Run pip install ".[hf]" in the folder of '
            "actstore, or pip install transformers."
        ) from None
    return transformers


def is_transformer(thing: object) -> bool:
    """Whether it is a model or tokenizer of that library, which need not be installed."""
    bases = {base.__name__ for base in type(thing).__mro__}
    return bool(bases & {"PreTrainedModel", "PreTrainedTokenizerBase"})


def is_peft(thing: object) -> bool:
    return any(base.__name__ == "PeftModel" for base in type(thing).__mro__)


def load_tokenizer(name: str, options: Options, revision: str | None = None) -> Any:
    with loading(f"the tokenizer of {name}"):
        tokenizer = library().AutoTokenizer.from_pretrained(
            name,
            revision=revision,
            trust_remote_code=options.trust_remote_code,
            mistral_format=False,  # the tokenizers of mistral-common give no character offsets
        )
    if tokenizer.is_fast:
        _check_mistral(name, tokenizer)
    return tokenizer


def _check_mistral(name: str, tokenizer: Any) -> None:
    """Deal with the two ways in which transformers may cut a text otherwise than Mistral does."""
    is_tekken = str(tokenizer.init_kwargs.get("vocab_file")).endswith("tekken.json")
    if is_tekken and not tokenizer.num_special_tokens_to_add():
        tokenizer.bos_token = "<s>"  # the conversion from tekken.json leaves it out
        tokenizer.add_bos_token = True
    backend = tokenizer.backend_tokenizer
    # transformers marks every older Mistral tokenizer. The right pattern tells capitals apart.
    is_marked = getattr(backend, "fix_mistral_regex", None) is False
    if is_marked and b"p{Lu}" not in backend.pre_tokenizer.__getstate__():
        warn(
            f"The tokenizer of {name} may split text by another pattern than its model was "
            "trained with. To mend that, load it in Python with fix_mistral_regex=True and pass "
            "it as tokenizer=."
        )


def load_module(name: str, options: Options, kind: Any = None) -> tuple[nn.Module, str | None]:
    """The model, and its commit on the Hub.

    Unless `kind` gives its class, only a model that predicts the next piece keeps its head.
    """
    transformers = library()
    trust = {"trust_remote_code": options.trust_remote_code}
    dtype = options.compute_dtype or "float32"
    with loading(f"the model {name}"):
        file = transformers.utils.cached_file(name, "config.json", revision=options.revision)
        commit = None if Path(name).exists() else Path(file).parent.name
        config = transformers.AutoConfig.from_pretrained(name, revision=commit, **trust)
        kind = kind or _auto_class(config)
        if options.untrained:
            return kind.from_config(config, dtype=dtype, **trust), commit
        module, report = kind.from_pretrained(
            name,
            revision=commit,
            dtype=dtype,
            use_safetensors=None if options.allow_pickle else True,
            output_loading_info=True,
            **trust,
        )
    missing = report["missing_keys"]
    if not _predicts(module):
        stem = f"{module.base_model_prefix}." * (module.base_model is not module)
        unused = f"{stem}pooler.", f"{stem}decoder."
        missing = [key for key in missing if key.startswith(stem) and not key.startswith(unused)]
    if missing:
        raise ActstoreError(
            f"The model {name} lacks {len(missing)} of its weights, such as {min(missing)}, which "
            "would be random. Check that its config.json and its weights belong together."
        )
    return module, commit


def _auto_class(config: Any) -> Any:
    transformers, names = library(), config.architectures or []
    if any(map(_LANGUAGE_MODEL.search, names)):
        return transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        return transformers.AutoModel
    if any(name.endswith("EncoderModel") for name in names):
        choices = ["AutoModelForTextEncoding"]
    elif any(name.endswith(_MULTIMODAL) for name in names):
        choices = [
            "AutoModelForImageTextToText",
            "AutoModelForMultimodalLM",
            "AutoModelForCausalLM",
        ]
    else:
        choices = []
    for choice in choices:
        kind = getattr(transformers, choice)
        if type(config) in kind._model_mapping or choice in getattr(config, "auto_map", ()):
            return kind
    return transformers.AutoModel


def describe(module: Any, name: str, tokeniser: Tokeniser, tokenizer_limit: int | None) -> Model:
    """`module` is a model of transformers, or a PeftModel around one."""
    base = module.get_base_model() if is_peft(module) else module
    predicts = _predicts(base)
    if _has_encoder(base):
        root, prefix = base.get_encoder(), "encoder"
    elif is_peft(module):  # some adapters need the wrapper's own forward
        root, prefix = module, "base_model.model"
    else:
        root, prefix = base if predicts else base.base_model, base.base_model_prefix
    config = _text_config(base)
    paths = {member: path for path, member in root.named_modules()}
    body = root if _has_encoder(base) else base.base_model
    table = base.get_input_embeddings()
    blocks = _blocks(_innermost(body, table), body, config)
    trunk = _innermost(body, blocks)  # it ends with the last norm
    named = {**_block_taps(blocks, paths, config), "final": Tap(paths[trunk])}
    # Asked for a cache, a model would keep every layer's keys and values for nothing.
    signature = inspect.signature((base if root is module else root).forward)
    takes_cache = "use_cache" in signature.parameters

    def call(root: nn.Module, ids: Tensor, mask: Tensor) -> Any:
        return root(
            input_ids=ids, attention_mask=mask, **{"use_cache": False} if takes_cache else {}
        )

    size = table.weight.shape[0]
    return Model(
        name=name,
        module=root,
        tokeniser=tokeniser,
        call=call,
        feedings=[Feeding(padded=True), Feeding(padded=False)],
        sample_ids=range(size // 4, size // 2),
        named=named,
        default_layers=[layer for layer in named if not layer.startswith(("mlp", "attn"))],
        path_prefix=prefix,
        max_length=_positions(config, trunk) or tokenizer_limit,
        predicts=predicts,
    )


def _has_encoder(module: Any) -> bool:
    return bool(getattr(module.config, "is_encoder_decoder", False))


def _predicts(module: Any) -> bool:
    name = type(module).__name__
    is_multimodal = name.endswith(_MULTIMODAL) and not _has_encoder(module)
    return is_multimodal or bool(_LANGUAGE_MODEL.search(name))


def _text_config(module: Any) -> Any:
    """The configuration of the part that reads the text."""
    config = module.config
    if "encoder" in config.sub_configs:
        return config.encoder.get_text_config()
    return config if _has_encoder(module) else config.get_text_config()


def _innermost(body: nn.Module, part: nn.Module) -> nn.Module:
    """The smallest whole model in `body` that holds `part`, or else `body`."""
    return [body, *(m for m in body.modules() if is_transformer(m) and part in m.modules())][-1]


def _blocks(text_model: nn.Module, body: nn.Module, config: Any) -> nn.ModuleList:
    """The largest list with a module for each layer. One in the text model beats a vision tower."""
    count = getattr(config, "num_hidden_groups", getattr(config, "num_hidden_layers", None))
    for root in (text_model, body):
        if lists := [m for m in root.modules() if isinstance(m, nn.ModuleList) and len(m) == count]:
            return max(lists, key=lambda m: sum(p.numel() for p in m.parameters()))
    return nn.ModuleList()


def _block_taps(blocks: nn.ModuleList, paths: dict[nn.Module, str], config: Any) -> dict[str, Tap]:
    """embed, block0..., attn0... and mlp0..., by the modules' names. residual.py checks them."""
    if not blocks:
        return {}
    # ALBERT runs each of its blocks for several layers in a row.
    count = config.num_hidden_layers if hasattr(config, "num_hidden_groups") else len(blocks)
    order = [blocks[number * len(blocks) // count] for number in range(count)]
    padded = hasattr(config, "attention_window")  # Longformer pads to a multiple of it
    taps = {}
    for number, block in enumerate(order):
        turn, turns = order[:number].count(block), order.count(block)
        tap = Tap(paths[block], turn=turn, turns=turns, padded=padded)
        inner = [f".{path}" for path, _ in block.named_modules() if not _OTHER_BRANCH.search(path)]
        attention = [p for p in inner if _IN_ATTENTION.search(p) and _ATTENTION_OUT.search(p)]
        mlp = [p for p in inner if not _IN_ATTENTION.search(p) and _MLP_OUT.search(p)]
        if number == 0:
            taps["embed"] = tap._replace(part="input")
        if len(attention) == 1:
            taps[f"attn{number}"] = tap._replace(path=tap.path + attention[0])
        if len(mlp) == 1:
            taps[f"mlp{number}"] = tap._replace(path=tap.path + mlp[0], part="input")
        taps[f"block{number}"] = tap
    return taps


def _positions(config: Any, trunk: nn.Module) -> int | None:
    lengths = (getattr(config, name, None) for name in _CONTEXT_LENGTHS)
    positions = next((n for n in lengths if isinstance(n, int) and n > 0), None)
    if positions is None:
        return None
    table = getattr(getattr(trunk, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)  # RoBERTa's positions start after it
    return positions if padding is None else positions - padding - 1


@contextmanager
def loading(what: str) -> Iterator[None]:
    """The library raises many types, and reports unused heads as if they were faults."""
    logging = library().utils.logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    # Its own bars ignore our `progress`. Those of downloads stay. Early releases have no hook.
    set_hook = getattr(logging, "set_tqdm_hook", lambda hook: None)
    hook = set_hook(lambda make, given, named: make(*given, **{**named, "disable": True}))
    try:
        yield
    except ActstoreError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        if "trust_remote_code" in str(error):
            cause = "it comes with code of its own"
            remedy = "If you trust its authors, allow that with --trust-remote-code."
        elif "safetensors" in cause and isinstance(error, OSError):
            remedy = "If its weights are a pickle that you trust, load them with --allow-pickle."
        else:
            remedy = (
                "Name a model on the Hugging Face Hub, a folder written by save_pretrained, or "
                "one written by `actstore train`."
            )
        raise ActstoreError(f"Cannot load {what}: {cause}. {remedy}") from error
    finally:
        logging.set_verbosity(level)
        set_hook(hook)
