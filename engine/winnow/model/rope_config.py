"""A checkpoint's rotary settings, in one spelling. Imports no torch."""

import math
from pathlib import Path
from typing import Any

from winnow.model.architectures import Architecture, Config
from winnow.model.checkpoint import read_config


def layer_rotary(config: Config, architecture: Architecture, slides: bool) -> dict[str, Any]:
    """transformers' `rope_parameters` for one layer, from a config of transformers 4 or 5."""
    given = _given(config)
    if any(isinstance(value, dict) for value in given.values()):
        given = given.get("sliding_attention" if slides else "full_attention") or {}
    elif slides and not architecture.scales_sliding_layers:
        given = {"rope_theta": given.get("rope_theta")}
    longest = config["max_position_embeddings"]
    rotary = {
        "rope_type": given.get("type", "default"),
        "rope_theta": config.get("rope_theta", 10000.0),
        "partial_rotary_factor": config.get("partial_rotary_factor") or 1,
        "original_max_position_embeddings": longest,
        **{key: value for key, value in given.items() if value is not None},
    }
    if original := config.get("original_max_position_embeddings"):
        rotary["original_max_position_embeddings"] = original
    if "long_factor" in rotary:  # early Phi-3 configs call it "su" or "yarn"
        rotary["rope_type"] = "longrope"
    if rotary["rope_type"] in ("yarn", "longrope"):
        rotary.setdefault("factor", longest / rotary["original_max_position_embeddings"])
    return rotary


def rotary_gain(rotary: Config) -> float:
    """What YaRN and LongRoPE multiply the turned part of each query and key by."""

    def yarn_gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(rotary["factor"], 1))

    if rotary["rope_type"] not in ("yarn", "longrope"):
        return 1.0
    if rotary.get("attention_factor") is not None:
        return float(rotary["attention_factor"])
    if rotary["rope_type"] == "longrope":
        stretch = math.log(max(rotary["factor"], 1), rotary["original_max_position_embeddings"])
        return math.sqrt(1 + stretch)
    gain = yarn_gain(1)
    if rotary.get("mscale") and rotary.get("mscale_all_dim"):
        gain = yarn_gain(rotary["mscale"]) / yarn_gain(rotary["mscale_all_dim"])
    return gain * float(rotary.get("attn_factor") or 1)


def config_overrides(folder: Path) -> dict[str, Any]:
    """What transformers and vLLM must be told, to run the model as its makers published it.

    transformers, and vLLM from 0.32 on, silently ignore YaRN's `attn_factor`, which
    DeepSeek-R1-0528-Qwen3-8B sets. They read `attention_factor`, which vLLM 0.26 ignores in turn.
    """
    config = read_config(folder)
    given = _given(config)
    kind = given.get("rope_type") or given.get("type")
    if kind != "yarn" or not given.get("attn_factor") or not given.get("factor"):
        return {}
    rotary = {"rope_type": kind, **given}
    if "rope_theta" in config:
        rotary.setdefault("rope_theta", config["rope_theta"])
    return {"rope_parameters": rotary | {"attention_factor": rotary_gain(rotary)}}


def _given(config: Config) -> Config:
    return config.get("rope_scaling") or config.get("rope_parameters") or {}
