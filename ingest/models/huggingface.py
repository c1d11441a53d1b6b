"""Loading models and tokenizers with Hugging Face's transformers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from actstore.common.errors import ActstoreError, warn
from actstore.ingest.models.options import Options

_LANGUAGE_MODEL = re.compile(r"(ForCausalLM|LMHeadModel)$")
_MULTIMODAL = "ForConditionalGeneration"  # also the ending of encoder-decoder models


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


def without_adapter(module: Any) -> Any:
    """The model inside a PeftModel, or else `module` itself."""
    is_peft = any(base.__name__ == "PeftModel" for base in type(module).__mro__)
    return module.get_base_model() if is_peft else module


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

    Unless `kind` gives its class, only a model that predicts the next piece keeps its head, or a
    masked one if the options have it guess.
    """
    transformers = library()
    trust = {"trust_remote_code": options.trust_remote_code}
    dtype = options.compute_dtype or "float32"
    with loading(f"the model {name}"):
        file = transformers.utils.cached_file(name, "config.json", revision=options.revision)
        commit = None if Path(name).exists() else Path(file).parent.name
        config = transformers.AutoConfig.from_pretrained(name, revision=commit, **trust)
        kind = kind or _auto_class(config, bool(options.masking()))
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
    if not needs_head(module, options):
        stem = "" if module.base_model is module else f"{module.base_model_prefix}."
        unused = f"{stem}pooler.", f"{stem}decoder."
        missing = [key for key in missing if key.startswith(stem) and not key.startswith(unused)]
    if missing:
        raise ActstoreError(
            f"The model {name} lacks {len(missing)} of its weights, such as {min(missing)}, which "
            "would be random. Check that its config.json and its weights belong together."
        )
    return module, commit


def _auto_class(config: Any, is_masking: bool) -> Any:
    """The class of transformers that loads a checkpoint with this configuration."""
    transformers, names = library(), config.architectures or []
    if any(map(_LANGUAGE_MODEL.search, names)):
        return transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        return transformers.AutoModel
    if is_masking:
        choices = ["AutoModelForMaskedLM"]
    elif any(name.endswith("EncoderModel") for name in names):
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


def has_encoder(module: Any) -> bool:
    return bool(getattr(module.config, "is_encoder_decoder", False))


def is_language_model(module: Any) -> bool:
    """Whether its class has a head that predicts the next piece."""
    name = type(module).__name__
    is_multimodal = name.endswith(_MULTIMODAL) and not has_encoder(module)
    return is_multimodal or bool(_LANGUAGE_MODEL.search(name))


def needs_head(module: Any, options: Options) -> bool:
    """Whether it has a head that predicts pieces, and that a capture with these options runs."""
    is_masked = type(module).__name__.endswith("ForMaskedLM")
    return is_language_model(module) or (is_masked and bool(options.masking()))


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Silence transformers in the block, and turn whatever it raises into an ActstoreError."""
    logging = library().utils.logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    # Its loading bars ignore our `progress`. Those of downloads stay. Early releases have no hook.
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
