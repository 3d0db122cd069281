"""The rotary embedding's table, with linear, Llama-3 and YaRN scaling."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from winnow.model.shape import Shape


def rotary_table(shape: Shape) -> torch.Tensor:
    """[max_positions, head_dim] in float32: the cosines, then the sines."""
    rotary, gain = shape.rotary, 1.0
    pairs = torch.arange(0, shape.head_dim, 2, dtype=torch.float32)
    speeds = 1.0 / rotary["rope_theta"] ** (pairs / shape.head_dim)  # radians a position
    if rotary["rope_type"] != "default":
        # Every scaling slows each pair by the factor, wholly (1), not at all (0) or in part.
        slowed = torch.ones_like(speeds)
        if rotary["rope_type"] == "llama3":
            slowed = _llama3_ramp(rotary, speeds)
        elif rotary["rope_type"] == "yarn":
            slowed, gain = _yarn_ramp(rotary, shape.head_dim), _yarn_gain(rotary)
        speeds = speeds * (1 - slowed) + speeds / rotary["factor"] * slowed
    angles = torch.outer(torch.arange(shape.max_positions, dtype=torch.float32), speeds)
    # MKL's first call of a function can lose half its digits if several threads make it at once
    # (pytorch/pytorch#188792), and this table would keep the error. So one thread goes first.
    torch.zeros(1).cos().sin()
    return torch.cat([angles.cos(), angles.sin()], dim=1).mul_(gain)


def _llama3_ramp(rotary: Mapping[str, Any], speeds: torch.Tensor) -> torch.Tensor:
    turns = speeds * (float(rotary["original_max_position_embeddings"]) / math.tau)
    low, high = float(rotary["low_freq_factor"]), float(rotary["high_freq_factor"])
    return ((high - turns) / (high - low)).clamp(0, 1)


def _yarn_ramp(rotary: Mapping[str, Any], head_dim: int) -> torch.Tensor:
    def pair_making(turns: float) -> float:
        period = rotary["original_max_position_embeddings"] / (turns * math.tau)
        return head_dim / 2 * math.log(period, rotary["rope_theta"])

    first = pair_making(rotary.get("beta_fast") or 32)
    last = pair_making(rotary.get("beta_slow") or 1)
    if rotary.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_dim - 1)
    return ((torch.arange(head_dim // 2) - first) / (last - first or 1e-3)).clamp(0, 1)


def _yarn_gain(rotary: Mapping[str, Any]) -> float:
    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(rotary["factor"], 1))

    if "attention_factor" in rotary:
        return float(rotary["attention_factor"])
    if rotary.get("mscale") and rotary.get("mscale_all_dim"):
        return gain(rotary["mscale"]) / gain(rotary["mscale_all_dim"])
    return gain(1)
