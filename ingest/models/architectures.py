"""Finding the blocks, attention and MLP of a Hugging Face model by the names of its modules."""

import inspect
import re
from typing import Any

from torch import Tensor, nn

from actstore.ingest.models.huggingface import (
    has_encoder,
    is_transformer,
    needs_head,
    without_adapter,
)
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
_CONTEXT_LENGTHS = (
    "max_position_embeddings",  # transformers maps most other names to this one
    "max_encoder_position_embeddings",
    "max_seq_len",
    "max_seq_length",
    "max_sequence_length",
)


def describe(module: Any, name: str, tokeniser: Tokeniser, options: Options) -> Model:
    """Name the layers of a model of transformers, or of a PeftModel around one."""
    base = without_adapter(module)
    predicts = needs_head(base, options)
    if has_encoder(base):
        root, prefix = base.get_encoder(), "encoder"
    elif base is not module:  # some adapters need the wrapper's forward
        root, prefix = module, "base_model.model"
    else:
        root, prefix = base if predicts else base.base_model, base.base_model_prefix
    config = _text_config(base)
    paths = {member: path for path, member in root.named_modules()}
    body = root if has_encoder(base) else base.base_model
    table = base.get_input_embeddings()
    blocks = _blocks(_innermost(body, table), body, config)
    trunk = _innermost(body, blocks)  # it ends with the last norm
    named = {**_block_taps(blocks, paths, config), "final": Tap(paths[trunk])}
    # Asked for a cache, a model would keep every layer's keys and values for nothing.
    signature = inspect.signature((base if root is module else root).forward)
    no_cache = {"use_cache": False} if "use_cache" in signature.parameters else {}

    def call(root: nn.Module, ids: Tensor, mask: Tensor) -> Any:
        return root(input_ids=ids, attention_mask=mask, **no_cache)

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
        max_length=_context_length(config, trunk) or tokeniser.max_length,
        predicts=predicts,
    )


def _text_config(module: Any) -> Any:
    """The configuration of the part that reads the text."""
    config = module.config
    if "encoder" in config.sub_configs:
        return config.encoder.get_text_config()
    return config if has_encoder(module) else config.get_text_config()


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


def _context_length(config: Any, trunk: nn.Module) -> int | None:
    lengths = (getattr(config, name, None) for name in _CONTEXT_LENGTHS)
    positions = next((n for n in lengths if isinstance(n, int) and n > 0), None)
    if positions is None:
        return None
    table = getattr(getattr(trunk, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)  # RoBERTa's positions start after it
    return positions if padding is None else positions - padding - 1
