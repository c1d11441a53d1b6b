"""Models of Hugging Face's transformers, by name, folder or object."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from actstore.ingest.models.model import Feeding, Model
from actstore.ingest.models.options import Options
from actstore.ingest.models.taps import Tap
from actstore.ingest.models.tokenisers import Tokeniser
from actstore.store.errors import ActstoreError

# A block's last projections, by the names that the architectures give them.
_IN_ATTENTION = re.compile(r"attn|attention", re.IGNORECASE)
_ATTENTION_OUT = re.compile(r"\.(c_proj|o_proj|out_proj|out_lin|dense|o|[Ww]o)$")
_MLP_OUT = re.compile(r"\.(c_proj|down_proj|fc2|fc_out|lin2|[Ww]o|w2|dense_4h_to_h|output\.dense)$")
_OTHER_BRANCH = re.compile(r"cross|encoder_attn|expert|adapter|lora", re.IGNORECASE)
_LANGUAGE_MODEL = re.compile(r"(ForCausalLM|LMHeadModel)$")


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


def load_tokenizer(name: str, options: Options, revision: str | None = None) -> Any:
    with _loading(f"the tokenizer of {name}"):
        return library().AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=options.trust_remote_code
        )


def load_module(name: str, options: Options) -> tuple[nn.Module, str | None]:
    """The model, and its commit on the Hub. Only a causal language model keeps its head."""
    transformers = library()
    trust = {"trust_remote_code": options.trust_remote_code}
    dtype = options.compute_dtype or "float32"
    with _loading(f"the model {name}"):
        file = transformers.utils.cached_file(name, "config.json", revision=options.revision)
        commit = None if Path(name).exists() else Path(file).parent.name
        config = transformers.AutoConfig.from_pretrained(name, revision=commit, **trust)
        has_head = any(map(_LANGUAGE_MODEL.search, config.architectures or []))
        kind = transformers.AutoModelForCausalLM if has_head else transformers.AutoModel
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
    unused = ("pooler.", "decoder.") if not has_head else ()
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise ActstoreError(
            f"The model {name} lacks {len(missing)} of its weights, such as {missing[0]}, which "
            "would be random. Check that its config.json and its weights belong together."
        )
    return module, commit


def describe(module: Any, name: str, tokeniser: Tokeniser, tokenizer_limit: int | None) -> Model:
    predicts = bool(_LANGUAGE_MODEL.search(type(module).__name__))
    if _has_encoder(module):
        root, config = module.get_encoder(), module.config
    else:
        root, config = module if predicts else module.base_model, module.config.get_text_config()
    paths = {member: path for path, member in root.named_modules()}
    blocks = _blocks(root, getattr(config, "num_hidden_layers", None))
    # The innermost whole model around the blocks ends with the last norm.
    around = (m for m in paths if is_transformer(m) and blocks in set(m.modules()))
    trunk = [root.base_model if predicts else root, *around][-1]
    named = {**_block_taps(blocks, paths), "final": Tap(paths[trunk])}
    # Asked for a cache, a model would keep every layer's keys and values for nothing.
    takes_cache = "use_cache" in inspect.signature(root.forward).parameters

    def call(root: nn.Module, ids: Tensor, mask: Tensor) -> Any:
        return root(
            input_ids=ids, attention_mask=mask, **{"use_cache": False} if takes_cache else {}
        )

    size = module.get_input_embeddings().weight.shape[0]
    return Model(
        name=name,
        module=root,
        tokeniser=tokeniser,
        call=call,
        feedings=[Feeding(padded=True), Feeding(padded=False)],
        sample_ids=range(size // 4, size // 2),
        named=named,
        default_layers=[layer for layer in named if not layer.startswith(("mlp", "attn"))],
        path_prefix="encoder" if _has_encoder(module) else module.base_model_prefix,
        max_length=_positions(config, trunk) or tokenizer_limit,
        predicts=predicts,
    )


def _has_encoder(module: Any) -> bool:
    return bool(getattr(module.config, "is_encoder_decoder", False))


def _blocks(root: nn.Module, count: int | None) -> nn.ModuleList:
    lists = [m for m in root.modules() if isinstance(m, nn.ModuleList) and len(m) == count]
    return max([nn.ModuleList(), *lists], key=lambda m: sum(p.numel() for p in m.parameters()))


def _block_taps(blocks: nn.ModuleList, paths: dict[nn.Module, str]) -> dict[str, Tap]:
    """embed, block0..., attn0... and mlp0..., as far as the architecture is plain about them."""
    taps = {"embed": Tap(paths[blocks[0]], "input")} if blocks else {}
    for number, block in enumerate(blocks):
        inner = [f".{path}" for path, _ in block.named_modules() if not _OTHER_BRANCH.search(path)]
        attention = [p for p in inner if _IN_ATTENTION.search(p) and _ATTENTION_OUT.search(p)]
        mlp = [p for p in inner if not _IN_ATTENTION.search(p) and _MLP_OUT.search(p)]
        if len(attention) == 1:
            taps[f"attn{number}"] = Tap(paths[block] + attention[0])
        if len(mlp) == 1:
            taps[f"mlp{number}"] = Tap(paths[block] + mlp[0], "input")
        taps[f"block{number}"] = Tap(paths[block])
    return taps


def _positions(config: Any, trunk: nn.Module) -> int | None:
    positions = getattr(config, "max_position_embeddings", None)
    if not isinstance(positions, int) or positions < 1:
        return None
    table = getattr(getattr(trunk, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)  # RoBERTa's positions start after it
    return positions if padding is None else positions - padding - 1


@contextmanager
def _loading(what: str) -> Iterator[None]:
    """The library raises many types, and reports unused heads as if they were faults."""
    logging = library().utils.logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    # Its own bars ignore our `progress`. Those of downloads stay. Early releases have no hook.
    set_hook = getattr(logging, "set_tqdm_hook", lambda hook: None)
    hook = set_hook(lambda make, given, named: make(*given, **{**named, "disable": True}))
    try:
        yield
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
