"""The dense architectures that the backbone runs, as data. Imports no torch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Config = Mapping[str, Any]


def _never(config: Config, layer: int) -> bool:
    return False


def _always(config: Config, layer: int) -> bool:
    return True


def _qwen_slides(config: Config, layer: int) -> bool:
    return bool(layer >= config["max_window_layers"])


def _smollm3_rotates(config: Config, layer: int) -> bool:
    if listed := config.get("no_rope_layers"):  # despite the name, 1 marks a layer that has it
        return bool(listed[layer])
    return bool((layer + 1) % config["no_rope_layer_interval"])


def _smollm3_slides(config: Config, layer: int) -> bool:
    return not _smollm3_rotates(config, layer)


def _olmo3_slides(config: Config, layer: int) -> bool:
    return bool((layer + 1) % 4)


@dataclass(frozen=True)
class Architecture:
    class_prefix: str  # of its classes in transformers
    defaults: Config  # what transformers assumes where config.json is silent
    slides: Callable[[Config, int], bool] = _never  # unless `layer_types` says which layers do
    has_layer_types: bool = False
    rotates: Callable[[Config, int], bool] = _always
    partial_rotary: bool = False  # the rotary embedding may turn only a part of each head
    scales_sliding_layers: bool = True  # rotary scaling applies to the layers with a window too
    # Each block norms its output, not its input, and queries and keys are normed across heads.
    norms_outputs: bool = False


_QWEN = {
    "max_position_embeddings": 32768,
    "num_key_value_heads": 32,
    "use_sliding_window": False,
    "sliding_window": 4096,
    "max_window_layers": 28,
}

ARCHITECTURES = {  # by `model_type`
    "llama": Architecture("Llama", {"max_position_embeddings": 2048}),
    "mistral": Architecture(
        "Mistral",
        {"max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096},
        slides=_always,
    ),
    "qwen2": Architecture("Qwen2", _QWEN, slides=_qwen_slides, has_layer_types=True),
    "qwen3": Architecture(
        "Qwen3", _QWEN | {"head_dim": 128}, slides=_qwen_slides, has_layer_types=True
    ),
    "smollm3": Architecture(
        "SmolLM3",
        {
            "max_position_embeddings": 32768,
            "num_key_value_heads": 4,
            "rope_theta": 2e6,
            "tie_word_embeddings": True,
            "use_sliding_window": False,
            "no_rope_layer_interval": 4,
        },
        slides=_smollm3_slides,
        has_layer_types=True,
        rotates=_smollm3_rotates,
    ),
    "olmo3": Architecture(
        "Olmo3",
        {
            "max_position_embeddings": 2048,
            "rope_theta": 5e5,
            "rms_norm_eps": 1e-5,
            "sliding_window": 4096,
        },
        slides=_olmo3_slides,
        has_layer_types=True,
        scales_sliding_layers=False,
        norms_outputs=True,
    ),
    "phi3": Architecture(  # Phi-4 and Phi-4-mini too
        "Phi3",
        {
            "max_position_embeddings": 4096,
            "original_max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5,
        },
        slides=_always,
        partial_rotary=True,
    ),
}
