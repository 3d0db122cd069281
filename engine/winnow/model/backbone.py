"""One forward pass for the dense models in `architectures`, over a flat run of tokens.

It has no host sync and no shape that depends on data, so a CUDA graph can hold it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from winnow.config.models import Precision
from winnow.errors import InputError
from winnow.model.projections import Projections, WeightFormat
from winnow.model.rotary import head_order, rotary_tables
from winnow.model.shape import Shape
from winnow.model.weights import Weights, resolve_dtype
from winnow_kernels import cpu
from winnow_kernels.fp8 import Quantized, supports_fp8
from winnow_kernels.linear_swiglu import linear_swiglu
from winnow_kernels.norm import add_rms_norm, add_rms_norm_fp8
from winnow_kernels.rotary import CacheWrite, Norms, rotate_
from winnow_kernels.swiglu import swiglu, swiglu_fp8

# (layer index, q [Q, heads, D], k and v [T, kv_heads, D]) -> [Q, heads, D]. It is called after the
# rotary embedding, with views of one buffer. Q is T, but for the last layer when `rows` is given.
Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]
# (layer index, its values) -> where the layer's keys and values are to be cached.
Write = Callable[[int, Tensor], CacheWrite]
_Attend = Callable[[Tensor], Tensor]  # from a layer's stacked q, k and v to its attention's output
_WORTH_COMPILING = 256  # a narrower model is done before the compiler is


def runs_in_fp8(shape: Shape, precision: Precision, device: torch.device) -> bool:
    """Unasked, only a checkpoint whose own FP8 values and scales our product can take does.

    That product has one scale a row. Rounding a block-FP8 checkpoint to it would add a second
    error to the one that its makers tested, so such a checkpoint runs in 16 bits.
    """
    if precision.quantization and not supports_fp8(device):
        raise InputError(
            "--quantization fp8 needs an Ada or newer GPU, with FP8 support in PyTorch"
        )
    stored = shape.fp8 == "rows" and device.type == "cuda" and precision.dtype != "float32"
    return bool(precision.quantization) or (stored and supports_fp8(device))


class Backbone:
    def __init__(
        self,
        folder: Path,
        precision: Precision,
        device: torch.device,
        *,
        decodes: bool = False,
        layers: int | None = None,
        source: type[Weights] = Weights,
    ) -> None:
        """`decodes` lays the weights out for a few rows at a time, which slows a long prefill.

        The self-test takes only the first `layers`, from a `source` of random weights.
        """
        shape = Shape.read(folder)
        self.fp8 = runs_in_fp8(shape, precision, device)
        wanted = WeightFormat(self.fp8, rounds=bool(precision.quantization), few_rows=decodes)
        windows, rotaries = shape.windows[:layers], shape.rotaries[:layers]
        self.shape = shape = replace(shape, layers=len(windows), windows=windows, rotaries=rotaries)
        if device.type == "cpu" and shape.hidden >= _WORTH_COMPILING:
            cpu.build()
        self.device, self.dtype = device, resolve_dtype(precision, device)
        self._open = partial(source, folder, device, self.dtype)
        weights = self._open()
        self._embedding = weights.read("embed_tokens.weight", shape.vocabulary, shape.hidden)
        layer_class = _PostNormLayer if shape.norms_outputs else _Layer
        self._layers = [
            layer_class(weights, shape, index, wanted, cos_sin)
            for index, cos_sin in enumerate(rotary_tables(shape, device))
        ]
        self._norm = weights.read("norm.weight", shape.hidden)

    @cached_property
    def lm_head(self) -> Tensor:
        """[vocabulary, hidden]. Loaded on first use: most reward models have no need of it."""
        weights = self._open()
        if self.shape.tied and "lm_head.weight" not in weights:
            return self._embedding
        head = weights.read("lm_head.weight", self.shape.vocabulary, self.shape.hidden)
        return self._embedding if self.shape.tied and head.equal(self._embedding) else head

    def forward(
        self,
        ids: Tensor,
        positions: Tensor,
        attention: Attention,
        rows: Tensor | None = None,
        write: Write | None = None,
    ) -> Tensor:
        """The final, normed hidden states of `rows`, or of all tokens: [len(rows) or T, hidden]."""
        x, residual = functional.embedding(ids, self._embedding), None
        for layer in self._layers:
            asking = rows if layer is self._layers[-1] else None
            attend = partial(layer.attend, positions, attention, asking, write)
            x, residual = layer.forward(x, residual, attend, asking)
        return add_rms_norm(x, residual, self._norm, self.shape.norm_eps)[0]


class _Layer:
    """Attention and an MLP, each after a norm."""

    _head_norms: Norms = None

    def __init__(
        self, weights: Weights, shape: Shape, index: int, wanted: WeightFormat, cos_sin: Tensor
    ) -> None:
        self._shape, self._index, self._cos_sin = shape, index, cos_sin
        attn, mlp = f"layers.{index}.self_attn", f"layers.{index}.mlp"
        q, kv = shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
        qkv = {f"{attn}.q_proj": q, f"{attn}.k_proj": kv, f"{attn}.v_proj": kv}
        gate_up = {f"{mlp}.gate_proj": shape.mlp, f"{mlp}.up_proj": shape.mlp}
        if f"{attn}.qkv_proj.weight" in weights:  # the checkpoint has stacked them already
            qkv, gate_up = {f"{attn}.qkv_proj": q + 2 * kv}, {f"{mlp}.gate_up_proj": 2 * shape.mlp}
        order = None
        if (within_head := head_order(shape.rotaries[index], shape.head_dim)) is not None:
            order = torch.arange(q + 2 * kv)
            order[: q + kv] = order[: q + kv].view(-1, shape.head_dim)[:, within_head].flatten()
        self._qkv = Projections(weights, qkv, shape.hidden, wanted, order)
        self._out = Projections(weights, {f"{attn}.o_proj": shape.hidden}, q, wanted)
        self._gate_up = Projections(weights, gate_up, shape.hidden, wanted)
        self._down = Projections(weights, {f"{mlp}.down_proj": shape.hidden}, shape.mlp, wanted)
        self._read_norms(weights, f"layers.{index}")

    def _read_norms(self, weights: Weights, layer: str) -> None:
        hidden, head_dim = self._shape.hidden, self._shape.head_dim
        self._attention_norm = weights.read(f"{layer}.input_layernorm.weight", hidden)
        self._mlp_norm = weights.read(f"{layer}.post_attention_layernorm.weight", hidden)
        if f"{layer}.self_attn.q_norm.weight" in weights:
            self._head_norms = (
                weights.read(f"{layer}.self_attn.q_norm.weight", head_dim),
                weights.read(f"{layer}.self_attn.k_norm.weight", head_dim),
            )

    def forward(
        self, x: Tensor, residual: Tensor | None, attend: _Attend, rows: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The MLP's output and the residual stream, which whatever comes next adds together."""
        normed, residual = self._add_norm(x, residual, self._attention_norm, self._qkv)
        x = attend(self._qkv(normed))
        normed, residual = self._add_norm(x, _only(rows, residual), self._mlp_norm, self._gate_up)
        return self._mlp(normed), residual

    def attend(
        self,
        positions: Tensor,
        attention: Attention,
        rows: Tensor | None,
        write: Write | None,
        qkv: Tensor,
    ) -> Tensor:
        shape = self._shape
        heads = qkv.unflatten(1, (-1, shape.head_dim))
        q, k, v = heads.split([shape.heads, shape.kv_heads, shape.kv_heads], dim=1)
        cached = write(self._index, v) if write else None
        rotate_(
            q, k, self._cos_sin, positions, norms=self._head_norms, eps=shape.norm_eps, write=cached
        )
        return self._out(attention(self._index, _only(rows, q), k, v).flatten(1))

    def _mlp(self, x: Tensor | Quantized) -> Tensor:
        gate_up = self._gate_up
        if self._down.in_fp8:
            return self._down(swiglu_fp8(gate_up(x)))
        if isinstance(x, Tensor) and isinstance(gate_up.weight, Tensor) and gate_up.bias is None:
            return self._down(linear_swiglu(x, gate_up.weight))
        return self._down(swiglu(gate_up(x)))

    def _add_norm(
        self, x: Tensor, residual: Tensor | None, weight: Tensor, reader: Projections
    ) -> tuple[Tensor | Quantized, Tensor]:
        if reader.in_fp8:
            return add_rms_norm_fp8(x, residual, weight, self._shape.norm_eps)
        return add_rms_norm(x, residual, weight, self._shape.norm_eps)


