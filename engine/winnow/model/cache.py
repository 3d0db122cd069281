"""The memory that a sequence holds while it is decoded, from config.json alone. Imports no torch.

Families spell the same sizes differently. A layer that we cannot read counts as full attention,
which is nearly always more than it takes.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from winnow.config.models import Precision
from winnow.model.checkpoint import locate
from winnow.model.shape import text_config

Config = Mapping[str, Any]

_WINDOW_KEYS = {"sliding_attention": "sliding_window", "chunked_attention": "attention_chunk_size"}
_RECURRENT = ("linear_attention", "mamba", "conv", "hybrid")  # a hybrid layer attends as well
_STATELESS = ("mlp", "moe")
_NEMOTRON_LAYERS = {"M": "mamba", "*": "full_attention", "-": "mlp", "E": "moe"}
_GEMMA_PERIODS = {"gemma2": 2, "gemma3_text": 6}  # every so many layers, one has no window


@dataclass(frozen=True)
class CacheSize:
    """Bytes on each of the model's GPUs."""

    full: int  # for each token, over the layers that keep every token
    windowed: tuple[tuple[int, int], ...] = ()  # (a window, the bytes for each token inside it)
    state: int = 0  # for each sequence, whatever its length: the recurrent layers'

    def sequence_bytes(self, tokens: int) -> int:
        windowed = sum(min(tokens, window) * size for window, size in self.windowed)
        return self.full * tokens + windowed + self.state


def cache_size(
    model: str | Path,
    precision: Precision,
    *,
    kv_cache_dtype: str = "auto",
    tensor_parallel: int = 1,
) -> CacheSize:
    return cache_size_of(text_config(locate(model)), precision, kv_cache_dtype, tensor_parallel)


def cache_size_of(
    config: Config, precision: Precision, kv_cache_dtype: str = "auto", tensor_parallel: int = 1
) -> CacheSize:
    width = 4 if precision.dtype == "float32" else 2
    kv_width = 1 if kv_cache_dtype.startswith("fp8") else width
    by_window: Counter[int] = Counter()  # 0 for no window
    state, kinds = 0, _layer_kinds(config)
    # Gemma's last layers read the cache of earlier ones.
    for index, kind in enumerate(kinds[: len(kinds) - (config.get("num_kv_shared_layers") or 0)]):
        if kind in _RECURRENT:
            state += _state_bytes(config, kind, width) // tensor_parallel
        if kind == "hybrid" or kind not in _RECURRENT + _STATELESS:
            window = config.get(_WINDOW_KEYS.get(kind, "")) or 0
            layer = _layer_config(config, index, kind)
            by_window[window] += _token_values(layer, tensor_parallel) * kv_width
    full = by_window.pop(0, 0)
    return CacheSize(full, tuple(sorted(by_window.items())), state)


def _size(config: Config, *names: str, default: int = 0) -> int:
    """The first of these spellings that the config has."""
    return next((v for name in names if type(v := config.get(name)) is int and v > 0), default)


def _layer_kinds(config: Config) -> list[str]:
    """As transformers' `layer_types`, which older configs leave to the family's code."""
    if listed := config.get("layer_types") or config.get("layers_block_type"):
        return list(listed)
    if pattern := config.get("hybrid_override_pattern"):
        return [_NEMOTRON_LAYERS.get(letter, "full_attention") for letter in pattern]
    layers = range(_size(config, "num_hidden_layers", "n_layer", "n_layers", "num_layers"))
    family = config.get("model_type", "")
    if family == "falcon_h1":
        return ["hybrid" for _ in layers]
    other = "mamba"
    if linear := config.get("linear_attn_config"):
        full = [number - 1 for number in linear.get("full_attn_layers", ())]
    elif period := _size(config, "full_attention_interval"):
        full = list(layers[period - 1 :: period])
    elif period := _size(config, "attn_layer_period"):
        full = list(layers[_size(config, "attn_layer_offset") :: period])
    elif "attn_layer_indices" in config or "mamba" in family:
        full = config.get("attn_layer_indices") or []
    elif config.get("sliding_window") and config.get("use_sliding_window", True):
        other = "sliding_attention"
        period = _size(config, "sliding_window_pattern", default=_GEMMA_PERIODS.get(family, 0))
        full = list(layers[period - 1 :: period] if period else ())
        full += layers[: _size(config, "max_window_layers")]
    else:
        full = list(layers)
    return ["full_attention" if index in full else other for index in layers]


