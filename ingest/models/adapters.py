"""PEFT adapters, such as LoRA, on the models that they were trained for."""

import dataclasses
from pathlib import Path
from typing import Any

from torch import nn

from actstore.common.errors import ActstoreError
from actstore.ingest.models import huggingface
from actstore.ingest.models.options import Options

CONFIG = "adapter_config.json"
# An adapter's weights are named by their place in the class that it was trained in.
_CLASSES = {
    "FEATURE_EXTRACTION": "AutoModel",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}


def find(name: str, options: Options) -> Path | None:
    """The configuration of the adapter with this name, or None if it is a whole model."""
    with huggingface.loading(f"the model {name}"):
        file = huggingface.library().utils.find_adapter_config_file(name, revision=options.revision)
    if file is None:
        return None
    # Without peft, transformers would ignore an adapter that lies beside a whole model.
    try:
        import peft  # noqa: F401
    except ImportError:
        raise ActstoreError(
            "This model is a PEFT adapter, which needs that library. Run pip install peft."
        ) from None
    is_whole = any(Path(name).glob("model*.safetensors")) or any(Path(name).glob("pytorch_model*"))
    return None if is_whole else Path(file)


def load(name: str, file: Path, options: Options) -> tuple[nn.Module, str | None, str | None]:
    """The model with its adapter, the adapter's commit on the Hub, and the base model's."""
    import peft

    commit = None if Path(name).exists() else file.parent.name
    with huggingface.loading(f"the adapter {name}"):
        config = peft.PeftConfig.from_pretrained(str(file.parent))
    if not config.base_model_name_or_path:
        raise ActstoreError(
            f"The adapter {name} names no base model. Set base_model_name_or_path in its {CONFIG}."
        )
    trained_in = (config.auto_mapping or {}).get("base_model_class", "")
    otherwise = "AutoModelForMaskedLM" if trained_in.endswith("MaskedLM") else None
    kind = _CLASSES.get(config.task_type, otherwise)
    base, base_commit = huggingface.load_module(
        config.base_model_name_or_path,
        dataclasses.replace(options, revision=config.revision),
        getattr(huggingface.library(), kind) if kind else None,
    )
    if options.untrained:
        return base, commit, base_commit
    if not (options.allow_pickle or has_file(name, "adapter_model.safetensors", commit)):
        raise ActstoreError(
            f"The adapter {name} has no adapter_model.safetensors. If its weights are a pickle "
            "that you trust, load them with --allow-pickle."
        )
    with huggingface.loading(f"the adapter {name}"):
        module = peft.get_peft_model(base, config, autocast_adapter_dtype=False)
        check(module)
        report = module.load_adapter(
            name, "default", revision=commit, torch_device="cpu", autocast_adapter_dtype=False
        )
    if keys := [*report.missing_keys, *report.unexpected_keys]:
        raise ActstoreError(
            f"The adapter {name} does not fit {config.base_model_name_or_path}: {len(keys)} "
            f"weights are missing or have no place, such as {keys[0]}. Check its {CONFIG}, or "
            "load it in Python and pass the PeftModel."
        )
    return module, commit, base_commit


def has_file(name: str, file: str, commit: str | None) -> bool:
    with huggingface.loading(f"the adapter {name}"):
        found = huggingface.library().utils.cached_file(
            name, file, revision=commit, _raise_exceptions_for_missing_entries=False
        )
    return found is not None


def check(module: Any) -> None:
    """Refuse an adapter whose virtual tokens would shift the positions, or would not be read."""
    config = module.active_peft_config
    is_in_cache = config.peft_type == "PREFIX_TUNING" and not module.config.is_encoder_decoder
    if config.is_prompt_learning and not is_in_cache:
        raise ActstoreError(
            f"This adapter ({config.peft_type.value}) puts virtual tokens before the text, which "
            "cannot be aligned with words. Capture its base model, or an adapter such as LoRA."
        )
