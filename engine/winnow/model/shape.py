"""A checkpoint's shape, and whether the backbone implements all of it. Imports no torch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from winnow.errors import InputError
from winnow.model.checkpoint import read_config, tensor_names

# What transformers assumes where a family's config.json is silent.
_FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
    "qwen2": {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096},
    "qwen3": {
        "max_position_embeddings": 32768,
        "num_key_value_heads": 32,
        "sliding_window": 4096,
        "head_dim": 128,
    },
}
_ROTARY_KINDS = ("default", "linear", "llama3", "yarn")
_ARCHITECTURES = re.compile(
    r"(Llama|Mistral|Qwen2|Qwen3)"
    r"(Model|For(CausalLM|(Sequence|Token)Classification|(Process)?RewardModel|PrmModel))"
)
_TENSORS = re.compile(
    r"(embed_tokens|norm|lm_head)\.weight|(score(\.[02])?|v_head\.summary)\.(weight|bias)"
    r"|layers\.\d+\.((self_attn\.[qkvo]|mlp\.(gate|up|down))_proj\.(weight|bias)"
    r"|(input_layernorm|post_attention_layernorm|self_attn\.[qk]_norm)\.weight"
    r"|self_attn\.rotary_emb\.inv_freq)"
)
# Of these, only the weights' are read: we scale activations as they come, if at all.
_FP8_SCALES = re.compile(r".*\.(weight|input|output|activation|[qkv]|kv)_scale(_inv|_ub)?")


@dataclass(frozen=True)
class Shape:
    hidden: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    max_positions: int
    norm_eps: float
    windows: tuple[int | None, ...]  # for each layer, the keys that a token sees, itself included
    rotary: Mapping[str, Any]  # transformers' rope_parameters
    tied: bool  # the LM head is the embedding
    fp8: bool = False  # the checkpoint's linear layers are; `Weights.read` dequantises them

    @classmethod
    def read(cls, folder: Path) -> Self:
        if why := unsupported(folder):
            raise InputError(f"{folder}: {why}")
        config = _config(folder)
        try:
            rotary, heads = _rotary(config), config["num_attention_heads"]
            positions = config["max_position_embeddings"]
            if rotary["rope_type"] == "yarn":  # Qwen's configs leave the stretch out of the maximum
                stretched = rotary["original_max_position_embeddings"] * rotary["factor"]
                positions = max(positions, int(stretched))
            return cls(
                hidden=config["hidden_size"],
                mlp=config["intermediate_size"],
                layers=config["num_hidden_layers"],
                heads=heads,
                kv_heads=config.get("num_key_value_heads") or heads,
                head_dim=config.get("head_dim") or config["hidden_size"] // heads,
                vocabulary=config["vocab_size"],
                max_positions=positions,
                norm_eps=config.get("rms_norm_eps", 1e-6),
                windows=_windows(config),
                rotary=rotary,
                tied=config.get("tie_word_embeddings", False),
                fp8=bool(config.get("quantization_config")),
            )
        except KeyError as error:
            raise InputError(f"{folder / 'config.json'}: no {error}") from None


def text_config(folder: Path) -> Mapping[str, Any]:
    """The checkpoint's config, with a multimodal model's text settings on top."""
    config = read_config(folder)
    return config | (config.get("text_config") or {})


def unsupported(folder: Path) -> str | None:
    """Why the backbone cannot run this checkpoint, or None if it can."""
    config = _config(folder)
    family, rotary = config.get("model_type"), _rotary(config)
    if family not in _FAMILIES:
        return f"the architecture {family} is not one of {', '.join(_FAMILIES)}"
    if other := [a for a in config.get("architectures") or () if not _ARCHITECTURES.fullmatch(a)]:
        return f"the class {other[0]} is not implemented"
    if (quantised := config.get("quantization_config")) and not _is_fp8(quantised):
        return "weights that are already quantised, other than to FP8, are not implemented"
    if config.get("hidden_act", "silu") != "silu":
        return f"the activation {config['hidden_act']} is not implemented"
    if rotary["rope_type"] not in _ROTARY_KINDS:
        return f"{rotary['rope_type']} rotary scaling is not implemented"
    if rotary["partial_rotary_factor"] != 1 or any(isinstance(v, dict) for v in rotary.values()):
        return "partial or per-layer rotary embedding is not implemented"
    kinds = {"full_attention", "sliding_attention"} if family.startswith("qwen") else set()
    if other := sorted(set(config.get("layer_types") or ()) - kinds):
        return f"{family} layers of the type {other[0]} are not implemented"
    if config.get("is_causal") is False or config.get("dual_chunk_attention_config"):
        return "attention other than causal is not implemented"
    names = (n for n in tensor_names(folder) if not (quantised and _FP8_SCALES.fullmatch(n)))
    if other := sorted(name for name in names if not _TENSORS.fullmatch(name)):
        return f"the tensor {other[0]} has no place in the forward pass"
    return None


def _is_fp8(quantised: Mapping[str, Any]) -> bool:
    """Whether each weight is its FP8 value times a scale: the tensor's, a row's or a block's."""
    if quantised.get("quant_method") != "compressed-tensors":
        return quantised.get("quant_method") in ("fp8", "fbgemm_fp8")
    schemes = [g.get("weights") or {} for g in (quantised.get("config_groups") or {}).values()]
    return (
        quantised.get("format") in ("float-quantized", "naive-quantized")
        and not quantised.get("transform_config")
        and all(
            (scheme.get("type"), scheme.get("num_bits")) == ("float", 8)
            and scheme.get("strategy") in ("tensor", "channel", "block")
            for scheme in schemes
        )
    )


def _config(folder: Path) -> dict[str, Any]:
    config = read_config(folder)
    return _FAMILIES.get(config.get("model_type", ""), {}) | config


def _rotary(config: Mapping[str, Any]) -> dict[str, Any]:
    """One spelling for the configs of transformers 4 and 5."""
    given = config.get("rope_scaling") or config.get("rope_parameters") or {}
    longest = config.get("max_position_embeddings")
    rotary = {
        "rope_type": given.get("type", "default"),
        "rope_theta": config.get("rope_theta", 10000.0),
        "partial_rotary_factor": config.get("partial_rotary_factor") or 1,
        "original_max_position_embeddings": longest,
        **{key: value for key, value in given.items() if value is not None},
    }
    if original := config.get("original_max_position_embeddings"):
        rotary["original_max_position_embeddings"] = original
    if rotary["rope_type"] == "yarn" and longest:
        rotary.setdefault("factor", longest / rotary["original_max_position_embeddings"])
    return rotary


def _windows(config: Mapping[str, Any]) -> tuple[int | None, ...]:
    layers = range(config["num_hidden_layers"])
    if config["model_type"] == "mistral":
        sliding = [True for _ in layers]
    elif config["model_type"] == "llama" or not config.get("use_sliding_window"):
        sliding = [False for _ in layers]
    elif config.get("layer_types"):
        sliding = [kind == "sliding_attention" for kind in config["layer_types"]]
    else:
        sliding = [index >= config.get("max_window_layers", 28) for index in layers]
    return tuple(config["sliding_window"] if slides else None for slides in sliding)
