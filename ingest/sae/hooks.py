"""From the names that an SAE's files give to places in a model, to the names of layers."""

import re

_IN_BLOCK = {
    "hook_resid_post": "block",
    "hook_resid_mid": "resid_mid",
    "hook_mlp_in": "resid_mid",
    "hook_attn_out": "attn",
    "hook_mlp_out": "mlp_out",
    "attn.hook_z": "attn_z",
    "mlp.hook_post": "mlp",
    "ln2.hook_normalized": "mlp_norm",
}


def from_transformer_lens(hook: str) -> str:
    """The layer that a hook of TransformerLens stands for. Any other name stays as it is."""
    match = re.fullmatch(r"blocks\.(\d+)\.(.+)", hook)
    if match and match[2] == "hook_resid_pre":
        return f"block{int(match[1]) - 1}" if int(match[1]) else "embed"
    return _IN_BLOCK[match[2]] + match[1] if match and match[2] in _IN_BLOCK else hook


def may_be_taken_at(hook: str, layer: str, tap: str) -> bool:
    """Whether a stored layer, with this name and `tap` in its provenance, may be this hook."""
    path = re.escape(re.sub(r"^block(?=\d+$)|^model\.|\.input$", "", hook))
    part = "input" if hook.endswith(".input") else "output"
    return layer.endswith(hook) or bool(re.fullmatch(rf"{part} of (\S+\.)?{path}", tap))