class _PostNormLayer(_Layer):
    """Each block's output is normed, and so are the queries and the keys, across their heads."""

    def _read_norms(self, weights: Weights, layer: str) -> None:
        shape, attn, read = self._shape, f"{layer}.self_attn", weights.read
        self._attention_norm = read(f"{layer}.post_attention_layernorm.weight", shape.hidden)
        self._mlp_norm = read(f"{layer}.post_feedforward_layernorm.weight", shape.hidden)
        self._q_norm = read(f"{attn}.q_norm.weight", shape.heads * shape.head_dim)
        self._k_norm = read(f"{attn}.k_norm.weight", shape.kv_heads * shape.head_dim)

    def forward(
        self, x: Tensor, residual: Tensor | None, attend: _Attend, rows: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        x = x if residual is None else x + residual
        qkv = self._qkv(x)
        q, k, _ = qkv.split([len(self._q_norm), len(self._k_norm), len(self._k_norm)], dim=1)
        q.copy_(self._normed(q, self._q_norm))
        k.copy_(self._normed(k, self._k_norm))
        x = _only(rows, x) + self._normed(attend(qkv), self._attention_norm)
        return self._normed(self._mlp(x), self._mlp_norm), x

    def _normed(self, x: Tensor, weight: Tensor) -> Tensor:
        return add_rms_norm(x, None, weight, self._shape.norm_eps)[0]


def _only(rows: Tensor | None, x: Tensor) -> Tensor:
    """In the last layer, the other tokens only have to give their keys and values."""
    return x if rows is None else x.index_select(0, rows)