def _layer_config(config: Config, index: int, kind: str) -> Config:
    """Gemma 4's layers without a window have heads of their own."""
    own = {int(at): sizes for at, sizes in (config.get("per_layer_config") or {}).items()}
    if index in own or kind != "full_attention":
        return {**config, **own.get(index, {})}
    names = {"head_dim": "global_head_dim", "num_key_value_heads": "num_global_key_value_heads"}
    return {**config, **{name: config[key] for name, key in names.items() if config.get(key)}}


def _token_values(config: Config, tensor_parallel: int) -> int:
    """The numbers that one attention layer keeps of a token, on each GPU."""
    if rank := _size(config, "kv_lora_rank"):  # MLA: one latent vector, whole on every GPU
        return rank + _size(config, "qk_rope_head_dim") + _size(config, "index_head_dim") // 2
    heads = _size(config, "num_attention_heads", "n_head", "n_heads", default=1)
    shared = config.get("multi_query") and not config.get("new_decoder_architecture")
    kv_heads = 1 if shared else _size(config, "num_key_value_heads", "num_kv_heads", default=heads)
    key = _size(config, "head_dim", "attention_head_dim", default=_hidden(config) // heads)
    return max(1, kv_heads // tensor_parallel) * (key + _size(config, "v_head_dim", default=key))


def _state_bytes(config: Config, kind: str, width: int) -> int:
    """One recurrent layer: its convolution's last inputs, and its state matrix."""
    if kind == "conv":
        return _hidden(config) * (_size(config, "conv_L_cache", default=3) - 1) * width
    taps = _size(config, "linear_conv_kernel_dim", "mamba_d_conv", "conv_kernel", default=4) - 1
    named = config.get("mamba_ssm_dtype") or config.get("mamba_ssm_cache_dtype")
    if config.get("model_type", "").startswith("nemotron_h"):  # vLLM's default for this family
        named = named or "float32"
    state_width = 4 if named == "float32" else width
    kimi = config.get("linear_attn_config") or {}
    if heads := _size(config, "linear_num_value_heads"):  # a gated delta net
        key, value = _size(config, "linear_key_head_dim"), _size(config, "linear_value_head_dim")
        inputs = 2 * _size(config, "linear_num_key_heads") * key + heads * value
        matrix = heads * key * value
    elif heads := _size(config, "linear_num_heads", default=_size(kimi, "num_heads")):
        size = _size(config, "linear_head_dim", default=_size(kimi, "head_dim"))
        inputs, matrix, state_width = 3 * heads * size, heads * size * size, 4
    elif size := _size(config, "mamba_d_state", "ssm_state_size", "state_size"):
        inner = _size(config, "mamba_num_heads") * _size(config, "mamba_head_dim")
        inner = inner or _hidden(config) * _size(config, "mamba_expand", "expand", default=2)
        inner = _size(config, "mamba_d_ssm", default=inner)
        groups = _size(config, "mamba_n_groups", "mamba_ngroups", "n_groups")
        inputs, matrix = inner + 2 * groups * size, inner * size
    else:  # plain linear attention
        heads = _size(config, "num_attention_heads", default=1)
        inputs, matrix = 0, heads * _size(config, "head_dim", default=_hidden(config) // heads) ** 2
    return inputs * taps * width + matrix * state_width


def _hidden(config: Config) -> int:
    return _size(config, "hidden_size", "n_embd", "d_model")
