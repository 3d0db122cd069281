"""One forward pass for Llama, Mistral, Qwen2 and Qwen3, over a flat run of tokens.

It has no host sync and no shape that depends on data, so a CUDA graph can hold it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from winnow.config.models import Precision
from winnow.errors import InputError
from winnow.model.rotary import rotary_table
from winnow.model.shape import Shape
from winnow.model.weights import Weights, resolve_dtype
from winnow_kernels import cpu
from winnow_kernels.fp8 import Quantized, fp8_linear, quantize, supports_fp8
from winnow_kernels.linear import linear, prepack
from winnow_kernels.linear_swiglu import linear_swiglu
from winnow_kernels.norm import add_rms_norm, add_rms_norm_fp8
from winnow_kernels.rotary import CacheWrite, rotate_
from winnow_kernels.swiglu import swiglu, swiglu_fp8

# (layer index, q [Q, heads, D], k and v [T, kv_heads, D]) -> [Q, heads, D]. It is called after the
# rotary embedding, with views of one buffer. Q is T, but for the last layer when `rows` is given.
Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]
# (layer index, its values) -> where the layer's keys and values are to be cached.
Write = Callable[[int, Tensor], CacheWrite]
_LayOut = Callable[[Tensor], Tensor | Quantized]
_WORTH_COMPILING = 256  # a narrower model is done before the compiler is


def runs_in_fp8(shape: Shape, precision: Precision, device: torch.device) -> bool:
    """An FP8 checkpoint does so unasked, on a GPU that has FP8."""
    if precision.quantization and not supports_fp8(device):
        raise InputError("--quantization fp8 needs an Ada or newer GPU that torch has FP8 for")
    stored = shape.fp8 and device.type == "cuda" and precision.dtype != "float32"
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
        self.fp8 = fp8 = runs_in_fp8(shape, precision, device)
        lay_out: _LayOut = quantize if fp8 else partial(prepack, few_rows=decodes)
        windows = shape.windows[:layers]
        self.shape = shape = replace(shape, layers=len(windows), windows=windows)
        if device.type == "cpu" and shape.hidden >= _WORTH_COMPILING:
            cpu.build()
        self.device, self.dtype = device, resolve_dtype(precision, device)
        self._open = partial(source, folder, device, self.dtype)
        weights = self._open()
        self._embedding = weights.read("embed_tokens.weight", shape.vocabulary, shape.hidden)
        self._layers = [_Layer(weights, shape, index, lay_out) for index in range(shape.layers)]
        self._norm = weights.read("norm.weight", shape.hidden)
        self._cos_sin = rotary_table(shape).to(device)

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
            x, residual = layer.forward(
                x, residual, self._cos_sin, positions, attention, asking, write
            )
        return add_rms_norm(x, residual, self._norm, self.shape.norm_eps)[0]


class _Linear:
    """Projections of one input, stacked into one matrix; in FP8, with a scale an output."""

    def __init__(
        self, weights: Weights, outputs: Mapping[str, int], inputs: int, lay_out: _LayOut
    ) -> None:
        stacked = torch.cat(
            [weights.read(f"{n}.weight", size, inputs) for n, size in outputs.items()]
        )
        self.weight, self._dtype = lay_out(stacked), stacked.dtype
        self.bias = None
        if any(f"{name}.bias" in weights for name in outputs):
            self.bias = torch.cat([weights.read(f"{n}.bias", size) for n, size in outputs.items()])

    def __call__(self, x: Tensor | Quantized) -> Tensor:
        if isinstance(self.weight, Quantized):
            quantized = x if isinstance(x, Quantized) else quantize(x)
            return fp8_linear(quantized, self.weight, self.bias, self._dtype)
        assert isinstance(x, Tensor)
        return linear(x, self.weight, self.bias)


class _Layer:
    def __init__(self, weights: Weights, shape: Shape, index: int, lay_out: _LayOut) -> None:
        self._shape, self._index = shape, index
        attn, mlp = f"layers.{index}.self_attn", f"layers.{index}.mlp"
        q, kv = shape.heads * shape.head_dim, shape.kv_heads * shape.head_dim
        qkv = {f"{attn}.q_proj": q, f"{attn}.k_proj": kv, f"{attn}.v_proj": kv}
        gate_up = {f"{mlp}.gate_proj": shape.mlp, f"{mlp}.up_proj": shape.mlp}
        self._qkv = _Linear(weights, qkv, shape.hidden, lay_out)
        self._out = _Linear(weights, {f"{attn}.o_proj": shape.hidden}, q, lay_out)
        self._gate_up = _Linear(weights, gate_up, shape.hidden, lay_out)
        self._down = _Linear(weights, {f"{mlp}.down_proj": shape.hidden}, shape.mlp, lay_out)
        self._attention_norm = weights.read(f"layers.{index}.input_layernorm.weight", shape.hidden)
        self._mlp_norm = weights.read(
            f"layers.{index}.post_attention_layernorm.weight", shape.hidden
        )
        self._head_norms = None
        if f"{attn}.q_norm.weight" in weights:
            self._head_norms = (
                weights.read(f"{attn}.q_norm.weight", shape.head_dim),
                weights.read(f"{attn}.k_norm.weight", shape.head_dim),
            )

    def forward(
        self,
        x: Tensor,
        residual: Tensor | None,
        cos_sin: Tensor,
        positions: Tensor,
        attention: Attention,
        rows: Tensor | None,
        write: Write | None,
    ) -> tuple[Tensor, Tensor]:
        """The MLP's output and the residual stream. The next norm adds them."""
        shape = self._shape
        normed, residual = self._add_norm(x, residual, self._attention_norm)
        heads = self._qkv(normed).unflatten(1, (-1, shape.head_dim))
        q, k, v = heads.split([shape.heads, shape.kv_heads, shape.kv_heads], dim=1)
        cached = write(self._index, v) if write else None
        rotate_(q, k, cos_sin, positions, norms=self._head_norms, eps=shape.norm_eps, write=cached)
        if rows is not None:  # the other tokens only had to give their keys and values
            q, residual = q.index_select(0, rows), residual.index_select(0, rows)
        x = self._out(attention(self._index, q, k, v).flatten(1))
        normed, residual = self._add_norm(x, residual, self._mlp_norm)
        return self._down(self._activations(normed)), residual

    def _add_norm(
        self, x: Tensor, residual: Tensor | None, weight: Tensor
    ) -> tuple[Tensor | Quantized, Tensor]:
        if isinstance(self._qkv.weight, Quantized):
            return add_rms_norm_fp8(x, residual, weight, self._shape.norm_eps)
        return add_rms_norm(x, residual, weight, self._shape.norm_eps)

    def _activations(self, x: Tensor | Quantized) -> Tensor | Quantized:
        gate_up = self._gate_up
        if isinstance(x, Quantized) or isinstance(gate_up.weight, Quantized):
            return swiglu_fp8(gate_up(x))
        return linear_swiglu(x, gate_up.weight) if gate_up.bias is None else swiglu(gate_up(x))
