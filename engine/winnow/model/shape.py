"""A checkpoint's shape, and whether the backbone implements all of it. Imports no torch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from winnow.errors import InputError
from winnow.model.architectures import ARCHITECTURES, Architecture, Config
from winnow.model.checkpoint import fp8_block_sizes, read_config, tensor_names
from winnow.model.rope_config import layer_rotary

_ROTARY_KINDS = ("default", "linear", "llama3", "yarn", "longrope")
_LAYER_TYPES = {"full_attention", "sliding_attention"}
_CLASSES = r"(Model|For(CausalLM|(Sequence|Token)Classification|(Process)?RewardModel|PrmModel))"
_TENSORS = re.compile(
    r"(embed_tokens|norm|lm_head)\.weight|(score(\.[02])?|v_head\.summary)\.(weight|bias)"
    r"|layers\.\d+\.((self_attn\.([qkvo]|qkv)|mlp\.(gate|up|gate_up|down))_proj\.(weight|bias)"
    r"|((input|post_attention|post_feedforward)_layernorm|self_attn\.[qk]_norm)\.weight"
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
    rotaries: tuple[Config | None, ...]  # for each layer, transformers' rope_parameters
    tied: bool  # the LM head is the embedding
    norms_outputs: bool = False  # as in `Architecture`
    fp8: Literal["rows", "blocks"] | None = None  # an FP8 checkpoint has a scale for each of these

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            if why := unsupported(folder):
                raise InputError(f"{folder}: {why}")
            config, architecture = _config(folder)
            rotaries, heads = _rotaries(config, architecture), config["num_attention_heads"]
            positions = config["max_position_embeddings"]
            for rotary in rotaries:
                if rotary and rotary["rope_type"] == "yarn":  # Qwen's maximum is before the stretch
                    stretched = rotary["original_max_position_embeddings"] * rotary["factor"]
                    positions = max(positions, int(stretched))
            window = config.get("sliding_window") or positions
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
                windows=tuple(
                    window if slides and window < positions else None
                    for slides in _sliding_layers(config, architecture)
                ),
                rotaries=rotaries,
                tied=config.get("tie_word_embeddings", False),
                norms_outputs=architecture.norms_outputs,
                fp8=_fp8_scales(folder),
            )
        except KeyError as error:
            raise InputError(f"{folder / 'config.json'}: no {error}") from None

    @property
    def short_context(self) -> int | None:
        """LongRoPE turns every token of a sequence longer than this at other speeds."""
        rotary = self.rotaries[0]
        if rotary is None or rotary["rope_type"] != "longrope":
            return None
        return int(rotary["original_max_position_embeddings"])


def text_config(folder: Path) -> Mapping[str, Any]:
    """The checkpoint's config, with a multimodal model's text settings on top."""
    config = read_config(folder)
    return config | (config.get("text_config") or {})


def unsupported(folder: Path) -> str | None:
    """Why the backbone cannot run this checkpoint, or None if it can."""
    family = read_config(folder).get("model_type")
    if family not in ARCHITECTURES:
        return f"the architecture {family} is not one of {', '.join(ARCHITECTURES)}"
    config, architecture = _config(folder)
    for name in config.get("architectures") or ():
        if not re.fullmatch(architecture.class_prefix + _CLASSES, name):
            return f"the class {name} is not implemented"
    if (quantised := config.get("quantization_config")) and not _is_fp8(quantised):
        return "weights that are already quantised, other than to FP8, are not implemented"
    if config.get("hidden_act", "silu") != "silu":
        return f"the activation {config['hidden_act']} is not implemented"
    kinds = _LAYER_TYPES if architecture.has_layer_types else set()
    if other := sorted(set(config.get("layer_types") or ()) - kinds):
        return f"{family} layers of the type {other[0]} are not implemented"
    for rotary in filter(None, _rotaries(config, architecture)):
        if rotary["rope_type"] not in _ROTARY_KINDS:
            return f"{rotary['rope_type']} rotary scaling is not implemented"
        if rotary["partial_rotary_factor"] != 1 and not architecture.partial_rotary:
            return f"a partial rotary embedding is not implemented for {family}"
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


def _fp8_scales(folder: Path) -> Literal["rows", "blocks"] | None:
    if not read_config(folder).get("quantization_config"):
        return None
    return "blocks" if fp8_block_sizes(folder) else "rows"


def _config(folder: Path) -> tuple[Config, Architecture]:
    config = read_config(folder)
    architecture = ARCHITECTURES[config["model_type"]]
    return {**architecture.defaults, **config}, architecture


def _sliding_layers(config: Config, architecture: Architecture) -> list[bool]:
    layers = range(config.get("num_hidden_layers", 0))
    if "use_sliding_window" in architecture.defaults and not config["use_sliding_window"]:
        return [False for _ in layers]
    if config.get("layer_types"):
        return [kind == "sliding_attention" for kind in config["layer_types"]]
    return [architecture.slides(config, layer) for layer in layers]


def _rotaries(config: Config, architecture: Architecture) -> tuple[Config | None, ...]:
    return tuple(
        layer_rotary(config, architecture, slides) if architecture.rotates(config, layer) else None
        for layer, slides in enumerate(_sliding_layers(config, architecture))
    )
