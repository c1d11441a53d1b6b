"""One torch module for the sparse autoencoders and transcoders of every format."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import crc32c
import torch
from torch import Tensor, nn

from actstore.common.errors import ActstoreError
from actstore.ingest.models.weights import checksum

# Tokens are encoded in blocks of about so many pre-activations, but of no fewer tokens than keep
# a matrix product efficient.
BLOCK_VALUES, FEWEST_ROWS = 1 << 24, 64
LAYER_NORM_EPSILON = 1e-5
_FORMULA = ("activation", "k", "subtracts_bias", "normalization", "center", "scale", "head")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """How an SAE computes, and how it was trained. None is what its files do not say."""

    activation: str  # relu, jumprelu, gated, topk or groupmax
    k: int | None = None
    subtracts_bias: bool = False  # b_dec, from its input
    normalization: str = "none"  # or constant_norm_rescale, layer_norm
    is_transcoder: bool = False
    center: bool = False  # each vector has its mean subtracted
    scale: float | None = 1.0  # of its input
    head: int | None = None  # the only attention head that it reads
    hook: str | None = None  # the layer that it reads
    target: str | None = None  # the layer that a transcoder predicts
    model: str | None = None
    context: int | None = None
    bos: bool | None = None
    published_active: float | None = None  # features per token


class Active(NamedTuple):
    """The features that are not zero, in ascending order of rows."""

    rows: Tensor
    units: Tensor
    values: Tensor


class SAE(nn.Module):
    """A sparse autoencoder or transcoder. Calling it encodes and decodes."""

    W_enc: Tensor  # [d_in, d_sae]
    b_enc: Tensor
    W_dec: Tensor  # [d_sae, d_out]
    b_dec: Tensor
    W_skip: Tensor | None  # [d_out, d_in]
    threshold: Tensor
    r_mag: Tensor
    b_mag: Tensor

    def __init__(self, name: str, config: Config, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.name, self.config = name, config
        self.d_in, (self.d_sae, self.d_out) = len(weights["W_enc"]), weights["W_dec"].shape
        self.register_parameter("W_skip", None)
        for key in sorted(weights):
            self.register_parameter(key, nn.Parameter(weights[key], requires_grad=False))

    def extra_repr(self) -> str:
        config = self.config
        return f"{self.name}: {config.hook} [{self.d_in}] to {self.d_sae} by {config.activation}"

    def encode(self, x: Tensor) -> Tensor:
        """The features [..., d_sae] of activations [..., d_in], zeros included."""
        x = self._as_input(x)
        rows, units, values = self.active(flat := x.reshape(-1, self.d_in))
        features = values.new_zeros(len(flat), self.d_sae).index_put_((rows, units), values)
        return features.reshape(*x.shape[:-1], self.d_sae)

    def decode(self, features: Tensor, x: Tensor | None = None) -> Tensor:
        """The reconstruction [..., d_out]. A skip connection or a normalisation needs `x` too."""
        return self._restored(torch.as_tensor(features).to(self.W_dec) @ self.W_dec, x)

    def forward(self, x: Tensor) -> Tensor:
        return self.decode(self.encode(x), x)

    def active(self, x: Tensor, room: float = math.inf) -> Active:
        """The features of [row, d_in] that are not zero, unless there are more than `room`.

        Only a block of rows is ever dense.
        """
        size = max(BLOCK_VALUES // self.d_sae, FEWEST_ROWS)
        inputs, _, _ = self._normalized(self._as_input(x))
        inputs = inputs - self.b_dec if self.config.subtracts_bias else inputs
        blocks = []
        for block in inputs.split(size):
            blocks.append(found := self._activate(block))
            if (room := room - len(found.rows)) < 0:
                raise ActstoreError(
                    f"The SAE {self.name} has {len(found.rows) // len(block):,} active features "
                    "per token, which is too many to hold. Check that the model and the layer are "
                    "those that it was trained on, and whether it needs --sae-hook, --sae-center "
                    "or --sae-scale (options of load_sae in Python)."
                )
        rows = torch.cat([block.rows + number * size for number, block in enumerate(blocks)])
        units, values = (torch.cat(parts) for parts in [*zip(*blocks, strict=True)][1:])
        return Active(rows, units, values)

    def reconstruct(self, active: Active, x: Tensor) -> Tensor:
        """As `decode`, from what `active` made of `x`."""
        starts = torch.searchsorted(active.rows, torch.arange(len(x), device=active.rows.device))
        summed = nn.functional.embedding_bag(
            active.units, self.W_dec, starts, mode="sum", per_sample_weights=active.values
        )
        return self._restored(summed, x)

    def some_features(self, x: Tensor, units: Tensor) -> Tensor:
        """As `encode`, for only these distinct features of [row, d_in]."""
        rows, found, values = self.active(x)
        places = found.new_full((self.d_sae,), -1)
        places[units] = torch.arange(len(units), device=places.device)
        wanted = places[found] >= 0
        features = values.new_zeros(len(x), len(units))
        return features.index_put_((rows[wanted], places[found[wanted]]), values[wanted])

    def effect(self, amounts: Tensor, units: Tensor, x: Tensor) -> Tensor:
        """By how much the reconstruction of `x` moves if these features grow by `amounts`."""
        config, moved = self.config, amounts @ self.W_dec[units]
        if config.normalization == "none" or config.is_transcoder or self.W_skip is not None:
            return moved / (config.scale or 1.0)
        return moved * self._normalized(self._as_input(x))[1]

    def centered(self, x: Tensor) -> Tensor:
        return x - x.mean(dim=-1, keepdim=True) if self.config.center else x

    def describe(self) -> dict[str, Any]:
        """Its provenance. The checksum covers all that decides its features."""
        config = self.config
        formula = [getattr(config, name) for name in _FORMULA]
        known = {key: value for key, value in vars(config).items() if value is not None}
        value = crc32c.crc32c(repr(formula).encode(), checksum(self))
        return {"name": self.name, **known, "crc32c": value}

    def _as_input(self, x: Tensor) -> Tensor:
        x = torch.as_tensor(x).to(self.W_enc)
        if x.shape[-1:] != (self.d_in,):
            raise ActstoreError(
                f"The SAE {self.name} reads vectors of {self.d_in:,} units, and got the shape "
                f"{tuple(x.shape)}. Give it activations of {self.config.hook or 'its layer'}."
            )
        return x

    def _normalized(self, x: Tensor) -> tuple[Tensor, Tensor | float, Tensor | float]:
        """What the encoder reads, and the factor and the offset that undo this."""
        x, scale = self.centered(x), self.config.scale or 1.0
        if self.config.normalization == "layer_norm":
            spread, mean = torch.std_mean(x, dim=-1, keepdim=True)
            return (x - mean) / (spread + LAYER_NORM_EPSILON), spread, mean
        if self.config.normalization == "constant_norm_rescale":
            size = x.norm(dim=-1, keepdim=True) / self.d_in**0.5
            size = size.masked_fill(size == 0, 1)
            return x / size, size, 0.0
        return x * scale, 1 / scale, 0.0

    def _activate(self, inputs: Tensor) -> Active:
        """The tests are written so that NaN passes them, and is not taken for zero."""
        kind, k = self.config.activation, self.config.k or 1
        before = torch.addmm(self.b_enc, inputs, self.W_enc)
        if kind == "topk":
            values, units = before.topk(k, sorted=False)
        elif kind == "groupmax":
            values, units = before.unflatten(1, (k, -1)).max(dim=2)
            units = units + torch.arange(0, self.d_sae, self.d_sae // k, device=units.device)
        else:
            is_off = before <= (self.threshold if kind == "jumprelu" else 0)
            rows, units = is_off.logical_not_().nonzero(as_tuple=True)
            values = before[rows, units]
        if kind in ("topk", "groupmax"):
            rows = torch.arange(len(inputs), device=units.device).repeat_interleave(k)
            units, values = units.flatten(), values.flatten()
        elif kind == "gated":  # b_enc is the gate's bias
            values = (values - self.b_enc[units]) * self.r_mag[units].exp() + self.b_mag[units]
        kept = ~(values <= 0)
        return Active(rows[kept], units[kept], values[kept])

    def _restored(self, summed: Tensor, x: Tensor | None) -> Tensor:
        """The output, given the weighted sum of the decoder's rows."""
        config, output = self.config, summed + self.b_dec
        is_normalized = config.normalization != "none" and not config.is_transcoder
        if not is_normalized and self.W_skip is None:
            return output / (config.scale or 1.0)
        if x is None:
            cause = "normalises its input" if is_normalized else "has a skip connection"
            raise ActstoreError(f"The SAE {self.name} {cause}. Call decode(features, x).")
        x = self._as_input(x)
        if self.W_skip is not None:
            return output / (config.scale or 1.0) + self.centered(x) @ self.W_skip.T
        _, factor, offset = self._normalized(x)
        return output * factor + offset
